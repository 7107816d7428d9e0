// One-sided transfers that are refused, aborted or left open, or that lose a rank.
#include <signal.h>

#include "../rma.h"

enum { SIZE = 4 * MIB, FLOOD = 8 };

static const place_t nowhere;

static int signal_once(const mesh_t *mesh, int peer, place_t word) {
  void *request;
  return rma_iput_signal(mesh, 0, peer, nowhere, nowhere, 0, word, NCCL_NET_SIGNAL_OP_INC, 0, &request) ?: rma_await(mesh, request);
}

static int put_once(const mesh_t *mesh, int peer, place_t from, place_t to, size_t size) {
  void *request;
  return rma_iput(mesh, 0, peer, from, to, size, &request) ?: rma_await(mesh, request);
}

// Keeps puts and gets pending with a peer until one fails. With a deadline, it then returns amid them.
static int flood(const mesh_t *mesh, int peer, const window_t *source, const window_t *target, double deadline) {
  void *requests[FLOOD] = {0};
  int result = NCCL_SUCCESS, i = 0;
  UNTIL(result || (deadline && now() > deadline)) {
    void **request = &requests[i = (i + 1) % FLOOD];
    int done = !*request;
    if (!done) result = rma_test(mesh, *request, &done);
    if (result || !done) continue;
    result = i % 4 || !rma_has_gets() ? rma_iput(mesh, 0, peer, at(source, 0), at(target, 0), SIZE, request)
                                      : rma_iget(mesh, 0, peer, at(source, 0), at(target, 0), SIZE, request);
  }
  return result;
}

// The last rank dies, or with frozen=1 stops. Rank 0 is putting to it, rank 1 only waits for
// its signal, and rank 2 registers a window. Each names it, and they can still reach each other.
SCENARIO(one_sided_lost_rank, 4) {
  int last = ranks - 1;
  rma_open();
  mesh_t mesh = mesh_open(1);
  window_t source = window_new(&mesh, SIZE), target = window_new(&mesh, SIZE), signals = signals_new(&mesh, 1);
  if (rank == last) {
    UNTIL(target.buffer.bytes[0] != (char)POISON) continue;
    checkpoint("doomed");
    raise(SIGKILL);  // by hand
  }
  fill(source.buffer.bytes, SIZE, 1);
  void *never;
  int result = NCCL_SUCCESS;
  if (rank == 0) result = flood(&mesh, last, &source, &target, 0);
  if (rank == 1) UNTIL((result = rma_progress(&mesh))) continue;
  if (rank == 2) result = rma_register(&mesh, NULL, 0, NCCL_PTR_HOST, 0, &never);
  EXPECT(result, NCCL_REMOTE_ERROR);
  char name[32];
  snprintf(name, sizeof name, "process %d", processes[last].id);
  expect_warning(name);
  UNTIL(rma_has_failed(&mesh)) continue;
  EXPECT(signal_once(&mesh, last, word_at(&signals, 0)), NCCL_REMOTE_ERROR);

  for (int peer = 0; peer < last; peer++) OK(signal_once(&mesh, peer, word_at(&signals, 0)));
  UNTIL(signal_value(&signals, 0) == (uint64_t)last) continue;
  double start = now();
  window_close(&mesh, &source);
  window_close(&mesh, &target);
  window_close(&mesh, &signals);
  mesh_close(&mesh);
  expect_within(start, 3, "the abort");
  rma_close();
  if (rank == 0) checkpoint("survived");
}

