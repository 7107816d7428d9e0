// What `make demo-nccl` shows. It runs under scripts/with-efa, with 4 NICs.
#include <stdarg.h>

#include "job.h"

enum { NICS = 4, CUT_HOST = 1, CUT_NIC = 2, LARGE = 4 * MIB };

// Rank 0 tells the story, and steers the NICs.
__attribute__((format(printf, 1, 2))) static void say(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (rank == 0) vprintf(format, arguments);
  va_end(arguments);
}

// Runs a command of efa-nic on a NIC of CUT_HOST. Returns the number that it prints, if any.
static long steer(const char *verb, int nic, const char *rest) {
  char command[64], answer[32] = "0";
  snprintf(command, sizeof command, "efa-nic %s %d %d %s", verb, CUT_HOST, nic, rest);
  FILE *nics = popen(command, "r");
  CHECK(nics && (fgets(answer, sizeof answer, nics) || feof(nics)) && !pclose(nics), "%s failed", command);
  return atol(answer);
}

// Returns how many of the NICs have carried a fair share of the data since the last call.
static int show_nics(void) {
  static long before[NICS];
  long sent[NICS], total = 0;
  say("   MiB through host%d's NICs:", CUT_HOST);
  for (int nic = 0; nic < NICS; nic++) {
    sent[nic] = steer("sent", nic, "") - before[nic];
    before[nic] += sent[nic];
    total += sent[nic];
    say(" %5.1f", (double)sent[nic] / MIB);
  }
  say("\n");
  int busy = 0;
  for (int nic = 0; nic < NICS; nic++) busy += sent[nic] > total / NICS / 2;
  return busy;
}

static void checked_all_reduce(communicator_t comm, size_t size) {
  static uint32_t salt;
  all_reduce(comm, size / sizeof(uint32_t), ++salt);
  say("   all-reduce of %7zu bytes: correct\n", size);
}

static void use_all_nics(communicator_t comm) {
  say("\n1. They sum, and check every word.\n");
  for (size_t size = 4; size <= LARGE; size *= 32) checked_all_reduce(comm, size);
  barrier();
  if (rank == 0) EXPECT(show_nics(), NICS);
}

// The NIC is slowed first, so that the all-reduce is surely still under way when the cut comes.
static void cut_a_nic(communicator_t comm) {
  say("\n2. NIC %d of host%d is cut in the middle of an all-reduce, and stays cut.\n", CUT_NIC, CUT_HOST);
  if (rank == 0) steer("throttle", CUT_NIC, "1");
  barrier();
  begin_all_reduce(comm, LARGE / sizeof(uint32_t), 0);
  if (rank == 0) {
    pause_for(0.05);
    steer("cut", CUT_NIC, "");
  }
  double cut = now();
  check_all_reduce(comm, LARGE / sizeof(uint32_t), 0);
  say("   all-reduce of %7d bytes: correct, %.2f s after the cut\n", LARGE, now() - cut);
  for (int i = 0; i < 2; i++) checked_all_reduce(comm, LARGE);
  barrier();
  if (rank == 0) EXPECT(show_nics(), NICS - 1);
}

static void kill_a_rank(communicator_t comm) {
  say("\n3. Rank %d is killed under traffic.\n", ranks - 1);
  lose_last_rank(comm, true);
  double start = now();
  EXPECT(keep_busy(comm, WITH_LAST_RANK, start + patience(40)), NCCL_REMOTE_ERROR);
  say("   After %.1f s NCCL returns ncclRemoteError, and ncclGetLastError says:\n   %s\n", now() - start,
      ncclGetLastError(comm));
  barrier();
  abort_communicator(comm);
}

static void go_on_and_end(void) {
  say("\n4. The other %d abort that communicator, and make another.\n", ranks);
  communicator_t comm = join();
  checked_all_reduce(comm, LARGE);
  say("   weft's ledger: %s.\n", census()->ledger);
  CALL(ncclCommDestroy(comm));
  expect_nothing_left();
  barrier();
  const weft_census *left = census();
  say("\n5. They destroy it.\n   weft's ledger: %s. Actors: %d. Goroutines: %d.\n", left->ledger, left->actors,
      left->goroutines);
}

JOB(demo, 3) {
  EXPECT(setenv("WEFT_RAILS", "efa_0-rdm,efa_1-rdm,efa_2-rdm,efa_3-rdm", true), 0);
  EXPECT(setenv("NCCL_DEBUG", "NONE", true), 0);
  say("%d ranks run NVIDIA's NCCL 2.%d over weft over libfabric's EFA provider.\n", ranks, nccl_release());
  say("Each has a GPU and %d NICs, which software plays.\n", NICS);
  communicator_t comm = join();
  use_all_nics(comm);
  cut_a_nic(comm);
  kill_a_rank(comm);
  go_on_and_end();
}
