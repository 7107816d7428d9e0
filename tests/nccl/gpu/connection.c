// Under Simple, a counter says that a step has arrived. Under LL and LL128 the receiver does not
// wait for that: each line of data carries its step's number, and is taken as soon as that shows.
// So a network that tears a line gives a wrong result here, as it would on a GPU.
#include "kernel.h"

enum { STEPS = 8 };

typedef struct {
  uint32_t data, step;
} ll_line_t;

typedef struct {
  char data[120];
  uint64_t step;
} ll128_line_t;

enum { LL_DATA = 4, LL_GRAIN = 2 * LL_DATA, LL128_DATA = 120, LL128_GRAIN = 16 * LL128_DATA };

connection_t *connection_with(const work_t *work, int peer, side_t side, purpose_t purpose) {
  char **peers = view(work->channel->peers);
  connection_t *connection = view(peers[peer] + (2 * side + purpose) * CONNECTION_SIZE);
  INSIST(connection->produced, "rank %d is not connected", peer);
  return connection;
}

static uint64_t *counter(uint64_t *address) { return view(address); }

static char *slot_of(const work_t *work, connection_t *connection, uint64_t step) {
  static __thread long unread[4];
  return connection->slots ? connection->slots + step % STEPS * work->kernel->layout.slot_size : (char *)unread;
}

long *bytes_of_step(const work_t *work, connection_t *connection, uint64_t step) {
  return &FIELD(long, slot_of(work, connection, step), work->kernel->layout.slot_bytes);
}

// The proxy may lend a part of a buffer that connections share, and then says which in the slot.
static void *buffer_of_step(const work_t *work, connection_t *c) {
  enum { BY_OFFSET = 1 };
  char *buffer = c->buffers[work->protocol], *slot = slot_of(work, c, c->step);
  if (work->protocol != SIMPLE)
    return view(buffer + c->step % STEPS * (work->kernel->communicator->buffer_sizes[work->protocol] / STEPS));
  if (FIELD(int, slot, 0) == BY_OFFSET) return view(buffer + LOAD(&FIELD(int, slot, work->kernel->layout.slot_offset)));
  return view(buffer + c->step % STEPS * c->step_size);
}

// Each of these returns how many bytes the network must carry.

static long put_simple(char *buffer, const char *data, long size) {
  if (data) memcpy(buffer, data, size);
  return size;
}

static long put_ll(ll_line_t *lines, const char *data, long size, uint64_t step) {
  ll_line_t *line = lines;
  for (long at = 0; at < roundup(size, LL_GRAIN); at += LL_DATA, line++) {
    if (at < size) memcpy(&line->data, data + at, MIN(LL_DATA, size - at));
    STORE(&line->step, step);
  }
  return (line - lines) * sizeof *line;
}

static long put_ll128(ll128_line_t *lines, const char *data, long size, uint64_t step) {
  ll128_line_t *line = lines;
  for (long at = 0; at < roundup(size, LL128_GRAIN); at += LL128_DATA, line++) {
    if (at < size) memcpy(line->data, data + at, MIN(LL128_DATA, size - at));
    STORE(&line->step, step);
  }
  return (line - lines) * sizeof *line;
}

void put(const work_t *work, connection_t *to, const char *data, long size, int steps) {
  AWAIT((int64_t)(LOAD(counter(to->consumed)) + STEPS - to->step) >= steps);
  void *buffer = buffer_of_step(work, to);
  long bytes = work->protocol == LL      ? put_ll(buffer, data, size, to->step + 1)
               : work->protocol == LL128 ? put_ll128(buffer, data, size, to->step + 1)
                                         : put_simple(buffer, data, size);
  STORE(bytes_of_step(work, to, to->step), bytes);
  to->step += steps;
  if (work->protocol != LL) STORE(counter(to->produced), to->step);
}

static void take(char *data, const void *arrived, long size, arrival_t arrival) {
  if (arrival == COPY) memcpy(data, arrived, size);
  else for (long at = 0; at < size; at += sizeof(uint32_t)) FIELD(uint32_t, data, at) += FIELD(uint32_t, arrived, at);
}

static void get_ll(ll_line_t *line, char *data, long size, uint32_t step, arrival_t arrival) {
  for (long at = 0; at < size; at += LL_DATA, line++) {
    AWAIT(LOAD(&line->step) == step);
    take(data + at, &line->data, MIN(LL_DATA, size - at), arrival);
  }
}

static void get_ll128(ll128_line_t *line, char *data, long size, uint64_t step, arrival_t arrival) {
  for (long at = 0; at < roundup(size, LL128_GRAIN); at += LL128_DATA, line++) {
    AWAIT(LOAD(&line->step) == step);
    if (at < size) take(data + at, line->data, MIN(LL128_DATA, size - at), arrival);
  }
}

void get(const work_t *work, connection_t *from, char *data, long size, int steps, arrival_t arrival) {
  if (work->protocol == LL) {
    get_ll(buffer_of_step(work, from), data, size, from->step + 1, arrival);
  } else if (work->protocol == LL128) {
    get_ll128(buffer_of_step(work, from), data, size, from->step + 1, arrival);
  } else {
    AWAIT(LOAD(counter(from->produced)) >= from->step + steps);
    if (data) take(data, buffer_of_step(work, from), size, arrival);
  }
  from->step += steps;
  STORE(counter(from->consumed), from->step);
}
