// Healthy communicators move the right bytes.
#include "job.h"

// Sizes on and beside the powers of 4, up to what fits when it is taken so many times.
static void for_sizes(communicator_t comm, size_t times, void (*operation)(communicator_t, size_t, uint32_t)) {
  static uint32_t salt;
  size_t largest = amount(BUFFER_SIZE) / times;
  for (size_t power = 1; power < largest; power *= 4)
    for (size_t size = power > 1 ? power - 1 : 1; size <= power + 1; size++) operation(comm, size, ++salt);
  operation(comm, largest / 4 * 4, ++salt);
}

JOB(data, 3) {
  communicator_t comm = join();
  for_sizes(comm, sizeof(uint32_t), all_reduce);
  for_sizes(comm, ranks, all_to_all);
  CALL(ncclCommDestroy(comm));
  expect_weft_gone();
}

// With GPUDirect, the network moves these buffers in place. The stand-in GPU cannot sum them.
JOB(registered, 3) {
  communicator_t comm = join();
  void *input_handle, *output_handle;
  CALL(ncclCommRegister(comm, input, BUFFER_SIZE, &input_handle));
  CALL(ncclCommRegister(comm, output, BUFFER_SIZE, &output_handle));
  for_sizes(comm, ranks, all_to_all);
  CALL(ncclCommDeregister(comm, input_handle));
  CALL(ncclCommDeregister(comm, output_handle));
  all_to_all(comm, MIB, 0);

  // Programs also leave their registrations for NCCL to end.
  CALL(ncclCommRegister(comm, input, BUFFER_SIZE, &input_handle));
  CALL(ncclCommRegister(comm, output, BUFFER_SIZE, &output_handle));
  all_to_all(comm, MIB, 1);
  CALL(ncclCommDestroy(comm));
  expect_weft_gone();
}

// Parts of a communicator work beside it, and after it.
JOB(split, 4) {
  communicator_t all = join(), half, fewer = NULL;
  brief_traffic(all, 1);
  CALL(ncclCommSplit(all, rank % 2, -rank, &half, NULL));
  brief_traffic(half, 2);
  int last = ranks - 1;
  if (ncclCommShrink && rank != last) CALL(ncclCommShrink(all, &last, 1, &fewer, NULL, NCCL_SHRINK_DEFAULT));
  brief_traffic(all, 3);
  CALL(ncclCommDestroy(all));
  if (fewer) {
    brief_traffic(fewer, 4);
    CALL(ncclCommDestroy(fewer));
  }
  brief_traffic(half, 5);
  CALL(ncclCommDestroy(half));
  expect_weft_gone();
}

// Rank 0 sends and goes on to destroy its communicator, long before rank 1 asks for the message.
JOB(late_receiver, 2) {
  enum { SIZE = 1000 };
  communicator_t comm = join();
  all_to_all(comm, SIZE, 1);  // connects
  char message[SIZE], arrived[SIZE];
  for (int i = 0; i < SIZE; i++) message[i] = i * 7;
  if (rank == 0) {
    OK(cudaMemcpy(input, message, SIZE, CUDA_TO_DEVICE));
    CALL(ncclSend(input, SIZE, NCCL_UINT8, 1, comm, stream));
    finish(comm);
  } else {
    pause_for(1);
    CALL(ncclRecv(output, SIZE, NCCL_UINT8, 0, comm, stream));
    finish(comm);
    OK(cudaMemcpy(arrived, output, SIZE, CUDA_TO_HOST));
    CHECK(!memcmp(arrived, message, SIZE), "the message is wrong");
  }
  CALL(ncclCommDestroy(comm));
  expect_weft_gone();
}
