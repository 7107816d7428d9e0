// The puppet's one-sided connections: meshes of two ranks, each served by a thread, as NCCL's are.
//
//   command            what follows
//   expose ID          "handle ID TIME HEX"; both ends start so
//   put_to ID HEX      "open ID TIME", and then puts with signals, until it fails or is closed
//   take_from ID HEX   "open ID TIME", and "moved ID TIME" for each signal whose bytes were right
//   close ID           "closed ID TIME"
//
// Both ends also get from each other now and then, so that either notices when the other aborts.
#include <pthread.h>

#include "../rma.h"
#include "puppet.h"

enum { ENDS_MAX = 64, SLOTS = 8, IN_FLIGHT = 4, SLOT = 256 * KIB, GET_MAX = 96 * KIB, PUTS_FOR_EACH_GET = 4 };

// The window: a word that counts the peer's signals, what the peer gets, where this end's gets land, and the slots.
enum { SIGNAL = 0, OFFERED = 64, GOT = OFFERED + GET_MAX, FIRST_SLOT = GOT + GET_MAX, SIZE = FIRST_SLOT + SLOTS * SLOT };

typedef struct {
  long id;  // 0: free
  _Atomic bool closing;
  bool started, puts;
  pthread_t thread;
  handle_t handles[2];  // the putter's comes first
  void *listener;
  mesh_t mesh;
  window_t window;  // stays after a close, and is watched until the end is used again

  long posted, finished, gets;  // the taker posts a bare signal for each put that it has checked
  void *requests[SLOTS][2], *get;
  double next_put, next_get;
} end_t;

static end_t ends[ENDS_MAX];
static bool initialised;
static double pace;

static uint64_t seed_of(const end_t *e, long put) { return ((uint64_t)e->id << 32) + put; }

static size_t size_of(const end_t *e, long number, size_t largest) {
  uint64_t mixed = seed_of(e, number) * 0x9E3779B97F4A7C15u >> 20;
  size_t sizes[] = {mixed % 65, mixed % (16 * KIB), largest / 2 + mixed % (largest / 2)};
  return sizes[number % 3];
}

static size_t slot_of(long put) { return FIRST_SLOT + put % SLOTS * SLOT; }

// The signal rides on a short second put, and must wait for the first as well.
static int post_put(end_t *e) {
  size_t offset = slot_of(e->posted), size = size_of(e, e->posted, SLOT), most = size - size / 16;
  void **requests = e->requests[e->posted % SLOTS];
  place_t first = at(&e->window, offset), second = at(&e->window, offset + most);
  fill(e->window.buffer.bytes + offset, size, seed_of(e, e->posted++));
  e->next_put = now() + pace;
  return rma_iput(&e->mesh, 0, 1, first, first, most, &requests[0])
             ?: rma_iput_signal(&e->mesh, 0, 1, second, second, size - most, at(&e->window, SIGNAL), NCCL_NET_SIGNAL_OP_INC, 0,
                                &requests[1]);
}

static int take_put(end_t *e) {
  char *bytes = e->window.buffer.bytes + slot_of(e->posted);
  size_t size = size_of(e, e->posted, SLOT);
  expect_filled(bytes, size, seed_of(e, e->posted));
  memset(bytes, POISON, size);
  // Half of the slots rest at any time, so that a late byte finds one.
  expect_poison(e->window.buffer.bytes + slot_of(e->posted + IN_FLIGHT), SLOT);
  report("moved", e->id);
  return rma_iput_signal(&e->mesh, 0, 0, (place_t){0}, (place_t){0}, 0, at(&e->window, SIGNAL), NCCL_NET_SIGNAL_OP_INC, 0,
                         e->requests[e->posted++ % SLOTS]);
}

// Tests a request, unless it is NULL, and makes it NULL once it is done.
static int settle(end_t *e, void **request) {
  int done = 0, result = *request ? rma_test(&e->mesh, *request, &done) : NCCL_SUCCESS;
  if (done) *request = NULL;
  return result;
}

// Poison in a finished put's slot shows at the taker if the plugin reads it again.
static int move_puts(end_t *e) {
  int result = NCCL_SUCCESS;
  for (; e->finished < e->posted; e->finished++) {
    void **requests = e->requests[e->finished % SLOTS];
    if ((result = settle(e, &requests[0]) ?: settle(e, &requests[1]))) return result;
    if (requests[0] || requests[1]) break;
    if (e->puts) memset(e->window.buffer.bytes + slot_of(e->finished), POISON, SLOT);
  }
  long signals = signal_value(&e->window, 0);
  CHECK(signals <= e->posted + (e->puts ? 0 : IN_FLIGHT), "a signal was added twice on connection %ld", e->id);
  while (!result && !e->puts && e->posted < signals && e->posted - e->finished < SLOTS) result = take_put(e);
  if (e->puts && e->posted - signals < IN_FLIGHT && e->posted - e->finished < SLOTS && now() >= e->next_put) result = post_put(e);
  return result;
}

