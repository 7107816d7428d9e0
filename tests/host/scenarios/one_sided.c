// One-sided transfers between healthy ranks.
#include <pthread.h>

#include "../rma.h"

// In a round, a rank puts a few parts into a slot of a peer's window and then signals. The peer
// checks all the parts at the moment when the signal shows, and signals that the slot is free.
enum { SLOTS = 2, PARTS = 4, PART = 160 * KIB, SLOT = PARTS * PART, CONTEXTS = 3 };

// The signal words: one of each kind for every peer, and one to which all ranks add.
enum { ARRIVED = 0, FREED = RANKS_MAX, SHARED = 2 * RANKS_MAX, WORDS };

typedef struct {
  mesh_t mesh;
  window_t source, target, signals;
} job_t;

// What one rank has under way with one peer.
typedef struct {
  long sent, checked;
  void *requests[SLOTS][PARTS + 2], *frees[SLOTS];
} pair_t;

static job_t job_open(size_t size, int contexts) {
  rma_open();
  job_t job = {.mesh = mesh_open(contexts)};
  job.source = window_new(&job.mesh, size);
  job.target = window_new(&job.mesh, size);
  job.signals = signals_new(&job.mesh, WORDS);
  return job;
}

static void job_close(job_t *job) {
  CHECK(!rma_has_failed(&job->mesh), "a healthy job reports an error");
  window_close(&job->mesh, &job->source);
  window_close(&job->mesh, &job->target);
  OK(rma_destroy_context(&job->mesh));
  window_close(&job->mesh, &job->signals);
  OK(rma_close_coll(&job->mesh));
  rma_close();
}

static uint64_t seed_of(int from, int to, long round, int part) { return ((round * RANKS_MAX + from) * RANKS_MAX + to) * PARTS + part; }

// The first part is the longest, so that the others and the signal can overtake it.
static size_t size_of(uint64_t seed) {
  uint64_t mixed = seed * 0x9E3779B97F4A7C15u >> 20;
  size_t sizes[PARTS] = {PART - mixed % KIB, mixed % (24 * KIB), mixed % 9, mixed % 300};
  return sizes[seed % PARTS];
}

static size_t offset_of(int peer, long round, int part) { return (peer * SLOTS + round % SLOTS) * SLOT + part * PART; }

// Tests a request, unless it is NULL, and makes it NULL once it is done.
static bool settle(const mesh_t *mesh, void **request) {
  int done = !*request;
  if (!done) OK(rma_test(mesh, *request, &done));
  if (done) *request = NULL;
  return done;
}

// A finished put's source is spoilt at once, which shows at the target if the plugin reads it again.
static bool settle_round(job_t *job, pair_t *pair, int peer, int slot) {
  bool all = true;
  for (int part = 0; part < PARTS + 2; part++) {
    void **request = &pair->requests[slot][part];
    if (!*request) continue;
    if (!settle(&job->mesh, request)) all = false;
    else if (part < PARTS) memset(job->source.buffer.bytes + offset_of(peer, slot, part), SECRET, PART);
  }
  return all;
}

// The signal rides on the last part in even rounds, and follows by itself in odd ones.
static void send_round(job_t *job, pair_t *pair, int peer) {
  const mesh_t *mesh = &job->mesh;
  long round = pair->sent++;
  int index = peer % CONTEXTS;
  void **requests = pair->requests[round % SLOTS];
  place_t arrived = word_at(&job->signals, ARRIVED + rank), nowhere = {0};
  for (int part = 0; part < PARTS; part++) {
    uint64_t seed = seed_of(rank, peer, round, part);
    place_t from = at(&job->source, offset_of(peer, round, part)), to = at(&job->target, offset_of(rank, round, part));
    fill(job->source.buffer.bytes + from.offset, size_of(seed), seed);
    if (part < PARTS - 1 || round % 2) OK(rma_iput(mesh, index, peer, from, to, size_of(seed), &requests[part]));
    else OK(rma_iput_signal(mesh, index, peer, from, to, size_of(seed), arrived, NCCL_NET_SIGNAL_OP_INC, 99, &requests[part]));
    CHECK(requests[part], "a put has no request");
  }
  if (round % 2) OK(rma_iput_signal(mesh, index, peer, nowhere, nowhere, 0, arrived, NCCL_NET_SIGNAL_OP_ADD, 1, &requests[PARTS]));
  OK(rma_iput_signal(mesh, index, peer, nowhere, nowhere, 0, word_at(&job->signals, SHARED), NCCL_NET_SIGNAL_OP_ADD,
                     (1ul << 33) + rank, &requests[PARTS + 1]));
}

