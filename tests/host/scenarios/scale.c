// Many connections, registrations, messages and ranks.
#include "../host.h"

// Both sides poll their handshakes in an order of their own.
SCENARIO(many_connections, 2) {
  enum { MOST = 2500, IDLE_BYTES = 8 * KIB };
  static handle_t handles[MOST];
  static void *listeners[MOST], *comms[MOST];
  static int order[MOST];
  int count = amount(MOST), made = 0;
  plugin_open();
  channel_t first = channel_between(KIB);
  size_t before = memory_in_use();

  for (int i = 0; rank == 1 && i < count; i++) OK(net_listen(&handles[i], &listeners[i]));
  rank == 1 ? tell(0, handles, sizeof handles) : hear(1, handles, sizeof handles);
  for (int shuffles = 0; shuffles <= rank; shuffles++) shuffle(order, count);
  UNTIL(made == count)
    for (int *i = order; i < order + count; i++) {
      if (comms[*i]) continue;
      OK(rank == 0 ? net_connect(&handles[*i], &comms[*i]) : net_accept(listeners[*i], &comms[*i]));
      if (!comms[*i]) continue;
      OK(net_close_listen(listeners[*i]));
      made++;
    }

  // A message of its own size shows that each connection leads to the right place.
  channel_t channel = {.sends = rank == 0, .buffer = buffer_new(MOST)};
  for (int i = 0; i < count; i++) {
    channel.comm = comms[i];
    OK(buffer_register(channel.comm, &channel.buffer, &channel.region));
    pass(&channel, i);
    channel_release(&channel);
  }
  long each = (long)(memory_in_use() - before) / count;
  printf("%ld bytes for each idle connection\n", each);
  CHECK(each < IDLE_BYTES, "an idle connection takes %ld bytes", each);

  for (int *i = order; i < order + count; i++) OK(rank == 0 ? net_close_send(comms[*i]) : net_close_recv(comms[*i]));
  buffer_free(&channel.buffer);
  channel_close(&first);
  plugin_close();
}

// All are held at once, none lies inside another, and they are released in any order.
SCENARIO(many_registrations, 1) {
  enum { MOST = 70000, STRIDE = 64 };
  static void *regions[MOST];
  static int order[MOST];
  int count = amount(MOST);
  plugin_open();
  channel_t out, in;
  channel_to_self(&out, &in, 64 * KIB);
  int before = census()->regions;
  buffer_t buffer = buffer_new(MOST * STRIDE);

  double start = now();
  shuffle(order, count);
  for (int *i = order; i < order + count; i++)
    OK(net_register(in.comm, buffer.address + *i * STRIDE, STRIDE, NCCL_PTR_HOST, &regions[*i]));
  shuffle(order, count);
  for (int *i = order; i < order + count; i++) OK(net_deregister(in.comm, regions[*i]));
  printf("%d registrations made and released in %.2f s\n", count, now() - start);

  EXPECT(census()->regions, before);
  pass_to_self(&out, &in, 64 * KIB);
  buffer_free(&buffer);
  channel_close(&out);
  channel_close(&in);
  plugin_close();
}

// More than 16-bit counters hold, small and large mixed, with no allocation for any.
SCENARIO(many_messages, 2) {
  long count = amount(70000);
  plugin_open();
  channel_t channel = channel_between(STREAM_DEPTH * 16 * KIB);
  run_stream(&channel, 2000, 1);
  uint64_t before = census()->allocations;
  run_stream(&channel, count, 2);
  long allocations = census()->allocations - before;
  // Queues may still reach a new height, and the census allocates too.
  CHECK(allocations < 200 + count / 100, "%ld allocations for %ld messages", allocations, count);
  channel_close(&channel);
  plugin_close();
}

SCENARIO(all_to_all, 8) {
  plugin_open();
  handle_t handles[RANKS_MAX];
  void *listeners[RANKS_MAX], *out[RANKS_MAX] = {0}, *in[RANKS_MAX] = {0};
  for (int peer = 0; peer < ranks; peer++) {
    OK(net_listen(&handles[peer], &listeners[peer]));
    if (peer != rank) tell(peer, &handles[peer], sizeof *handles);
  }
  for (int peer = 0; peer < ranks; peer++)
    if (peer != rank) hear(peer, &handles[peer], sizeof *handles);
  int made = 0;
  UNTIL(made == ranks) {
    made = 0;
    for (int peer = 0; peer < ranks; peer++) {
      if (!out[peer]) OK(net_connect(&handles[peer], &out[peer]));
      if (!in[peer]) OK(net_accept(listeners[peer], &in[peer]));
      made += out[peer] && in[peer];
    }
  }

  channel_t channels[2 * RANKS_MAX];
  stream_t streams[2 * RANKS_MAX];
  for (int i = 0; i < 2 * ranks; i++) {
    int peer = i / 2, sends = i % 2;
    if (sends) OK(net_close_listen(listeners[peer]));
    channels[i] = channel_over(sends ? out[peer] : in[peer], sends, STREAM_DEPTH * 64 * KIB);
    streams[i] = stream_of(&channels[i], amount(60), sends ? rank * ranks + peer : peer * ranks + rank);
  }
  run_streams(streams, 2 * ranks);
  for (int i = 0; i < 2 * ranks; i++) channel_close(&channels[i]);
  plugin_close();
}
