// What a message costs.
#include "bench.h"

static void open_links(link_t *links, int count, size_t size) {
  for (int l = 0; l < count; l++) links[l] = link_open(size);
}

static void finish(link_t *links, int count) {
  barrier();
  for (int l = 0; l < count; l++) link_close(&links[l]);
  OK(net_finalize());
}

SCENARIO(rows, 2) {
  link_t links[LINKS_MAX];
  double start = now();
  start_plugin();
  links[0] = link_open(IN_FLIGHT * 4 * MIB);
  stream(links, 1, 8, 1);
  report("load", (now() - start) * 1e3);
  open_links(links + 1, LINKS_MAX - 1, IN_FLIGHT * 128 * KIB);
  stream(links, LINKS_MAX, 128 * KIB, amount(IN_FLIGHT));

  latency_t smallest = ping_pong(links, 8, amount(10000));
  report("latency-8B", smallest.median);
  report("latency-8B-p99", smallest.p99);
  report("latency-4KiB", ping_pong(links, 4 * KIB, amount(5000)).median);
  report("latency-64KiB", ping_pong(links, 64 * KIB, amount(2000)).median);
  report("latency-among-idle", among_idle(links, amount(2000)));
  report("stream-512KiB", stream(links, 1, 512 * KIB, amount(2000)));
  report("stream-4MiB", stream(links, 1, 4 * MIB, amount(200)));
  report("32-streams-256B", stream(links, LINKS_MAX, 256, amount(1500)));
  report("32-streams-128KiB", stream(links, LINKS_MAX, 128 * KIB, amount(160)));
  report("latency-64KiB-uneven", uneven_ping_pong(links, 64 * KIB, 4, amount(2000)).median);
  finish(links, LINKS_MAX);
}

// Rates at which copying counts for little: a message that travels in a frame, and
// one just too large for that, which takes every step that a message of 4 MiB does.
SCENARIO(rates, 2) {
  enum { LINKS = 8, SMALL = 256, BULK = 16 * KIB };
  link_t links[LINKS];
  start_plugin();
  open_links(links, LINKS, IN_FLIGHT * BULK);
  stream(links, LINKS, BULK, amount(100));
  report("small", stream(links, LINKS, SMALL, amount(10000)));
  report("bulk", stream(links, LINKS, BULK, amount(2000)));
  finish(links, LINKS);
}

static void hear_spinning(void *request) {
  while (!has_spoken(PEER))
    if (request) CHECK(!finished(request), "a receive completed with nothing sent");
  hear_number(PEER);
}

// Returns, to rank 1, the time from isend until the receive is done. Once the send is done
// rank 0 goes on testing an idle receive, or, given none, makes no call at all.
static double deliver(link_t *link, size_t size, void *idle) {
  double sent;
  if (LEADS) {
    hear_spinning(NULL);
    sent = now();
    memcpy(link->buffer, &sent, sizeof sent);
    spin_on(post_send(link, link->buffer, size));
    hear_spinning(idle);
    return 0;
  }
  void *receive = post_recv(link, link->buffer, size);
  for (int i = 0; i < 4; i++) CHECK(!finished(receive), "a receive completed with nothing sent");
  tell_number(PEER, 0);
  spin_on(receive);
  double received = now();
  tell_number(PEER, 0);
  memcpy(&sent, link->buffer, sizeof sent);
  return (received - sent) * 1e6;
}

static void compare_senders(const char *name, link_t *link, size_t size, void *idle) {
  enum { MOST = 1000 };
  static double times[2][MOST];
  int count = amount(MOST);
  // Who goes first varies, since TCP does more work for every second packet.
  for (int i = 0; i < count; i++)
    for (int turn = 0, silent = random_below(2); turn < 2; turn++, silent = !silent)
      times[silent][i] = deliver(link, size, silent ? NULL : idle);
  report(name_of("calling-%s", name), larger_of_both(percentile(times[0], count, 50)));
  report(name_of("silent-%s", name), larger_of_both(percentile(times[1], count, 50)));
}

// NCCL stops calling once its last request is done.
SCENARIO(silent_sender, 2) {
  enum { LARGE = 512 * KIB };
  start_plugin();
  link_t link = link_open(LARGE + 8);
  void *idle = LEADS ? post_recv(&link, link.buffer + LARGE, 8) : NULL;
  compare_senders("8B", &link, 8, idle);
  compare_senders("4KiB", &link, 4 * KIB, idle);
  compare_senders("512KiB", &link, LARGE, idle);
  spin_on(LEADS ? idle : post_send(&link, link.buffer, 8));
  finish(&link, 1);
}

// What a rank holds, but for its own buffer. The first figure is for the floor, whose
// streams run ahead of their receives and pile up in the provider.
SCENARIO(footprint, 2) {
  start_plugin();
  link_t link = link_open(IN_FLIGHT * 512 * KIB);
  stream(&link, 1, 8, 1);
  report("at-first", larger_of_both(resident_bytes() - link.size) / MIB);
  ping_pong(&link, 8, amount(1000));
  stream(&link, 1, 4 * KIB, amount(5000));
  stream(&link, 1, 512 * KIB, amount(100));
  report("after-traffic", larger_of_both(resident_bytes() - link.size) / MIB);
  finish(&link, 1);
}