static void check_round(job_t *job, pair_t *pair, int peer) {
  long round = pair->checked++;
  for (int part = 0; part < PARTS; part++) {
    uint64_t seed = seed_of(peer, rank, round, part);
    char *bytes = job->target.buffer.bytes + offset_of(peer, round, part);
    expect_filled(bytes, size_of(seed), seed);
    expect_poison(bytes + size_of(seed), PART - size_of(seed));
    memset(bytes, POISON, size_of(seed));
  }
  OK(rma_iput_signal(&job->mesh, 0, peer, (place_t){0}, (place_t){0}, 0, word_at(&job->signals, FREED + rank),
                     NCCL_NET_SIGNAL_OP_INC, 0, &pair->frees[round % SLOTS]));
}

// Tells whether the pair has finished.
static bool step(job_t *job, pair_t *pair, int peer, long rounds) {
  bool settled[SLOTS], all = true;
  for (int slot = 0; slot < SLOTS; slot++) {
    all &= settled[slot] = settle_round(job, pair, peer, slot);
    all &= settle(&job->mesh, &pair->frees[slot]);
  }
  long freed = signal_value(&job->signals, FREED + peer), arrived = signal_value(&job->signals, ARRIVED + peer);
  CHECK(freed <= pair->sent && arrived <= pair->checked + SLOTS, "a signal from rank %d was added twice", peer);
  if (all && freed == rounds && pair->checked == rounds) return true;
  if (arrived > pair->checked && !pair->frees[pair->checked % SLOTS]) check_round(job, pair, peer);
  if (pair->sent < rounds && pair->sent < freed + SLOTS && settled[pair->sent % SLOTS]) send_round(job, pair, peer);
  return false;
}

static bool sweep(job_t *job, pair_t *pairs, long rounds) {
  bool finished = true;
  OK(rma_progress(&job->mesh));
  for (int peer = 0; peer < ranks; peer++) finished &= step(job, &pairs[peer], peer, rounds);
  return finished;
}

static void get_from_all(job_t *job) {
  const mesh_t *mesh = &job->mesh;
  void *requests[RANKS_MAX][PARTS];
  for (int peer = 0; peer < ranks; peer++)
    for (int part = 0; part < PARTS; part++)
      fill(job->source.buffer.bytes + offset_of(peer, 0, part), PART, seed_of(rank, peer, 0, part));
  barrier();
  for (int peer = 0; peer < ranks; peer++)
    for (int part = 0; part < PARTS; part++)
      OK(rma_iget(mesh, 1, peer, at(&job->source, offset_of(rank, 0, part)), at(&job->target, offset_of(peer, 1, part)),
                  size_of(seed_of(peer, rank, 0, part)), &requests[peer][part]));
  for (int peer = 0; peer < ranks; peer++) {
    for (int part = 0; part < PARTS; part++) OK(rma_await(mesh, requests[peer][part]));
    // NCCL names its own rank, and its signals or nothing. Only GPU memory needs a flush.
    void *flush;
    OK(rma_iflush(mesh, 1, rank, peer % 2 ? job->signals.handle : NULL, &flush));
    EXPECT(flush != NULL, option("gpu", 0));
    if (flush) OK(rma_await(mesh, flush));
    for (int part = 0; part < PARTS; part++) {
      uint64_t seed = seed_of(peer, rank, 0, part);
      char *bytes = job->target.buffer.bytes + offset_of(peer, 1, part);
      expect_filled(bytes, size_of(seed), seed);
      expect_poison(bytes + size_of(seed), PART - size_of(seed));
    }
  }
}

static void expect_the_networks_devices(void) {
  int count, networks;
  OK(rma_devices(&count));
  OK(net_devices(&networks));
  EXPECT(count, networks - (option("fuse", 0) > 0));
  nccl_net_properties_v12_t ours, theirs;
  OK(rma_properties(device, &ours));
  OK(net_properties(device, &theirs));
  CHECK(!strcmp(ours.name, theirs.name), "the device is %s here, and %s in the network", ours.name, theirs.name);
  EXPECT(ours.ptr_support, theirs.ptr_support);
  EXPECT(ours.net_device_type, NCCL_NET_DEVICE_GIN_PROXY);
  EXPECT(ours.max_recvs, 1);
}

// It calls every entry of the table.
SCENARIO(one_sided, 4) {
  long rounds = amount(40);
  job_t job = job_open(ranks * SLOTS * SLOT, CONTEXTS);
  expect_the_networks_devices();
  pair_t pairs[RANKS_MAX] = {0};
  UNTIL(sweep(&job, pairs, rounds)) continue;
  uint64_t sum = rounds * (((uint64_t)ranks << 33) + ranks * (ranks - 1) / 2);
  UNTIL(signal_value(&job.signals, SHARED) >= sum) OK(rma_progress(&job.mesh));
  barrier();
  expect_poison(job.target.buffer.bytes, job.target.buffer.size);
  if (rma_has_gets()) get_from_all(&job);
  barrier();
  CHECK(signal_value(&job.signals, SHARED) == sum, "the shared word holds %lu, not %lu", signal_value(&job.signals, SHARED), sum);
  job_close(&job);
}

