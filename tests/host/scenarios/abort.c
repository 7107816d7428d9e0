// NCCL aborts by deregistering, freeing and only then closing. Once deregMr has
// returned nothing may touch the memory, and other connections must not notice.
#include "../host.h"

static size_t large(void) { return amount(32) * MIB; }

// From here on the memory is somebody else's: a write or a read by the plugin will show.
static void take_back(channel_t *channel) {
  double start = now();
  channel_release(channel);
  expect_within(start, 2, "deregMr");
  memset(channel->buffer.bytes, channel->sends ? SECRET : POISON, channel->buffer.size);
}

static void expect_no_secret(const channel_t *in) {
  CHECK(!memchr(in->buffer.bytes, SECRET, in->buffer.size), "the sender's memory was read after deregMr");
}

// Of two requests, the peer's abort left at least the second unfinished.
static void expect_failure(void *first, void *second) {
  double start = now();
  if (first) await_result(first);
  EXPECT(await_result(second), NCCL_REMOTE_ERROR);
  expect_within(start, 2, "failing the peer's requests");
}

// Its tag is one that the other end never uses, so it stays pending however fast the fabric is.
static void *post_unmatched(channel_t *channel) {
  void *request;
  OK(try_post(channel, 0, channel->buffer.size, 1 + rank, &request));
  return request;
}

// The receiver aborts with receives posted, and only then does the sender send.
SCENARIO(abort_posted_receives, 2) {
  plugin_open();
  allow_warnings();
  channel_t bystander = channel_between(MIB), channel = channel_between(2 * MIB);
  checkpoint("connected");
  if (!channel.sends) {
    post(&channel, 0, MIB);
    post(&channel, MIB, MIB);
    pause_for(patience(0.02));
    take_back(&channel);
  }
  barrier();
  if (channel.sends) {
    fill(channel.buffer.bytes, MIB, 1);
    void *small = post(&channel, 0, 64);
    expect_failure(small, post(&channel, 0, MIB));
  }
  pass(&bystander, MIB);
  if (!channel.sends) expect_poison(channel.buffer.bytes, channel.buffer.size);
  channel_close(&channel);
  channel_close(&bystander);
  plugin_close();
}

// One rank aborts when the first bytes have landed, and with frozen=1 its peer is stopped meanwhile.
static void abort_midway(int aborter) {
  plugin_open();
  allow_warnings();
  channel_t bystander = channel_between(MIB), channel = channel_between(large());
  checkpoint("connected");
  if (channel.sends) fill(channel.buffer.bytes, large(), 1);
  void *request = post(&channel, 0, large()), *hopeless = post_unmatched(&channel);
  if (!channel.sends) await_first_bytes(&channel, &request), tell_number(0, 0);
  else hear_number(1);

  if (rank == aborter) {
    if (option("frozen", 0)) freeze(!rank);
    take_back(&channel);
    thaw(!rank);
  }
  barrier();
  if (rank != aborter) expect_failure(request, hopeless);
  pass(&bystander, MIB);
  pause_for(0.05);
  if (!channel.sends && rank == aborter) expect_poison(channel.buffer.bytes, large());
  if (!channel.sends) expect_no_secret(&channel);
  barrier();
  channel_close(&channel);
  pass(&bystander, MIB - 1);
  channel_close(&bystander);
  plugin_close();
}

SCENARIO(abort_receiver_midway, 2) { abort_midway(1); }

SCENARIO(abort_sender_midway, 2) { abort_midway(0); }