// Rank 0 aborts amid everybody's transfers with it, and with frozen=1 while rank 1 is stopped.
// Nothing touches its memory afterwards, the others' requests fail, and a second mesh is unharmed.
SCENARIO(one_sided_abort, 4) {
  bool frozen = option("frozen", 0);
  rma_open();
  allow_warnings();
  mesh_t mesh = mesh_open(1), other = mesh_open(1);
  window_t source = window_new(&mesh, SIZE), target = window_new(&mesh, SIZE), signals = signals_new(&other, 1);
  fill(source.buffer.bytes, SIZE, 1);
  barrier();
  if (rank == 0) {
    UNTIL(target.buffer.bytes[SIZE / 2] != (char)POISON) OK(rma_progress(&mesh));
    OK(flood(&mesh, 1, &source, &target, now() + 0.02));
    if (frozen) freeze(1);
  } else {
    EXPECT(flood(&mesh, 0, &source, &target, 0), NCCL_REMOTE_ERROR);
    barrier();  // their windows stay open until rank 0 has reused its memory
    pause_for(0.05);
  }
  double start = now();
  OK(rma_deregister(&mesh, target.handle));
  CHECK(!memchr(target.buffer.bytes, SECRET, SIZE), "a peer's memory was read after deregMrSym");
  memset(target.buffer.bytes, POISON, SIZE);
  OK(rma_deregister(&mesh, source.handle));
  memset(source.buffer.bytes, SECRET, SIZE);
  mesh_close(&mesh);
  expect_within(start, 5, "the abort");
  if (rank == 0 && frozen) thaw(1);
  if (rank == 0) barrier();

  for (int peer = 0; peer < ranks; peer++) OK(signal_once(&other, peer, word_at(&signals, 0)));
  UNTIL(signal_value(&signals, 0) == (uint64_t)ranks) OK(rma_progress(&other));
  barrier();
  expect_poison(target.buffer.bytes, SIZE);
  CHECK(!rma_has_failed(&other), "the second mesh has failed");
  window_close(&other, &signals);
  mesh_close(&other);
  rma_close();
}

// Rank 0 only waits for a signal, while rank 1 leaves. With pending=1 it leaves amid puts, which is
// an error. Otherwise it might simply have finished, so it is only named.
SCENARIO(one_sided_rank_leaves, 2) {
  rma_open();
  mesh_t mesh = mesh_open(1);
  window_t source = window_new(&mesh, SIZE), target = window_new(&mesh, SIZE);
  bool pending = option("pending", 0);
  barrier();
  if (rank == 1) {
    if (pending) freeze(0);
    for (int i = 0; pending && i < FLOOD; i++) OK(rma_iput(&mesh, 0, 0, at(&source, 0), at(&target, 0), SIZE, &(void *){NULL}));
    OK(rma_progress(&mesh));
    mesh_close(&mesh);
    if (pending) thaw(0);
  } else {
    const char *warning = pending ? "aborted the connection" : "rank 1 has left";
    int result;
    UNTIL((result = rma_progress(&mesh)) || was_logged(warning)) pause_for(0.0001);
    expect_warning(warning);
    EXPECT(result, pending ? NCCL_REMOTE_ERROR : NCCL_SUCCESS);
    EXPECT(rma_has_failed(&mesh), pending);
    mesh_close(&mesh);
  }
  barrier();
  rma_close();
}

static void expect_clean_exit(void) { expect_nothing_open(); }

// Ranks end with a mesh, its windows and their requests all open: by=finalize, by=unload or by=exit.
SCENARIO(one_sided_left_open, 4) {
  const char *way = text_option("by", "finalize");
  atexit(expect_clean_exit);  // runs after the plugin's handler
  rma_open();
  allow_warnings();
  mesh_t mesh = mesh_open(1);
  window_t source = window_new(&mesh, SIZE), target = window_new(&mesh, SIZE);
  signals_new(&mesh, 1);
  OK(rma_listen(&(handle_t){0}, &(void *){NULL}));
  OK(flood(&mesh, (rank + 1) % ranks, &source, &target, now() + 0.02));
  barrier();
  if (!strcmp(way, "exit")) exit(0);
  if (!strcmp(way, "unload")) {
    plugin_unload();
    expect_nothing_left();
  } else {
    OK(rma_finalize());  // the network's context goes on
    memset(target.buffer.bytes, POISON, SIZE);
    exchange_with_self();
    barrier();
    expect_poison(target.buffer.bytes, SIZE);
    plugin_close();
  }
}

#define EXPECT_REFUSED(call, result, warning) \
  do {                                        \
    EXPECT(call, result);                     \
    expect_warning(warning);                  \
  } while (0)

