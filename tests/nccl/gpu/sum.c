// All-reduce of 32-bit integers. Each channel copies its share to the output and sums it there.
// The messages must have the number and sizes that NCCL's proxy thread expects.
#include <stdatomic.h>

#include "kernel.h"

typedef enum { TREE, RING, ALGORITHMS = 6 } algorithm_t;

typedef struct {
  char *input, *output;
  long size, chunk;
} share_t;

static share_t share_of(const work_t *work) {
  static const int grains[PROTOCOLS] = {[LL] = 16, [LL128] = 1920, [SIMPLE] = 512};
  const layout_t *layout = &work->kernel->layout;
  const sum_channels_t *channels = work->description;
  const sum_buffers_t *buffers = &FIELD(sum_buffers_t, work->description, layout->sum_buffers);
  const sum_shares_t *shares = &FIELD(sum_shares_t, work->description, layout->sum_shares);

  int n = work->channel_number, which = n == channels->first ? 0 : n == channels->last ? 2 : 1;
  long elements_before = which ? shares->elements[0] + (n - channels->first - 1) * shares->elements[1] : 0;
  return (share_t){
      .input = (char *)view(buffers->input) + elements_before * sizeof(uint32_t),
      .output = (char *)view(buffers->output) + elements_before * sizeof(uint32_t),
      .size = shares->elements[which] * sizeof(uint32_t),
      .chunk = (shares->chunks >> 21 * which & 0x1fffff) * grains[work->protocol],
  };
}

typedef struct {
  connection_t *in, *out;
  int ranks;
  int slices, steps;  // a chunk travels in so many slices, of so many steps each
} ring_t;

// A chunk goes round nearly twice: it gathers the sum, and then spreads it.
static void pass_chunk(const work_t *work, const ring_t *ring, int hop, char *data, long size) {
  long slice = MAX(roundup(howmany(size, ring->slices), 64), ring->out->step_size * ring->steps / 32);
  for (int i = 0; i < ring->slices; i++) {
    long piece = MIN(slice, size);
    if (hop > 0) get(work, ring->in, data, piece, ring->steps, hop < ring->ranks ? ADD : COPY);
    if (hop < 2 * ring->ranks - 2) put(work, ring->out, data, piece, ring->steps);
    data += piece;
    size -= piece;
  }
}

static void sum_over_ring(const work_t *work) {
  share_t share = share_of(work);
  int ranks = work->kernel->communicator->ranks, slices = work->protocol == SIMPLE ? 2 : 1;
  int position = FIELD(int, work->channel, work->kernel->layout.ring_position);
  ring_t ring = {connection_with(work, work->channel->previous, RECEIVE, FOR_COLLECTIVES),
                 connection_with(work, work->channel->next, SEND, FOR_COLLECTIVES), ranks, slices, .steps = slices};

  // Both ends skip to the start of a whole chunk.
  ring.out->step = roundup(ring.out->step, ring.slices * ring.steps);
  ring.in->step = roundup(ring.in->step, ring.slices * ring.steps);
  STORE((uint64_t *)view(ring.in->consumed), ring.in->step);

  for (long done = 0; done < share.size; done += ranks * share.chunk) {
    long left = share.size - done;
    long chunk = left < ranks * share.chunk ? roundup(howmany(left, ranks), 16) : share.chunk;
    for (int hop = 0; hop < 2 * ranks - 1; hop++) {
      long at = (position + 3 * ranks - 1 - hop) % ranks * chunk;
      pass_chunk(work, &ring, hop, share.output + done + at, at < left ? MIN(chunk, left - at) : 0);
    }
  }
}

static const tree_t *tree_of(const work_t *work) { return &FIELD(tree_t, work->channel, work->kernel->layout.tree); }

static void send_to(const work_t *work, int peer, const char *data, long size) {
  if (peer >= 0) put(work, connection_with(work, peer, SEND, FOR_COLLECTIVES), data, size, 1);
}

static void receive_from(const work_t *work, int peer, char *data, long size, arrival_t arrival) {
  if (peer >= 0) get(work, connection_with(work, peer, RECEIVE, FOR_COLLECTIVES), data, size, 1, arrival);
}

static void send_to_children(const work_t *work, const char *data, long size) {
  for (int i = 0; i < TREE_CHILDREN; i++) send_to(work, tree_of(work)->children[i], data, size);
}

static void spread_from_parent(work_t *work) {
  share_t share = share_of(work);
  for (long at = 0; at < share.size; at += share.chunk) {
    long size = MIN(share.chunk, share.size - at);
    receive_from(work, tree_of(work)->parent, share.output + at, size, COPY);
    send_to_children(work, share.output + at, size);
  }
}

static void sum_over_tree(const work_t *work) {
  share_t share = share_of(work);
  const tree_t *tree = tree_of(work);
  if (tree->parent >= 0) lane_spawn(spread_from_parent, *work);
  for (long at = 0; at < share.size; at += share.chunk) {
    long size = MIN(share.chunk, share.size - at);
    for (int i = 0; i < TREE_CHILDREN; i++) receive_from(work, tree->children[i], share.output + at, size, ADD);
    if (tree->parent >= 0) send_to(work, tree->parent, share.output + at, size);
    else send_to_children(work, share.output + at, size);
  }
  lane_await_children();
}

// Tests look for these lines, to know that they ran what they meant to.
static void announce_once(algorithm_t algorithm, protocol_t protocol) {
  static const char *const algorithms[] = {"Tree", "Ring"}, *const protocols[] = {"LL", "LL128", "Simple"};
  static atomic_flag announced[RING + 1][PROTOCOLS];
  if (!atomic_flag_test_and_set(&announced[algorithm][protocol]))
    fprintf(stderr, "stand-in GPU: summed by %s with %s.\n", algorithms[algorithm], protocols[protocol]);
}

// The rows of NCCL's table of functions run over protocols, then algorithms, then types.
void run_sum(work_t *work) {
  enum { INT32 = 2 };  // unsigned sums share its function
  size_t first = work->kernel->layout.first_sum_row, row = 0;
  while (first + row < libnccl.rows && libnccl.function_of_row[first + row] != work->batch->function) row++;
  algorithm_t algorithm = row / PROTOCOLS % ALGORITHMS;
  INSIST(row / PROTOCOLS / ALGORITHMS == INT32 && algorithm <= RING, "function %d is not a sum that it knows",
         work->batch->function);
  work->protocol = row % PROTOCOLS;
  if (setting("STANDIN_TRACE", 0)) announce_once(algorithm, work->protocol);

  share_t share = share_of(work);
  memmove(share.output, share.input, share.size);
  if (algorithm == RING) sum_over_ring(work);
  else sum_over_tree(work);
}
