// What a lone message takes on the EFA stand-in, in operations and sweeps. The NIC
// stands still during each sweep, and does all that was posted before the next.
#include "../../efa/pace.h"
#include "../host.h"

enum { BATCHES = 31, BATCH = 10 };

// Sweeps over this rank's ends as NCCL's proxy thread does, and returns how many sweeps the message took.
static int pass_in_step(channel_t *ends, int count, size_t size, int number) {
  void *requests[2] = {NULL, NULL};
  bool done[2] = {false, count == 1};
  int sweeps = 0;
  long finished = false;
  if (ends[count - 1].sends) fill(ends[count - 1].buffer.bytes, size, number);
  UNTIL(finished) {
    for (int i = 0; i < count; i++) {
      if (!requests[i]) OK(try_post(&ends[i], 0, size, 0, &requests[i]));
      if (requests[i] && !done[i]) done[i] = is_done(requests[i], NULL);
    }
    sweeps++;
    finished = done[0] && done[1];
    if (rank == 1) {
      tell_number(0, finished);
      finished = hear_number(0);
      continue;
    }
    if (ranks == 2) finished &= hear_number(1);
    EFA_NIC(efa_nic_drain_and_hold)();
    if (ranks == 2) tell_number(1, finished);
  }
  expect_filled(ends->buffer.bytes, size, number);
  return sweeps;
}

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static double for_each_message(int batches[BATCHES], int place) {
  qsort(batches, BATCHES, sizeof *batches, ascending);
  return (double)batches[place] / BATCH;
}

// It runs with one rank, which holds both ends, or with two. Option: bytes=N.
SCENARIO(counts, 2) {
  size_t size = option("bytes", 64);
  int count = ranks == 1 ? 2 : 1, sweeps[BATCHES] = {0}, operations[BATCHES];
  channel_t ends[2];  // the receiver comes first
  plugin_open();
  if (ranks == 1) channel_to_self(&ends[1], &ends[0], size);
  else ends[0] = channel_between(size);

  pass_in_step(ends, count, size, 0);  // which leaves the NIC held
  for (int b = 0; b < BATCHES; b++) {
    uint64_t before = EFA_NIC(efa_nic_operations)();
    for (int m = 1; m <= BATCH; m++) sweeps[b] += pass_in_step(ends, count, size, b * BATCH + m);
    operations[b] = EFA_NIC(efa_nic_operations)() - before;
  }
  if (rank == 0) {
    // On a loaded machine a rank can be away for so long that timers send acknowledgements and
    // heartbeats. They only add, so operations are those of the quietest batch. The domain's
    // thread can both save a sweep and cost one, so sweeps are those of the median batch.
    printf("a message takes %.2f operations and %.2f sweeps\n", for_each_message(operations, 0),
           for_each_message(sweeps, BATCHES / 2));
    EFA_NIC(efa_nic_release)();
  }
  barrier();
  for (int i = 0; i < count; i++) channel_close(&ends[i]);
  plugin_close();
}