// After a loss it gets at once, which brings out the result code.
static int move_gets(end_t *e) {
  char *got = e->window.buffer.bytes + GOT;
  size_t size = size_of(e, e->gets, GET_MAX);
  if (e->get) {
    int result = settle(e, &e->get);
    if (result || e->get) return result;
    expect_filled(got, size, e->id);
    memset(got, POISON, size);
    e->gets++;
    return NCCL_SUCCESS;
  }
  if (now() < e->next_get && !rma_has_failed(&e->mesh)) return NCCL_SUCCESS;
  expect_poison(got, GET_MAX);
  e->next_get = now() + PUTS_FOR_EACH_GET * pace;
  return rma_iget(&e->mesh, 0, e->puts, at(&e->window, OFFERED), at(&e->window, GOT), size, &e->get);
}

static int establish(end_t *e) {
  buffer_t *buffer = &e->window.buffer;
  memset(buffer->bytes + SIGNAL, 0, sizeof(uint64_t));
  fill(buffer->bytes + OFFERED, GET_MAX, e->id);
  int result = rma_connect(e->handles, 2, !e->puts, e->listener, &e->mesh.comm) ?: rma_create_context(&e->mesh, 1)
               ?: rma_register(&e->mesh, buffer->address, SIZE, NCCL_PTR_HOST, NCCL_NET_MR_FLAG_FORCE_SO, &e->window.handle);
  if (!result) report("open", e->id);
  return result;
}

static void release(end_t *e) {
  OK(rma_close_listen(e->listener));
  OK(rma_deregister(&e->mesh, e->window.handle));
  memset(e->window.buffer.bytes, POISON, SIZE);
  mesh_close(&e->mesh);
  report("closed", e->id);
}

static void *serve(void *argument) {
  const double sweep = 0.01;
  end_t *e = argument;
  int result = establish(e);
  for (; !result && !e->closing; pause_for(sweep)) {
    rma_progress(&e->mesh);  // NCCL's GIN layer ignores its result too
    result = move_puts(e) ?: move_gets(e);
  }
  if (result) report_failure(e->id, result);
  while (!e->closing) pause_for(sweep);
  release(e);
  return NULL;
}

static void close_end(end_t *e) {
  if (!e->closing && !e->started) release(e);
  e->closing = true;
}

static void forget(end_t *e) {
  if (!e->id) return;
  if (e->started) EXPECT(pthread_join(e->thread, NULL), 0);
  expect_poison(e->window.buffer.bytes, SIZE);
  buffer_free(&e->window.buffer);
  *e = (end_t){0};
}

// The ends are used in turn, so a closed one rests for long.
static void expose(long id) {
  static int next;
  if (!initialised) {
    rma_load();
    OK(rma_init());
    pace = option("pace", 30) / 1e3;
    initialised = true;
  }
  end_t *e = &ends[next++ % ENDS_MAX];
  for (int tries = 1; e->id && !e->closing; e = &ends[next++ % ENDS_MAX]) CHECK(tries++ < ENDS_MAX, "too many connections");
  forget(e);
  e->id = id;
  e->window.buffer = buffer_new(SIZE);
  OK(rma_listen(&e->handles[0], &e->listener));
  e->handles[1] = e->handles[0];
  report_handle(id, &e->handles[0]);
}

static void start(end_t *e, bool puts, const char *hex) {
  e->puts = puts;
  e->started = true;
  e->handles[puts] = parse_handle(hex);
  EXPECT(pthread_create(&e->thread, NULL, serve, e), 0);
}

bool obey_one_sided(const char *verb, long id, const char *argument) {
  if (!strcmp(verb, "expose")) return expose(id), true;
  end_t *e = ends;
  while (e < ends + ENDS_MAX && (!id || e->id != id)) e++;
  if (e == ends + ENDS_MAX) return false;
  if (!strcmp(verb, "close")) close_end(e);
  else if (!strcmp(verb, "put_to")) start(e, true, argument);
  else if (!strcmp(verb, "take_from")) start(e, false, argument);
  else FAIL("%s is no command for a one-sided connection", verb);
  return true;
}

void close_one_sided_ends(void) {
  for (end_t *e = ends; e < ends + ENDS_MAX; e++)
    if (e->id) close_end(e);
  for (end_t *e = ends; e < ends + ENDS_MAX; e++) forget(e);
  if (initialised) OK(rma_finalize());
  initialised = false;
}
