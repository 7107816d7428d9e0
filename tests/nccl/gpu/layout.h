// The private structures through which NCCL's host code instructs its kernels, as far as the
// stand-in reads them. What differs between releases is found through layout_t.
#pragma once

#include "gpu.h"

#define FIELD(type, base, offset) (*(type *)((char *)(base) + (offset)))

typedef enum { LL, LL128, SIMPLE, PROTOCOLS } protocol_t;

// Offsets and sizes, in bytes.
typedef struct {
  int abort_flag, channels;               // in a communicator
  int ring_position, tree;                // in a channel
  int sum_size, sum_buffers, sum_shares;  // of and in the description of a collective
  int slot_size, slot_offset, slot_bytes; // of and in the description of a step
  int first_sum_row;                      // in libnccl.function_of_row
  bool reversed_parts;                    // a message's parts go to channels in bit-reversed order
} layout_t;

enum { CHANNEL_SIZE = 368, CONNECTION_SIZE = 152, EXCHANGE_SIZE = 48, CHANNELS_MAX = 64, TREE_CHILDREN = 3 };

static inline layout_t layout_of(int release) {
  INSIST(release >= 22 && release <= 32, "the structures of NCCL 2.%d are not known", release);
  int abort_flag = release > 22 && release < 27 ? 56 : 48;
  return (layout_t){
      .abort_flag = abort_flag,
      .channels = abort_flag + 8,
      .ring_position = release < 29 ? 24 : 32,
      .tree = release < 29 ? 32 : 40,
      .sum_size = release == 22 ? 64 : release == 30 ? 128 : 96,
      .sum_buffers = release == 30 ? 24 : 8,
      .sum_shares = release == 22 ? 24 : release == 30 ? 80 : 56,
      .slot_size = release > 30 ? 32 : 24,
      .slot_offset = release > 30 ? 8 : 4,
      .slot_bytes = release > 30 ? 16 : 8,
      .first_sum_row = release == 22 ? 13 : release < 29 ? 16 : 19,
      .reversed_parts = release < 28,
  };
}

// Some pieces of work of one kind, for one channel.
typedef struct {
  uint32_t next : 14;        // how many batches on the channel's next one is, or 0
  uint32_t next_extends : 1; // that one runs beside this
  uint32_t kind : 2;
  uint32_t function : 11;
  uint32_t first_offset;
  uint64_t pieces;  // bit n stands for the nth description from first_offset
} batch_t;

enum { EXCHANGES, COLLECTIVES };  // kinds of batch

typedef struct {
  void *communicator;
  uint64_t channels;  // a bit for each that has work
  uint8_t storage;    // 0: the work is described in these arguments, and not in the queue
  uint32_t queue_mask;
  char *queue;
  batch_t batches[];  // first, one for each channel that has work
} arguments_t;

typedef struct {
  int rank, ranks, node, nodes;
  int buffer_sizes[PROTOCOLS];
} communicator_t;

typedef struct {
  char **peers;  // for each rank, two connections that send and then two that receive
  int previous, next;  // in the ring
} channel_t;

typedef struct {
  int depth, parent, children[TREE_CHILDREN];  // -1 for none
} tree_t;

// One direction between this GPU and NCCL's proxy thread: a ring of steps.
typedef struct {
  char *buffers[PROTOCOLS];
  void *memory_handles[PROTOCOLS];
  uint64_t *produced, *consumed;
  int flags, shared, step_size;
  void *for_direct_access[2];
  char *slots;  // describe the steps; NULL between two GPUs, where there is no proxy
  uint64_t step;
} connection_t;

// A send and a receive, which run side by side.
typedef enum { SEND, RECEIVE } side_t;

typedef struct {
  char *buffer[2];
  long size[2];
  int peer[2];
  uint8_t channels, first_channel, parts[2];
  uint8_t chunk[2];  // a small float: 5 bits of exponent, 3 of mantissa
  uint8_t uses_ll : 2, registered : 2;  // a bit for each side
} exchange_t;

// A collective's description starts with its channels, and has buffers and shares further on.
typedef struct {
  uint8_t first, last;
} sum_channels_t;

typedef struct {
  char *output, *input;
} sum_buffers_t;

// Both are for the first channel, each middle one, and the last.
typedef struct {
  long elements[3];
  uint64_t chunks;  // 21 bits for each, in the protocol's grains
} sum_shares_t;
