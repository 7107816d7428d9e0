// Ranks abort at times of their own, while a second communicator must live on.
#include "job.h"

// random_below gives every rank the same sequence, so each takes its own turn's number.
static double own_random_time(double longest) {
  double mine = 0;
  for (int turn = 0; turn < ranks; turn++) {
    double drawn = longest * random_below(1000) / 1000;
    if (turn == rank) mine = drawn;
  }
  return mine;
}

// With alone=1 there is none, so that each abort also ends the domain.
static void beside_bystander(void (*use_briefly)(int round)) {
  communicator_t bystander = option("alone", 0) ? NULL : join();
  if (bystander) brief_traffic(bystander, 0);
  for (int round = 0; round < option("rounds", 4); round++) {
    use_briefly(round);
    if (bystander) brief_traffic(bystander, round);
    else expect_weft_gone();
  }
  if (bystander) CALL(ncclCommDestroy(bystander));
}

// A rank may hear that another has aborted before its own time has come.
static void expect_no_other_error(int result) {
  CHECK(result == TIMED_OUT || result == NCCL_REMOTE_ERROR, "%s: %s", describe(result), ncclGetLastError(NULL));
}

static void abort_under_traffic(int round) {
  communicator_t comm = join();
  brief_traffic(comm, round);
  barrier();
  expect_no_other_error(keep_busy(comm, round % 2 ? ALL_TO_ALLS : ALL_REDUCES, now() + own_random_time(0.2)));
  abort_communicator(comm);
}

JOB(aborts, 3) {
  beside_bystander(abort_under_traffic);
  expect_weft_gone();
}

// The first operation makes the connections. One is timed, so that the aborts fall within the
// others on any machine. Errors may be of any kind, since NCCL's own sockets break too.
static void abort_while_connecting(int round) {
  static double connecting;
  communicator_t comm = join();
  barrier();
  double start = now();
  CALL(post_all_to_all(comm, MIB));
  if (round == 0) {
    finish(comm);
    connecting = now() - start;
  } else {
    await_gpu(comm, start + own_random_time(connecting));
  }
  abort_communicator(comm);
}

JOB(aborts_while_connecting, 3) {
  stop_blocking();
  beside_bystander(abort_while_connecting);
  expect_weft_gone();
}

static void abort_while_joining(int round) {
  static double joining;
  barrier();
  double start = now();
  communicator_t comm = begin_joining();
  if (round == 0) {
    finish(comm);
    joining = now() - start;
  } else {
    await_calls(comm, start + own_random_time(joining));
  }
  abort_communicator(comm);
}

// NCCL never frees a communicator that was aborted early, nor finalizes the plugin for it. So the
// domain may last until exit.
JOB(aborts_while_joining, 3) {
  stop_blocking();
  beside_bystander(abort_while_joining);
}
