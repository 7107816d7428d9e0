// Sends and receives. A message is cut into parts, one for each channel, and a part into chunks.
#include "kernel.h"

enum { PART_ALIGNMENT = 4096, REGISTERED_CHUNK = 1 << 30, SENT = -1 };

static int part_of(const work_t *work, const exchange_t *exchange) {
  int part = (work->channel_number - exchange->first_channel) & (exchange->channels - 1);
  if (!work->kernel->layout.reversed_parts) return part;
  int reversed = 0;
  for (int bit = 1; bit < exchange->channels; bit *= 2) reversed = 2 * reversed + !!(part & bit);
  return reversed;
}

static long decode_chunk(uint8_t code) { return (8L + code % 8) << (code / 8 - 1); }

// The network moves a registered buffer in place, so the kernel only says when it may, and waits.
static void move_in_place(work_t *work, connection_t *connection, side_t side, long size) {
  long at = 0;
  if (side == RECEIVE) STORE(bytes_of_step(work, connection, connection->step), 0);
  do {
    if (side == SEND) put(work, connection, NULL, MIN(REGISTERED_CHUNK, size - at), 1);
    else get(work, connection, NULL, MIN(REGISTERED_CHUNK, size - at), 1, COPY);
  } while ((at += REGISTERED_CHUNK) < size);
  if (side == SEND) AWAIT(LOAD(bytes_of_step(work, connection, connection->step - 1)) == SENT);
}

static void move_in_chunks(work_t *work, connection_t *connection, side_t side, char *data, long size, long chunk) {
  long at = 0;
  do {  // an empty message takes a step too
    if (side == SEND) put(work, connection, data + at, MIN(chunk, size - at), 1);
    else get(work, connection, data + at, MIN(chunk, size - at), 1, COPY);
  } while ((at += chunk) < size);
}

static void move_part(work_t *work, side_t side) {
  const exchange_t *x = work->description;
  int part = part_of(work, x);
  if (part >= x->parts[side]) return;
  long share = roundup(howmany(x->size[side], x->parts[side]), PART_ALIGNMENT);
  long start = MIN(part * share, x->size[side]), size = MIN(share, x->size[side] - start);
  char *data = (char *)view(x->buffer[side]) + start;

  if (x->peer[side] == work->kernel->communicator->rank) {
    if (side == SEND) memmove((char *)view(x->buffer[RECEIVE]) + start, data, size);
    return;
  }
  connection_t *connection = connection_with(work, x->peer[side], side, FOR_EXCHANGES);
  work->protocol = x->uses_ll >> side & 1 ? LL : SIMPLE;
  if (x->registered >> side & 1) move_in_place(work, connection, side, size);
  else move_in_chunks(work, connection, side, data, size, decode_chunk(x->chunk[side]));
}

static void send_part(work_t *work) { move_part(work, SEND); }
static void receive_part(work_t *work) { move_part(work, RECEIVE); }

void start_exchange(const work_t *work) {
  lane_spawn(send_part, *work);
  lane_spawn(receive_part, *work);
}