static void refuse_bad_transfers(const mesh_t *mesh, const window_t *data, const window_t *signals) {
  size_t size = data->buffer.size;
  void *request;
  EXPECT_REFUSED(put_once(mesh, ranks, at(data, 0), at(data, 0), 1), NCCL_INVALID_ARGUMENT, "rank 2 does not exist");
  EXPECT_REFUSED(put_once(mesh, 1, nowhere, at(data, 0), 1), NCCL_INVALID_ARGUMENT, "NULL");
  EXPECT_REFUSED(put_once(mesh, 1, at(data, size), at(data, 0), 1), NCCL_INVALID_ARGUMENT, "outside the local buffer");
  // Rank 1's part of the window is half as long.
  EXPECT_REFUSED(put_once(mesh, 1, at(data, 0), at(data, size / 2), 1), NCCL_INVALID_ARGUMENT, "outside the window");
  EXPECT_REFUSED(put_once(mesh, 1, at(data, 1), at(data, 1), SIZE_MAX), NCCL_INVALID_ARGUMENT, "outside");
  EXPECT_REFUSED(signal_once(mesh, 1, at(signals, 4)), NCCL_INVALID_ARGUMENT, "aligned");
  EXPECT_REFUSED(signal_once(mesh, 1, word_at(signals, 2)), NCCL_INVALID_ARGUMENT, "offset 16");
  EXPECT_REFUSED(signal_once(mesh, 1, nowhere), NCCL_INVALID_ARGUMENT, "NULL");
  EXPECT_REFUSED(rma_iput_signal(mesh, 0, 1, nowhere, nowhere, 0, word_at(signals, 0), 3, 0, &request),
                 NCCL_INVALID_ARGUMENT, "operation 3");
  CHECK(!request, "a refused call left a request");
  EXPECT_REFUSED(rma_test(mesh, NULL, &(int){0}), NCCL_INVALID_ARGUMENT, "NULL");
  if (!rma_has_gets()) return;
  OK(rma_iget(mesh, 0, 1, at(data, size / 2), at(data, 0), 1, &request));
  EXPECT_REFUSED(rma_await(mesh, request), NCCL_INVALID_ARGUMENT, "outside");
}

static void refuse_bad_connects(void) {
  handle_t handles[2];
  void *listener, *comm;
  OK(rma_listen(&handles[0], &listener));
  handles[1] = (handle_t){0};
  EXPECT_REFUSED(rma_connect(handles, 1, 1, listener, &comm), NCCL_INVALID_ARGUMENT, "rank 1 does not exist");
  EXPECT_REFUSED(rma_connect(handles, 1, 0, NULL, &comm), NCCL_INVALID_ARGUMENT, "listener");
  EXPECT_REFUSED(rma_connect(handles, 2, 0, listener, &comm), NCCL_INVALID_ARGUMENT, "rank 1: ");
  CHECK(!comm, "a failed connect left a collComm");
  OK(rma_close_listen(listener));

  // Both claim to be rank 0. One may see only that the other has given up.
  OK(rma_listen(&handles[rank], &listener));
  tell(!rank, &handles[rank], sizeof *handles);
  hear(!rank, &handles[!rank], sizeof *handles);
  allow_warnings();
  CHECK(rma_connect(handles, 2, 0, listener, &comm), "two ranks with one number have connected");

  // Rank 1 fails before it accepts, and like NCCL does not close its listener. Rank 0 must not wait for it.
  OK(rma_listen(&handles[rank], &listener));
  tell(!rank, &handles[rank], sizeof *handles);
  hear(!rank, &handles[!rank], sizeof *handles);
  if (rank == 1) handles[0] = (handle_t){0};
  CHECK(rma_connect(handles, 2, rank, listener, &comm), "a rank has connected without the other");
  barrier();
}

