// What a lone put takes on the EFA stand-in, in operations of both ranks' NICs. As in
// counts.c, the NIC stands still during each sweep, and does all that was posted before the next.
#include <sys/param.h>

#include "../../efa/pace.h"
#include "../rma.h"

enum { BATCHES = 7, BATCH = 128 };

typedef struct {
  mesh_t mesh;
  window_t data, signals;
  size_t size;
  bool signals_too;
} job_t;

// Rank 0 puts, and both sweep until the put is done and its signal has shown.
static void put_in_step(job_t *job, uint64_t number) {
  place_t data = at(&job->data, 0);
  void *request;
  int done = rank == 1;
  if (rank == 0) {
    fill(job->data.buffer.bytes, job->size, number);
    OK(job->signals_too ? rma_iput_signal(&job->mesh, 0, 1, data, data, job->size, word_at(&job->signals, 0),
                                          NCCL_NET_SIGNAL_OP_INC, 0, &request)
                        : rma_iput(&job->mesh, 0, 1, data, data, job->size, &request));
  }
  long finished = false;
  UNTIL(finished) {
    OK(rma_progress(&job->mesh));
    if (rank == 1) {
      tell_number(0, !job->signals_too || signal_value(&job->signals, 0) == number);
      finished = hear_number(0);
      continue;
    }
    if (!done) OK(rma_test(&job->mesh, request, &done));
    finished = hear_number(1) && done;
    EFA_NIC(efa_nic_drain_and_hold)();
    tell_number(1, finished);
  }
  if (rank == 1) expect_filled(job->data.buffer.bytes, job->size, number);
  barrier();
}

// Options: bytes=N, signal=1.
SCENARIO(put_counts, 2) {
  rma_open();
  job_t job = {.mesh = mesh_open(1), .size = option("bytes", 64), .signals_too = option("signal", 0)};
  job.data = window_new(&job.mesh, job.size + 1);
  job.signals = signals_new(&job.mesh, 1);

  // Timers send acknowledgements and heartbeats, which only add, so the quietest batch counts.
  uint64_t number = 1, fewest = UINT64_MAX;
  put_in_step(&job, number);  // which leaves the NIC held
  for (int b = 0; b < BATCHES; b++) {
    uint64_t before = EFA_NIC(efa_nic_operations)();
    for (int i = 0; i < BATCH; i++) put_in_step(&job, ++number);
    uint64_t operations = EFA_NIC(efa_nic_operations)() - before;
    fewest = MIN(fewest, operations);
  }
  if (rank == 0) {
    printf("a put takes %.3f operations\n", (double)fewest / BATCH);
    EFA_NIC(efa_nic_release)();
  }
  barrier();
  mesh_close(&job.mesh);
  rma_close();
}
