// A peer is lost, or libfabric fails. NCCL must hear of it, and the job must be able to go on.
#include <signal.h>

#include "job.h"

void lose_last_rank(communicator_t comm, bool amid_traffic) {
  barrier();
  if (rank != --ranks) return;
  if (amid_traffic) keep_busy(comm, WITH_LAST_RANK, now() + 0.1);
  if (option("frozen", 0)) raise(SIGSTOP);
  checkpoint("doomed");  // where a Go test kills it
  raise(SIGKILL);
}

static void go_on(communicator_t survivors) {
  brief_traffic(survivors, 1);
  CALL(ncclCommDestroy(survivors));
  expect_weft_gone();
  barrier();
  if (rank == 0 && option("frozen", 0)) thaw(ranks);
}

// NCCL 2.26 and 2.27 drop an operation that the network has failed, and keep the error to
// themselves. All that a program can see there is weft's warning.
static void expect_loss_reported(communicator_t comm) {
  if (nccl_release() == 26 || nccl_release() == 27) {
    EXPECT(keep_busy(comm, WITH_LAST_RANK, now() + 1), TIMED_OUT);
    UNTIL(strstr(ncclGetLastError(comm), "NET/weft: peer")) pause_for(0.01);
    return;
  }
  int result = keep_busy(comm, WITH_LAST_RANK, now() + patience(40));
  CHECK(result == NCCL_REMOTE_ERROR, "a lost peer gave \"%s\": %s", describe(result), ncclGetLastError(comm));
}

// The others get an error, abort, and make a new communicator. NCCL does not shrink one that has failed.
JOB(lose_peer, 3) {
  communicator_t comm = join();
  brief_traffic(comm, 0);
  lose_last_rank(comm, true);
  expect_loss_reported(comm);
  barrier();  // so that each has noticed the loss, and not another's abort
  abort_communicator(comm);
  go_on(join());
}

// The others hear of the loss from their launcher, before weft reports it. A frozen rank leaves
// requests pending, so give it WEFT_PEER_TIMEOUT=0. This needs NCCL 2.27.
JOB(shrink, 3) {
  CHECK(ncclCommShrink, "NCCL 2.%d cannot shrink a communicator", nccl_release());
  communicator_t comm = join(), survivors;
  brief_traffic(comm, 0);
  bool amid_traffic = option("frozen", 0);
  lose_last_rank(comm, amid_traffic);
  if (amid_traffic) EXPECT(keep_busy(comm, WITH_LAST_RANK, now() + 0.5), TIMED_OUT);
  int lost = ranks;
  CALL(ncclCommShrink(comm, &lost, 1, &survivors, NULL, NCCL_SHRINK_ABORT));
  abort_communicator(comm);
  go_on(survivors);
}

// Returns whether rank 0's first operation failed. Rank 1 then waits inside NCCL, until it is told.
static bool try_first_operation(long failing_call) {
  communicator_t comm = join();
  if (rank == 0) STRICT(strict_fail_call)(failing_call);
  int result = post_all_to_all(comm, KIB);
  if (rank == 0) {
    if (!result || result == NCCL_IN_PROGRESS) result = await_gpu(comm, now() + patience(40));
    CHECK(result != TIMED_OUT, "NCCL hangs since call %ld, %s, failed", failing_call, STRICT(strict_failed_call)());
    if (result) printf("call %ld, %s: %s\n", failing_call, STRICT(strict_failed_call)(), describe(result));
    STRICT(strict_fail_call)(0);
    tell_number(1, result);
  } else {
    result = hear_number(0);
  }
  abort_communicator(comm);
  expect_weft_gone();
  return result;
}

// The domain opens at the first operation. Every stride-th of its first calls to libfabric fails in turn.
JOB(failed_open, 2) {
  stop_blocking();
  int failures = 0;
  for (long call = 1; call <= option("calls", 16); call += option("stride", 1)) failures += try_first_operation(call);
  CHECK(failures > 0, "no failure reached NCCL");
  communicator_t comm = join();
  brief_traffic(comm, 0);
  CALL(ncclCommDestroy(comm));
  expect_weft_gone();
}
