// Jobs that end early: because weft will not start, or because every rank gives up.
#include "job.h"

// Most releases connect at the first operation, and some while they join.
JOB(refused, 2) {
  unique_id_t id;
  if (rank == 0) CALL(ncclGetUniqueId(&id)), tell(1, &id, sizeof id);
  else hear(0, &id, sizeof id);
  communicator_t comm;
  int result = ncclCommInitRank(&comm, ranks, id, rank);
  if (!result) result = post_all_reduce(comm, 100);
  CHECK(result, "NCCL went on without weft");
}

// Each rank waits for what the other never sends, so both have requests pending when they abort.
JOB(abort_together, 2) {
  communicator_t comm = join();
  brief_traffic(comm, 0);
  CALL(ncclRecv(output, MIB, NCCL_UINT8, !rank, comm, stream));
  EXPECT(await_gpu(comm, now() + 0.2), TIMED_OUT);
  barrier();
  abort_communicator(comm);
}
