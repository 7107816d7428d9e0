// The calls of NCCL and CUDA that the job makes, so that it builds without NVIDIA's headers.
#pragma once

#include <stddef.h>

typedef struct communicator *communicator_t;
typedef struct cuda_stream *cuda_stream_t;

typedef struct {
  char bytes[128];
} unique_id_t;

enum { NCCL_IN_PROGRESS = 7 };
enum { NCCL_UINT8 = 1, NCCL_UINT32 = 3 };
enum { NCCL_SUM = 0 };
enum { NCCL_SHRINK_DEFAULT = 0, NCCL_SHRINK_ABORT = 1 };

int ncclGetVersion(int *version);
const char *ncclGetErrorString(int result);
const char *ncclGetLastError(communicator_t comm);

int ncclGetUniqueId(unique_id_t *id);
int ncclCommInitRank(communicator_t *comm, int ranks, unique_id_t id, int rank);
int ncclCommSplit(communicator_t comm, int colour, int key, communicator_t *part, void *config);
int ncclCommDestroy(communicator_t comm);
int ncclCommAbort(communicator_t comm);
int ncclCommGetAsyncError(communicator_t comm, int *result);
int ncclCommCount(communicator_t comm, int *ranks);
int ncclCommUserRank(communicator_t comm, int *rank);
int ncclCommRegister(communicator_t comm, void *buffer, size_t size, void **handle);
int ncclCommDeregister(communicator_t comm, void *handle);

// NULL before NCCL 2.27.
__attribute__((weak)) int ncclCommShrink(communicator_t comm, int *excluded, int count, communicator_t *rest,
                                         void *config, int flags);

// NULL before NCCL 2.29.
typedef struct window *window_t;
typedef struct {
  int count, peer, signal, context;
} signal_wait_t;
enum { NCCL_WINDOW_SYMMETRIC = 1 };
#define SINCE_29 __attribute__((weak))
SINCE_29 int ncclCommWindowRegister(communicator_t comm, void *buffer, size_t size, window_t *window, int flags);
SINCE_29 int ncclCommWindowDeregister(communicator_t comm, window_t window);
SINCE_29 int ncclPutSignal(const void *data, size_t count, int type, int peer, window_t window, size_t offset, int signal,
                           int context, unsigned flags, communicator_t comm, cuda_stream_t stream);
SINCE_29 int ncclSignal(int peer, int signal, int context, unsigned flags, communicator_t comm, cuda_stream_t stream);
SINCE_29 int ncclWaitSignal(int count, signal_wait_t *waits, communicator_t comm, cuda_stream_t stream);

int ncclMemAlloc(void **start, size_t size);
int ncclMemFree(void *start);

int ncclGroupStart(void);
int ncclGroupEnd(void);
int ncclSend(const void *data, size_t count, int type, int peer, communicator_t comm, cuda_stream_t stream);
int ncclRecv(void *data, size_t count, int type, int peer, communicator_t comm, cuda_stream_t stream);
int ncclAllReduce(const void *input, void *output, size_t count, int type, int operation, communicator_t comm,
                  cuda_stream_t stream);

enum { CUDA_NOT_READY = 600 };
enum { CUDA_TO_DEVICE = 1, CUDA_TO_HOST = 2 };

int cudaSetDevice(int gpu);
int cudaMalloc(void **start, size_t size);
int cudaMemcpy(void *to, const void *from, size_t size, int direction);
int cudaMemset(void *to, int byte, size_t size);
int cudaStreamCreateWithFlags(cuda_stream_t *stream, unsigned flags);
int cudaStreamQuery(cuda_stream_t stream);