// Whatever is refused changes nothing, and the mesh goes on.
SCENARIO(one_sided_bad_input, 2) {
  rma_open();
  mesh_t mesh = mesh_open(1);
  window_t data = window_new(&mesh, 8 * KIB >> rank), signals = signals_new(&mesh, 2), gone = window_new(&mesh, KIB);
  if (rank == 0) refuse_bad_transfers(&mesh, &data, &signals);

  // A registration that one rank cannot make fails at both.
  void *window;
  int result = rma_register(&mesh, data.buffer.address, KIB, rank ? 7 : NCCL_PTR_HOST, 0, &window);
  EXPECT_REFUSED(result, rank ? NCCL_INVALID_ARGUMENT : NCCL_REMOTE_ERROR, rank ? "memory type 7" : "rank 1 could not register");
  CHECK(!window, "a failed registration left a handle");

  // Rank 1 takes its part of a window back, and then rank 0 does.
  if (rank == 1) OK(rma_deregister(&mesh, gone.handle));
  barrier();
  if (rank == 0) {
    OK(put_once(&mesh, 1, nowhere, nowhere, 0));
    UNTIL((result = put_once(&mesh, 1, at(&data, 0), at(&gone, 0), 1))) continue;
    EXPECT_REFUSED(result, NCCL_REMOTE_ERROR, "rank 1 has deregistered");
    OK(rma_deregister(&mesh, gone.handle));
    EXPECT_REFUSED(put_once(&mesh, 1, at(&gone, 0), at(&data, 0), 1), NCCL_INVALID_ARGUMENT, "not registered");
    OK(signal_once(&mesh, 1, word_at(&signals, 1)));
  } else {
    UNTIL(signal_value(&signals, 1)) continue;
    EXPECT(signal_value(&signals, 0), 0);
  }
  OK(rma_deregister(&mesh, gone.handle));
  OK(rma_deregister(&mesh, NULL));
  CHECK(!rma_has_failed(&mesh), "a refusal has failed the mesh");
  CHECK(!rma_has_failed(&(mesh_t){.context = &window}), "NCCL 2.30.4's own context was taken for a mesh");
  barrier();
  mesh_close(&mesh);
  OK(rma_close_coll(&(mesh_t){0}));
  expect_no_warning();
  refuse_bad_connects();
  rma_close();
}

// The option cause is what init must say, without a warning. With network=0 the network is never started.
SCENARIO(one_sided_refused, 1) {
  bool has_network = option("network", 1);
  if (has_network) plugin_open();
  else plugin_load();
  rma_load();
  for (int communicator = 0; communicator < 2; communicator++) CHECK(rma_init(), "init succeeded");
  OK(rma_finalize());  // NCCL 2.28 and 2.29 finalize what they never opened
  CHECK(was_logged("one-sided transfers are off: ") && was_logged(text_option("cause", "?")), "init did not say why");
  if (has_network) exchange_with_self(), plugin_close();
  else CHECK(!was_logged("libfabric"), "weft has started");
}

// On a host with no GPU the table needs no network beside it.
SCENARIO(one_sided_alone, 1) {
  plugin_load();
  rma_load();
  OK(rma_init());
  mesh_t mesh = mesh_open(1);
  window_t signals = signals_new(&mesh, 1);
  OK(signal_once(&mesh, 0, word_at(&signals, 0)));
  UNTIL(signal_value(&signals, 0) == 1) continue;
  OK(rma_finalize());
  expect_nothing_left();
}

// GDRCopy stops working after init. Only a window that is for signals needs it.
SCENARIO(one_sided_unmappable, 1) {
  rma_open();
  mesh_t mesh = mesh_open(1);
  setenv("STRICT_GDRCOPY_FAILS", "map", true);
  window_t data = window_new(&mesh, KIB);
  OK(put_once(&mesh, 0, at(&data, 0), at(&data, 8), 8));
  EXPECT_REFUSED(signal_once(&mesh, 0, word_at(&data, 0)), NCCL_INVALID_ARGUMENT, "takes no signals");
  EXPECT_REFUSED(rma_register(&mesh, data.buffer.address, KIB, NCCL_PTR_CUDA, NCCL_NET_MR_FLAG_FORCE_SO, &(void *){NULL}),
                 NCCL_SYSTEM_ERROR, "gdr_map");
  mesh_close(&mesh);
  rma_close();
}
