// A host that loads the plugin and calls it as NCCL does, in one process for each rank.
// A scenario is a function that every rank runs; the first failed check ends the rank.
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "../../cabi/core.h"
#include "../../cabi/shim/nccl.h"
#include "../strict/strict.h"

enum { KIB = 1 << 10, MIB = 1 << 20, RANKS_MAX = 8, GROUP = 8, DEPTH = NCCL_NET_MAX_REQUESTS };

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

// main.c: scenarios, options and checks

void add_scenario(const char *name, int ranks, void (*run)(void));
#define SCENARIO(name, ranks)                                                                      \
  static void run_##name(void);                                                                    \
  __attribute__((constructor)) static void add_##name(void) { add_scenario(#name, ranks, run_##name); } \
  static void run_##name(void)

// Options are NAME=VALUE arguments. These apply to every scenario:
//   abi=N       the ABI version (12)
//   ranks=N     for a scenario that works with any number of them
//   doomed=R    when the host starts the ranks itself, rank R may die of SIGKILL
//   seed=N      for the random choices, which all ranks make alike (1)
//   shrink=N    divides the amount of work
//   slow=N      multiplies time limits, for emulators
//   fuse=N      works on the first N devices, fused
//   gpu=1       puts buffers in GPU memory; with dmabuf=1, registers them as DMA-BUFs
//   one_core=1  binds every rank to the same core
long option(const char *name, long fallback);
const char *text_option(const char *name, const char *fallback);
long amount(long full);
double patience(double seconds);

