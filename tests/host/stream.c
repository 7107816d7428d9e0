// A stream divides its channel's buffer into STREAM_DEPTH slots, one for each message in flight.
#include "host.h"

stream_t stream_of(channel_t *channel, long messages, uint64_t seed) {
  return (stream_t){.channel = channel, .total = messages, .seed = seed << 32};
}

static size_t slot_size(const stream_t *stream) { return stream->channel->buffer.size / STREAM_DEPTH; }

static size_t slot_of(const stream_t *stream, long message) { return message % STREAM_DEPTH * slot_size(stream); }

// Messages are tiny, or a few KiB, or may fill their slot. Every third stretch keeps
// one size, as NCCL's do, so that sendrecv guesses rightly and then wrongly.
static size_t size_of(const stream_t *stream, long message) {
  enum { STRETCH = 2 * STREAM_DEPTH };
  bool steady = ((stream->seed >> 32) + message / STRETCH) % 3 == 0;
  uint64_t mixed = (stream->seed + (steady ? message / STRETCH : message)) * 0x9E3779B97F4A7C15u >> 20;
  size_t limits[] = {64, 12 * KIB, slot_size(stream)};
  return mixed / 3 % (limits[steady ? 2 : mixed % 3] + 1) % (slot_size(stream) + 1);
}

static int post_next(stream_t *stream) {
  channel_t *channel = stream->channel;
  size_t offset = slot_of(stream, stream->posted), size = size_of(stream, stream->posted);
  if (channel->sends) fill(channel->buffer.bytes + offset, size, stream->seed + stream->posted);
  void **request = &stream->requests[stream->posted % STREAM_DEPTH];
  int result = try_post(channel, offset, channel->sends ? size : slot_size(stream), 0, request);
  if (!result && *request) stream->posted++;
  return result;
}

static int test_oldest(stream_t *stream) {
  long message = stream->finished;
  int done, size, result = net_test(stream->requests[message % STREAM_DEPTH], &done, &size);
  if (result || !done) return result;
  CHECK((size_t)size == size_of(stream, message), "message %ld has %d bytes, not %zu", message, size,
        size_of(stream, message));
  expect_filled(stream->channel->buffer.bytes + slot_of(stream, message), size, stream->seed + message);
  stream->finished++;
  return NCCL_SUCCESS;
}

int stream_step(stream_t *stream) {
  int result = NCCL_SUCCESS;
  if (stream->posted < stream->total && stream->posted - stream->finished < STREAM_DEPTH) result = post_next(stream);
  if (!result && stream->finished < stream->posted) result = test_oldest(stream);
  return result;
}

bool stream_done(const stream_t *stream) { return stream->finished == stream->total; }

static long unfinished(const stream_t *streams, int count) {
  long messages = 0;
  for (int i = 0; i < count; i++) messages += streams[i].total - streams[i].finished;
  return messages;
}

// Steps every stream once and tells whether any of them moved.
static bool sweep(stream_t *streams, int count) {
  bool moved = false;
  for (stream_t *s = streams; s < streams + count; s++) {
    long before = s->posted + s->finished;
    OK(stream_step(s));
    moved |= s->posted + s->finished != before;
  }
  return moved;
}

void run_streams(stream_t *streams, int count) {
  while (unfinished(streams, count)) UNTIL(sweep(streams, count) || sweep(streams, count)) continue;
}

void run_stream(channel_t *channel, long messages, uint64_t seed) {
  stream_t stream = stream_of(channel, messages, seed);
  run_streams(&stream, 1);
}
