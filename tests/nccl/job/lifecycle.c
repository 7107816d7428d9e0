// However communicators come and go, weft keeps nothing for them.
#include "job.h"

// Creates a communicator and stops. NCCL_DEBUG=INFO with NCCL_DEBUG_SUBSYS=GRAPH shows NCCL's plan.
JOB(plan, 2) {
  communicator_t comm = join();
  barrier();
  CALL(ncclCommDestroy(comm));
}

// Between two rounds, most releases unload the plugin.
JOB(cycles, 2) {
  enum { SPARE_DESCRIPTORS = 2 };  // NCCL's monitoring thread opens and closes sockets in its own time
  int descriptors = 0;
  for (int round = 0; round < option("rounds", 4); round++) {
    communicator_t comm = join();
    brief_traffic(comm, round);
    CALL(ncclCommDestroy(comm));
    expect_weft_gone();
    CHECK(nccl_release() > 25 || !is_loaded(plugin_path), "NCCL has not unloaded the plugin");
    if (round == 0) descriptors = open_descriptors();
    UNTIL(open_descriptors() <= descriptors + SPARE_DESCRIPTORS) pause_for(0.01);
  }
}

// NCCL connects at the first operation. Until then weft has nothing open, and it ends as cleanly.
JOB(unconnected, 2) {
  for (int round = 0; round < 2; round++) {
    communicator_t comm = join();
    expect_nothing_open();
    barrier();
    CALL(round ? ncclCommAbort(comm) : ncclCommDestroy(comm));
    expect_weft_gone();
  }
  communicator_t comm = join();
  brief_traffic(comm, 0);
  CALL(ncclCommDestroy(comm));
  expect_weft_gone();
}

// NCCL closes each listener after one accept, or after none where sends and receives share a
// connection. The bystander keeps the domain alive, so that only those closes can end them.
JOB(listeners, 3) {
  communicator_t bystander = join();
  brief_traffic(bystander, 0);
  int actors = census()->actors;
  communicator_t comm = join();
  brief_traffic(comm, 1);
  CHECK(census()->actors > actors, "a second communicator has no actors");
  CALL(ncclCommDestroy(comm));
  UNTIL(census()->actors <= actors) pause_for(0.005);
  brief_traffic(bystander, 2);
  CALL(ncclCommDestroy(bystander));
  expect_weft_gone();
}

// As many programs do, it exits with a live communicator: idle, or with busy=1 amid an operation.
JOB(leave, 3) {
  communicator_t comm = join();
  brief_traffic(comm, 0);
  barrier();
  if (option("busy", 0)) keep_busy(comm, ALL_TO_ALLS, now() + 0.05 * (1 + rank));
  CHECK(census()->endpoints > 0, "a live communicator has no endpoint");
}
