// Windows, ncclPutSignal and ncclWaitSignal across hosts. They need GPUDirect and GDRCopy.
#include "job.h"

enum { SLOT = 2 * MIB };

typedef struct {
  char *source, *target;
  window_t source_window, target_window;
} windows_t;

static windows_t register_windows(communicator_t comm) {
  windows_t w;
  CALL(ncclMemAlloc((void **)&w.source, ranks * SLOT));
  CALL(ncclMemAlloc((void **)&w.target, ranks * SLOT));
  CALL(ncclCommWindowRegister(comm, w.source, ranks * SLOT, &w.source_window, NCCL_WINDOW_SYMMETRIC));
  CALL(ncclCommWindowRegister(comm, w.target, ranks * SLOT, &w.target_window, NCCL_WINDOW_SYMMETRIC));
  CHECK(w.source_window && w.target_window, "NCCL registered no window");
  return w;
}

static void deregister_windows(communicator_t comm, const windows_t *w) {
  CALL(ncclCommWindowDeregister(comm, w->source_window));
  CALL(ncclCommWindowDeregister(comm, w->target_window));
}

static void await_signals(communicator_t comm) {
  signal_wait_t waits[RANKS_MAX];
  for (int i = 1; i < ranks; i++) waits[i - 1] = (signal_wait_t){.count = 1, .peer = (rank + i) % ranks};
  CALL(ncclWaitSignal(ranks - 1, waits, comm, stream));
  finish(comm);
}

static void write_pattern(char *bytes, size_t size, int from, int to, int round) {
  for (size_t i = 0; i < size; i++) bytes[i] = (i * 31 + i / 251 + from * 67 + to * 13 + round * 5) % 255;
}

// Every rank puts to every other, and checks what it has got as soon as its wait ends. Bare signals then free the slots.
static void put_to_all(communicator_t comm, const windows_t *w, size_t size, int round) {
  static char wanted[SLOT], arrived[SLOT];
  for (int peer = (rank + 1) % ranks; peer != rank; peer = (peer + 1) % ranks) {
    write_pattern(wanted, size, rank, peer, round);
    OK(cudaMemcpy(w->source + peer * SLOT, wanted, size, CUDA_TO_DEVICE));
    CALL(ncclPutSignal(w->source + peer * SLOT, size, NCCL_UINT8, peer, w->target_window, rank * SLOT, 0, 0, 0, comm, stream));
  }
  await_signals(comm);
  for (int peer = (rank + 1) % ranks; peer != rank; peer = (peer + 1) % ranks) {
    write_pattern(wanted, size, peer, rank, round);
    OK(cudaMemcpy(arrived, w->target + peer * SLOT, size, CUDA_TO_HOST));
    CHECK(!memcmp(arrived, wanted, size), "the %zu bytes of round %d from rank %d are wrong", size, round, peer);
    CALL(ncclSignal(peer, 0, 0, 0, comm, stream));
  }
  await_signals(comm);
}

// With puts=0 it only registers and deregisters. With leave=1 it exits while NCCL's threads are calling.
JOB(one_sided, 3) {
  communicator_t comm = join();
  windows_t w = register_windows(comm);
  int round = 0;
  for (size_t size = 1; option("puts", 1) && size <= (size_t)amount(SLOT); size = size * 8 + 1) put_to_all(comm, &w, size, round++);
  brief_traffic(comm, 1);
  if (option("leave", 0)) return;
  deregister_windows(comm, &w);
  CALL(ncclCommDestroy(comm));
  CALL(ncclMemFree(w.source));
  CALL(ncclMemFree(w.target));
  expect_weft_gone();
}

// The last rank dies while the others have windows open and nothing pending. They hear of it, and abort.
JOB(one_sided_lose_peer, 3) {
  communicator_t comm = join();
  windows_t w = register_windows(comm);
  put_to_all(comm, &w, KIB, 0);
  barrier();
  if (rank == ranks - 1) checkpoint("doomed"), abort();
  int state;
  UNTIL((state = state_of(comm))) pause_for(0.01);
  EXPECT(state, NCCL_REMOTE_ERROR);
  abort_communicator(comm);
  expect_weft_gone();
}
