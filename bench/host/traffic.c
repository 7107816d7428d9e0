// Patterns of messages, as NCCL's proxy thread makes them.
#include "bench.h"

// Waits for a receive while testing the two latest sends, and clears those that finish.
static void spin_beside(void *receive, void *sends[2]) {
  do {
    for (int s = 0; s < 2; s++)
      if (sends[s] && finished(sends[s])) sends[s] = NULL;
  } while (!finished(receive));
}

// Receives are posted ahead and are larger than the message, and nothing waits
// for a send until its buffer is needed again. Every other message is shorter by wobble.
latency_t uneven_ping_pong(link_t *link, size_t size, size_t wobble, int rounds) {
  enum { ROOM = PING_PONG_BUFFER / 4 };
  int warm_up = rounds / 10, total = warm_up + rounds;
  double *times = calloc(total, sizeof *times);
  char *in[] = {link->buffer, link->buffer + ROOM}, *out[] = {link->buffer + 2 * ROOM, link->buffer + 3 * ROOM};
  void *receives[2] = {post_recv(link, in[0], ROOM)}, *sends[2] = {0};
  for (int i = 0; i < total; i++) {
    int slot = i % 2;
    double start = now();
    if (i + 1 < total) receives[!slot] = post_recv(link, in[!slot], ROOM);
    if (!LEADS) spin_beside(receives[slot], sends);
    if (sends[slot]) spin_on(sends[slot]);
    memcpy(out[slot], &i, sizeof i);
    sends[slot] = post_send(link, out[slot], size - slot * wobble);
    if (LEADS) spin_beside(receives[slot], sends);
    CHECK(!memcmp(in[slot], &i, sizeof i), "wrong data in round %d", i);
    times[i] = (now() - start) / 2 * 1e6;
  }
  for (int i = total; i < total + 2; i++)
    if (sends[i % 2]) spin_on(sends[i % 2]);
  latency_t latency = {percentile(times + warm_up, rounds, 50), percentile(times + warm_up, rounds, 99)};
  free(times);
  return latency;
}

latency_t ping_pong(link_t *link, size_t size, int rounds) { return uneven_ping_pong(link, size, 0, rounds); }

// The first link is busy while receives on all the others are tested too.
double among_idle(link_t links[LINKS_MAX], int rounds) {
  void *idle[LINKS_MAX];
  for (int l = 1; l < LINKS_MAX; l++) idle[l] = post_recv(&links[l], links[l].buffer, 8);
  double start = now();
  for (int i = 0; i < rounds; i++) {
    void *reply = post_recv(links, links->buffer + 8, 8);
    if (LEADS) spin_on(post_send(links, links->buffer, 8));
    do {
      for (int l = 1; l < LINKS_MAX; l++) CHECK(!finished(idle[l]), "a receive completed with nothing sent");
    } while (!finished(reply));
    if (!LEADS) spin_on(post_send(links, links->buffer, 8));
  }
  double each = (now() - start) / rounds / 2 * 1e6;
  barrier();
  for (int l = 1; l < LINKS_MAX; l++) {
    spin_on(post_send(&links[l], links[l].buffer + 8, 8));
    spin_on(idle[l]);
  }
  return each;
}

typedef struct {
  int posted, done;
  void *requests[IN_FLIGHT];
} lane_t;

// A message ends with its number.
static char *stamp_of(link_t *link, int message, size_t size) {
  return link->buffer + (message % IN_FLIGHT + 1) * size - sizeof message;
}

static void post_next(link_t *link, lane_t *lane, size_t size) {
  void *data = link->buffer + lane->posted % IN_FLIGHT * size, **request = &lane->requests[lane->posted % IN_FLIGHT];
  if (LEADS) {
    memcpy(stamp_of(link, lane->posted, size), &lane->posted, sizeof lane->posted);
    OK(net_isend(link->send, data, size, 0, link->send_region, request));
  } else {
    OK(net_irecv(link->recv, 1, &data, &size, &(int){0}, &link->recv_region, request));
  }
  lane->posted += *request != NULL;
}

static bool reap_oldest(link_t *link, lane_t *lane, size_t size) {
  int done, got;
  OK(net_test(lane->requests[lane->done % IN_FLIGHT], &done, &got));
  if (done && !LEADS)
    CHECK((size_t)got == size && !memcmp(stamp_of(link, lane->done, size), &lane->done, sizeof lane->done),
          "wrong data in message %d", lane->done);
  lane->done += done;
  return done;
}

// Each rank visits every link in turn, posts if there is room and tests the oldest.
double stream(link_t *links, int count, size_t size, int messages) {
  lane_t lanes[LINKS_MAX] = {0};
  double start = now();
  for (int ended = 0; ended < count;)
    for (int l = 0; l < count; l++) {
      lane_t *lane = &lanes[l];
      if (lane->posted < messages && lane->posted - lane->done < IN_FLIGHT) post_next(&links[l], lane, size);
      if (lane->done < lane->posted && reap_oldest(&links[l], lane, size)) ended += lane->done == messages;
    }
  // The reply keeps both ranks polling until the last byte is in.
  spin_on(LEADS ? post_recv(links, links->buffer, 8) : post_send(links, links->buffer, 8));
  return (now() - start) / messages / count * 1e6;
}