_Noreturn void fail_at(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition, ...) ((condition) ? (void)0 : FAIL(__VA_ARGS__))
#define EXPECT(call, wanted)                                                                \
  do {                                                                                      \
    int result_ = (call), wanted_ = (wanted);                                               \
    CHECK(result_ == wanted_, "%s gave %d, not %d (%s)", #call, result_, wanted_, #wanted); \
  } while (0)
#define OK(call) EXPECT(call, NCCL_SUCCESS)

double now(void);
void expect_within(double start, double seconds, const char *what);
void pause_for(double seconds);
uint64_t random_below(uint64_t limit);  // a sequence for each thread
void shuffle(int *order, int count);    // fills order with a permutation

// Repeats its body, offering the core to others, and fails the rank if that takes too long.
#define UNTIL(condition) \
  for (double deadline_ = now() + patience(20); !(condition); keep_waiting(deadline_, __FILE__, __LINE__, #condition))
void keep_waiting(double deadline, const char *file, int line, const char *condition);

// ranks.c: talking out of band, as NCCL's bootstrap does

typedef struct {
  pid_t id;
  void *spin_locks;  // where that variable is in its memory
} process_t;

extern int rank, ranks;
extern process_t processes[RANKS_MAX];
extern _Atomic int spin_locks;  // see spinlocks.c
void launch_ranks(int count);  // returns in each rank
void meet_ranks(void);
void tell(int peer, const void *data, size_t size);
void hear(int peer, void *data, size_t size);
bool has_spoken(int peer);
void tell_number(int peer, long number);
long hear_number(int peer);
void barrier(void);
// Waits while the Go test that started this rank does what it does at this point.
void checkpoint(const char *name);

// freeze.c: stopping a rank; with shared_locks=1, at a moment when it holds no spin lock

void freeze(int peer);
void thaw(int peer);

// plugin.c: the plugin, with the differences between ABI versions hidden

typedef struct {
  char bytes[NCCL_NET_HANDLE_MAXSIZE];
} handle_t;

extern const char *plugin_path;
extern int abi;
extern __thread void *context;  // what this thread passes to listen and connect
extern int device;

#define RUBBISH ((void *)0x5BAD5BAD)  // what an output holds before the call

void plugin_load(void);
void *plugin_symbol(const char *name);
void plugin_unload(void);
void plugin_open(void);   // loads, initialises and chooses the device
void plugin_close(void);  // finalizes and unloads, and expects nothing to be left after either
void choose_device(void);

const char *net_name(void);
int net_init(void);
int net_finalize(void);
int net_devices(int *count);
int net_properties(int device, nccl_net_properties_v12_t *properties);
int net_fuse(int count, const int *members, int *fused);
int net_listen(handle_t *handle, void **listener);
int net_connect(handle_t *handle, void **comm);
int net_accept(void *listener, void **comm);
int net_register(void *comm, void *data, size_t size, int type, void **region);
int net_register_dma_buf(void *comm, void *data, size_t size, uint64_t offset, int fd, void **region);
int net_deregister(void *comm, void *region);
int net_isend(void *comm, void *data, size_t size, int tag, void *region, void **request);
int net_irecv(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions, void **request);
int net_iflush(void *comm, int count, void **data, int *sizes, void **regions, void **request);
int net_test(void *request, int *done, int *sizes);
int net_close_send(void *comm);
int net_close_recv(void *comm);
int net_close_listen(void *listener);

// evidence.c: what the plugin logged, and what it holds

void host_logger(nccl_debug_log_level level, unsigned long subsystems, const char *file, int line, const char *format,
                 ...);
void expect_warning(const char *part);  // exactly one since the last call, and it holds part
void expect_no_warning(void);
void allow_warnings(void);  // from now on
bool was_logged(const char *part);
const weft_census *census(void);  // valid until the next call
size_t memory_in_use(void);       // on the heaps of C and Go
int latest_close(const weft_census *census, const char *kind);  // how many closes ago
void expect_nothing_open(void);   // in libfabric
void expect_nothing_left(void);   // nor any actor or goroutine

// strict.c: the strict fabric, where the test has put it under the plugin

void *strict_control(const char *name);
#define STRICT(function) ((__typeof__(function) *)strict_control(#function))

// buffer.c: memory and its contents

typedef struct {
  char *address;  // for the plugin
  char *bytes;    // for this host: the same, unless the buffer is on a GPU
  size_t size;
} buffer_t;

// No message holds either. POISON marks what nobody may write, SECRET what nobody may read.
enum { POISON = 0xEE, SECRET = 0xDD };

buffer_t buffer_new(size_t size);  // full of POISON
void buffer_free(buffer_t *buffer);
void buffer_map_anew(buffer_t *buffer);  // puts other pages at the same host address
int buffer_register(void *comm, const buffer_t *buffer, void **region);
void fill(char *bytes, size_t size, uint64_t seed);
void expect_filled(const char *bytes, size_t size, uint64_t seed);
void expect_poison(const char *bytes, size_t size);

// channel.c: one end of a connection, with a registered buffer

typedef struct {
  void *comm, *region;
  bool sends;
  buffer_t buffer;
} channel_t;

int connect_result(handle_t *handle, void **comm);  // polls until there is a comm or an error
void *connect_to(handle_t *handle);
void *accept_from(void *listener);
channel_t channel_over(void *comm, bool sends, size_t size);
channel_t channel_to(int peer, size_t size);
channel_t channel_from(int peer, size_t size);
channel_t channel_between(size_t size);  // from rank 0 to rank 1
void channel_to_self(channel_t *out, channel_t *in, size_t size);
void channel_ring(channel_t *to_next, channel_t *from_previous, size_t size);
void channel_release(channel_t *channel);  // deregisters, which is the fence
void channel_close(channel_t *channel);    // in NCCL's order: deregister, free, close

// Posts a send or a receive of part of the buffer, whichever the channel is for.
int try_post(channel_t *channel, size_t offset, size_t size, int tag, void **request);
void *post(channel_t *channel, size_t offset, size_t size);
bool is_done(void *request, int *sizes);
int await(void *request);  // returns the size
void await_group(void *request, int *sizes);
int await_result(void *request);               // returns the result code
void pass(channel_t *channel, size_t size);    // one checked message; both ends call it
void pass_to_self(channel_t *out, channel_t *in, size_t size);
void exchange_with_self(void);  // a connection's whole life
void await_first_bytes(channel_t *in, void **request);  // clears a request that finished meanwhile

// stream.c: checked messages of many sizes, several in flight, as NCCL's proxy thread moves them

enum { STREAM_DEPTH = 8 };

typedef struct {
  channel_t *channel;
  long total, posted, finished;
  uint64_t seed;  // the same at both ends
  void *requests[STREAM_DEPTH];
} stream_t;

stream_t stream_of(channel_t *channel, long messages, uint64_t seed);
int stream_step(stream_t *stream);  // returns the result code
bool stream_done(const stream_t *stream);
void run_streams(stream_t *streams, int count);
void run_stream(channel_t *channel, long messages, uint64_t seed);
