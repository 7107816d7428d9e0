// Scenarios that use NCCL as an application would, while NCCL uses the plugin. Their ranks, options
// and checks are those of the C host. These options apply to all of them:
//   per_host=N  so many ranks share a host, each with a GPU of its own (1)
//   sys=DIR     what the rank sees as /sys
#pragma once

#include "../../host/host.h"
#include "nvidia.h"

// rank.c: the start and end of a rank

// Like SCENARIO. The rank has a GPU when the body starts, and at exit weft must hold nothing.
#define JOB(name, ranks)           \
  static void body_##name(void);   \
  SCENARIO(name, ranks) {          \
    start_rank();                  \
    body_##name();                 \
  }                                \
  static void body_##name(void)

void start_rank(void);
int nccl_release(void);  // 32 for 2.32
bool is_loaded(const char *library);
int open_descriptors(void);

// Call it when the last communicator has ended. It checks what this release lets weft know by then.
void expect_weft_gone(void);

// communicator.c

enum { TIMED_OUT = -1 };

#define CALL(call) expect_accepted(call, #call, __FILE__, __LINE__)
void expect_accepted(int result, const char *call, const char *file, int line);
const char *describe(int result);

void stop_blocking(void);  // makes NCCL's calls return early, as a watchdog needs; call it first
communicator_t begin_joining(void);
communicator_t join(void);
int state_of(communicator_t comm);
int await_calls(communicator_t comm, double deadline);  // returns the result, or TIMED_OUT
int await_gpu(communicator_t comm, double deadline);    // likewise
void finish(communicator_t comm);                       // fails the rank unless all that was posted succeeds
void abort_communicator(communicator_t comm);

// traffic.c: operations between two buffers on the GPU. The ranks pass the same salt, which varies the data.

enum { BUFFER_SIZE = 16 * MIB };

extern cuda_stream_t stream;
extern char *input, *output;

void allocate_buffers(void);
int post_all_reduce(communicator_t comm, size_t words);
int post_all_to_all(communicator_t comm, size_t size);  // so many bytes for each rank
void begin_all_reduce(communicator_t comm, size_t words, uint32_t salt);

// These wait, and check every byte.
void check_all_reduce(communicator_t comm, size_t words, uint32_t salt);  // the one that was begun
void all_reduce(communicator_t comm, size_t words, uint32_t salt);
void all_to_all(communicator_t comm, size_t size, uint32_t salt);
void brief_traffic(communicator_t comm, uint32_t salt);

// Repeats a large operation until one fails, or with TIMED_OUT leaves one under way at the deadline.
// Under WITH_LAST_RANK the others exchange with the last rank alone, so each of them waits for it when it
// is lost. Under the other loads one may be left waiting for a survivor whose NCCL has stopped at the error.
typedef enum { ALL_REDUCES, ALL_TO_ALLS, WITH_LAST_RANK } load_t;
int keep_busy(communicator_t comm, load_t load, double deadline);

// faults.c

// The last rank dies, or with frozen=1 stops, and the others are then the whole job. By hand, pass doomed=R.
// Its traffic is WITH_LAST_RANK.
void lose_last_rank(communicator_t comm, bool amid_traffic);