// Every rank streams to the next over one connection, while a second is made and aborted again and again.
static void abort_beside_streams(void) {
  enum { MESSAGES = 24, DOOMED = 4 * MIB };
  plugin_open();
  allow_warnings();
  channel_t out, in;
  channel_ring(&out, &in, STREAM_DEPTH * 256 * KIB);
  checkpoint("connected");
  for (int round = 0; round < amount(option("aborts", 20)); round++) {
    int aborter = random_below(ranks), previous = (rank + ranks - 1) % ranks;
    bool as_sender = random_below(2);
    long after = random_below(MESSAGES);
    channel_t doomed[2];
    channel_ring(&doomed[true], &doomed[false], DOOMED);
    fill(doomed[true].buffer.bytes, DOOMED, round);
    stream_t streams[] = {stream_of(&out, MESSAGES, round * ranks + rank),
                          stream_of(&in, MESSAGES, round * ranks + previous)};
    UNTIL(streams[1].finished >= after) for (int i = 0; i < 2; i++) OK(stream_step(&streams[i]));
    for (int i = 0; i < 6; i++) post(&doomed[i % 2], 0, DOOMED);
    for (int i = 0; i < 20; i++) OK(stream_step(&streams[i % 2]));

    if (rank == aborter) take_back(&doomed[as_sender]);
    run_streams(streams, COUNT(streams));
    barrier();
    if (rank == aborter && !as_sender) expect_poison(doomed[false].buffer.bytes, DOOMED);
    expect_no_secret(&doomed[false]);
    for (int i = 0; i < 2; i++) channel_close(&doomed[i]);
  }
  channel_close(&out);
  channel_close(&in);
  plugin_close();
}

SCENARIO(abort_repeatedly, 2) { abort_beside_streams(); }

SCENARIO(abort_in_ring, 4) { abort_beside_streams(); }

// As many aborts as will fit, each with writes in flight and nothing else between them.
SCENARIO(abort_in_a_hurry, 2) {
  enum { SIZE = 128 * KIB };
  plugin_open();
  allow_warnings();
  channel_t bystander = channel_between(SIZE);
  checkpoint("connected");
  for (int round = 0; round < option("aborts", 20); round++) {
    int aborter = random_below(2), polls = random_below(8), done = 0;
    channel_t doomed = channel_between(SIZE);
    void *first = post(&doomed, 0, SIZE);
    for (int i = 0; i < 3; i++) post(&doomed, 0, SIZE);
    barrier();
    while (!done && polls-- > 0 && net_test(first, &done, NULL) == NCCL_SUCCESS) continue;
    if (rank == aborter) take_back(&doomed);
    barrier();
    if (rank == aborter && !doomed.sends) expect_poison(doomed.buffer.bytes, SIZE);
    channel_close(&doomed);
  }
  pass(&bystander, SIZE);
  channel_close(&bystander);
  plugin_close();
}

// Without even a deregMr first.
SCENARIO(close_with_requests, 2) {
  plugin_open();
  allow_warnings();
  channel_t bystander = channel_between(MIB);
  for (int closer = 0; closer < 2; closer++) {
    channel_t channel = channel_between(MIB);
    void *requests[] = {post_unmatched(&channel), post_unmatched(&channel)};
    barrier();
    if (rank == closer) {
      OK(channel.sends ? net_close_send(channel.comm) : net_close_recv(channel.comm));
      buffer_free(&channel.buffer);
    } else {
      expect_failure(requests[0], requests[1]);
      channel_close(&channel);
    }
    pass(&bystander, MIB);
  }
  channel_close(&bystander);
  plugin_close();
}

SCENARIO(close_against_frozen_peer, 2) {
  enum { MOST = 200, SIZE = 256 * KIB };
  static channel_t channels[MOST];
  int count = amount(MOST / 2) * 2;
  plugin_open();
  allow_warnings();
  for (int i = 0; i < count; i += 2) channel_ring(&channels[i], &channels[i + 1], SIZE);
  checkpoint("connected");
  // Offers are out in both directions, and the peer's sends are waiting for some.
  for (int i = 0; i < count; i++)
    if (!channels[i].sends || (rank == 1 && i % 4 == 0)) post(&channels[i], 0, SIZE);
  barrier();

  if (rank == 0) {
    freeze(1);
    for (int i = 0; i < count; i += 2) post(&channels[i], 0, i % 8 ? SIZE : 100);
    pause_for(0.02);
    double start = now();
    for (int i = 0; i < count; i++) channel_close(&channels[i]);
    OK(net_finalize());
    plugin_unload();
    printf("closed everything in %.2f s\n", now() - start);
    expect_within(start, 2, "closing everything");
    expect_nothing_left();
    thaw(1);
  }
  barrier();
  if (rank == 1) {
    for (int i = 0; i < count; i++) channel_close(&channels[i]);
    plugin_close();
  }
}