// Every one of many contexts has its 32 requests pending with a target that makes no call, and the
// sender leaves as soon as they are done. A registration in between finds the connection crowded.
SCENARIO(one_sided_crowd, 2) {
  enum { MANY_CONTEXTS = 160, PUTS = MANY_CONTEXTS * DEPTH, SIZE = 40 };
  static void *requests[PUTS];
  job_t job = job_open(PUTS * SIZE, MANY_CONTEXTS);
  for (int i = 0; rank == 0 && i < PUTS; i++) {
    fill(job.source.buffer.bytes + i * SIZE, SIZE, i);
    OK(rma_iput_signal(&job.mesh, i / DEPTH, 1, at(&job.source, i * SIZE), at(&job.target, i * SIZE), SIZE,
                       word_at(&job.signals, ARRIVED), NCCL_NET_SIGNAL_OP_INC, 0, &requests[i]));
  }
  window_t late = window_new(&job.mesh, KIB);
  for (int i = PUTS - 1; rank == 0 && i >= 0; i--) OK(rma_await(&job.mesh, requests[i]));
  for (int i = 0; rank == 1 && i < PUTS; i++) {
    UNTIL(signal_value(&job.signals, ARRIVED) > (uint64_t)i) continue;
    expect_filled(job.target.buffer.bytes + i * SIZE, SIZE, i);
  }
  window_close(&job.mesh, &late);
  job_close(&job);
}

// A sender closes everything the moment that its last put is done.
SCENARIO(one_sided_sender_leaves, 2) {
  enum { SIZE = 96 * KIB };
  rma_open();
  for (int round = 1; round <= amount(40); round++) {
    mesh_t mesh = mesh_open(1);
    window_t data = window_new(&mesh, SIZE), signals = signals_new(&mesh, 1);
    if (rank == 0) {
      void *request;
      fill(data.buffer.bytes, SIZE, round);
      OK(rma_iput_signal(&mesh, 0, 1, at(&data, 0), at(&data, 0), round % 3 * SIZE / 2, word_at(&signals, 0),
                         NCCL_NET_SIGNAL_OP_ADD, round, &request));
      OK(rma_await(&mesh, request));
    } else {
      UNTIL(signal_value(&signals, 0) == (uint64_t)round) continue;
      expect_filled(data.buffer.bytes, round % 3 * SIZE / 2, round);
      CHECK(!rma_has_failed(&mesh), "a peer that leaves is reported as an error");
    }
    mesh_close(&mesh);  // with its windows
    buffer_free(&data.buffer);
    buffer_free(&signals.buffer);
  }
  rma_close();
}

typedef struct {
  const mesh_t *mesh;
  place_t word;
  long count;
} adder_t;

static void *add_repeatedly(void *argument) {
  const adder_t *adder = argument;
  for (long i = 0; i < adder->count; i++) {
    void *request;
    OK(rma_iput_signal(adder->mesh, 0, i % ranks, (place_t){0}, (place_t){0}, 0, adder->word, NCCL_NET_SIGNAL_OP_INC, 0, &request));
    OK(rma_progress(adder->mesh));
    OK(rma_await(adder->mesh, request));
  }
  return NULL;
}

// As under NCCL, one window belongs to two meshes, on two devices if there are two. Two threads
// for each mesh add to one word of it, while the main thread registers and deregisters.
SCENARIO(one_sided_threads, 2) {
  enum { MESHES = 2, THREADS = 4 };
  long count = amount(400) * ranks;
  int devices;
  rma_open();
  OK(rma_devices(&devices));
  mesh_t meshes[MESHES];
  window_t signals = {.buffer = buffer_new(KIB)};
  memset(signals.buffer.bytes, 0, KIB);
  adder_t adders[MESHES];
  for (int m = 0; m < MESHES; m++) {
    device = m % devices;
    meshes[m] = mesh_open(2);
    OK(rma_register(&meshes[m], signals.buffer.address, KIB, option("gpu", 0) ? NCCL_PTR_CUDA : NCCL_PTR_HOST,
                    NCCL_NET_MR_FLAG_FORCE_SO, &signals.handle));
    adders[m] = (adder_t){&meshes[m], word_at(&signals, 1), count};
  }
  pthread_t threads[THREADS];
  for (int t = 0; t < THREADS; t++) EXPECT(pthread_create(&threads[t], NULL, add_repeatedly, &adders[t % MESHES]), 0);
  for (int i = 0; i < amount(20); i++) {
    window_t passing = window_new(&meshes[i % MESHES], 64 * KIB);
    window_close(&meshes[i % MESHES], &passing);
  }
  for (int t = 0; t < THREADS; t++) EXPECT(pthread_join(threads[t], NULL), 0);
  UNTIL(signal_value(&signals, 1) == (uint64_t)THREADS * count) continue;
  barrier();
  for (int m = 0; m < MESHES; m++) mesh_close(&meshes[m]);
  EXPECT(signal_value(&signals, 1), THREADS * count);
  rma_close();
}
