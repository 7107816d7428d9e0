// Making communicators, waiting on them as a framework's watchdog does, and ending them.
#include "job.h"

// Waits sleep, since the stand-in GPU and NCCL's threads need the cores.
static const double POLL_INTERVAL = 200e-6;

static double hang_deadline(void) { return now() + patience(60); }

const char *describe(int result) { return result == TIMED_OUT ? "timed out" : ncclGetErrorString(result); }

void expect_accepted(int result, const char *call, const char *file, int line) {
  if (result && result != NCCL_IN_PROGRESS)
    fail_at(file, line, "%s: %s: %s", call, describe(result), ncclGetLastError(NULL));
}

void stop_blocking(void) { EXPECT(setenv("NCCL_COMM_BLOCKING", "0", true), 0); }

communicator_t begin_joining(void) {
  unique_id_t id;
  if (rank == 0) CALL(ncclGetUniqueId(&id));
  else hear(0, &id, sizeof id);
  for (int peer = 1; rank == 0 && peer < ranks; peer++) tell(peer, &id, sizeof id);
  communicator_t comm;
  CALL(ncclCommInitRank(&comm, ranks, id, rank));
  return comm;
}

communicator_t join(void) {
  communicator_t comm = begin_joining();
  finish(comm);
  return comm;
}

int state_of(communicator_t comm) {
  int state;
  CALL(ncclCommGetAsyncError(comm, &state));
  return state;
}

int await_calls(communicator_t comm, double deadline) {
  for (;; pause_for(POLL_INTERVAL)) {
    int state = state_of(comm);
    if (state != NCCL_IN_PROGRESS) return state;
    if (now() > deadline) return TIMED_OUT;
  }
}

static bool is_gpu_idle(void) {
  int status = cudaStreamQuery(stream);
  CHECK(!status || status == CUDA_NOT_READY, "the GPU reports error %d", status);
  return !status;
}

int await_gpu(communicator_t comm, double deadline) {
  for (;; pause_for(POLL_INTERVAL)) {
    int result = await_calls(comm, deadline);
    if (result || is_gpu_idle()) return result;
    if (now() > deadline) return TIMED_OUT;
  }
}

void finish(communicator_t comm) { CALL(await_gpu(comm, hang_deadline())); }

void abort_communicator(communicator_t comm) {
  CALL(ncclCommAbort(comm));
  UNTIL(is_gpu_idle()) pause_for(POLL_INTERVAL);
}
