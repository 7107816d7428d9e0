// What the shim and the Go core share. Both come from one build, so none of it
// is a stable interface, except for the first member of struct weft_core.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../progress/mailbox.h"
#include "nccl_codes.h"

#define WEFT_CORE_FILE "libweft-core.so"

enum {
  WEFT_MEMBERS_MAX = 8,
  WEFT_CLOSES = 256,
  // The most requests pending on one comm: twice the sends that NCCL may post.
  WEFT_PENDING_MAX = 2 * NCCL_NET_MAX_REQUESTS * WEFT_GROUP_MAX,
};

typedef struct weft_slot {
  weft_request request;  // its owner is the comm or the mesh
  struct weft_slot *next_spare, *next_made;
  uint32_t rank;  // in a mesh, of the peer
} weft_slot;

// The requests of a comm or a mesh. The shim makes one when none is spare; the core frees them all at close.
typedef struct {
  uint32_t count;
  weft_slot *spare, *made;
} weft_slots;

// One end of a connection. Its data calls come from one thread at a time.
typedef struct {
  // Set by the core.
  weft_mailbox *mailbox;
  void *engine;  // a pinned *progress.Engine
  uint32_t connection;
  bool sends;

  // Kept by the shim.
  nccl_result_t failure;  // the comm's first failure, which every later post repeats
  weft_slots slots;
} weft_comm;

// One rank of a mesh, as another sees it.
typedef struct {
  uint32_t out, in;       // the connections to it and from it
  nccl_result_t failure;  // of either, once a request has met it; every later post repeats it
} weft_peer;

// Memory that every rank of a mesh has registered together. It is NCCL's mhandle. NCCL's
// threads may still post with one that it has deregistered, so the struct lasts as long as its mesh.
typedef struct {
  void *mesh;  // NULL once it is deregistered
  uintptr_t start;
  uint64_t size;
  uint32_t region;
  bool on_gpu;
  uint64_t *ids;  // by rank: that rank's name for its part
} weft_window;

// Ranks that are all connected to each other, for one-sided transfers. It is NCCL's collComm. It
// also serves as each context of that collComm, since transfers that are ordered on a connection
// are ordered within every context too.
typedef struct {
  // Set by the core.
  weft_mailbox *mailbox;
  void *engine;  // a pinned *progress.Engine
  uint32_t ranks;
  weft_peer *peers;

  // Kept by the shim.
  pthread_mutex_t lock;  // of the slots, since each context may have a thread of its own
  weft_slots slots;
  weft_window *last_filled;  // the GPU memory that the latest get went to
  weft_request idle;         // never posted: it borrows turns for a caller that has no request
  uint32_t idle_calls;
  nccl_result_t failure;  // set once a peer or a signal has been lost
} weft_mesh;

// A memory handle is a number: the engine's name for the region in the low half, then
// a bit for GPU memory, then a serial number, which makes it unique.
enum { WEFT_REGION_GPU_BIT = 32, WEFT_REGION_SERIAL_SHIFT = 33 };
static inline uint32_t weft_region_id(const void *handle) { return (uint32_t)(uintptr_t)handle; }
static inline bool weft_region_is_gpu(const void *handle) { return (uintptr_t)handle >> WEFT_REGION_GPU_BIT & 1; }

typedef struct {
  uintptr_t start, size;
  int type;       // NCCL_PTR_HOST or NCCL_PTR_CUDA
  bool dma_buf;   // fd and offset are set
  int fd;
  uint64_t offset;
} weft_memory;

// The strings last as long as the process.
typedef struct {
  char *name, *pci_path;
  int pointer_types, megabits, max_comms;
  float latency_us;
  uint64_t guid;
  size_t max_message;
  int member_count, members[WEFT_MEMBERS_MAX];
} weft_device;

// Why init failed, short enough to quote in one of NCCL's lines. The caller zeroes it.
typedef struct {
  char text[800];
} weft_cause;

// What is alive in the core, for tests and the demo.
typedef struct {
  int objects, endpoints, domains, regions;  // open in libfabric
  int bad_closes;                            // refused or out of order, ever
  int goroutines, actors;
  uint64_t heap_bytes, allocations;
  uint64_t closes;                       // ever
  char ledger[512], stacks[16384];       // what is open, and what the goroutines are doing
  char latest_closes[WEFT_CLOSES][32];   // "KIND NIC", newest first
} weft_census;

// The core's one exported symbol. Contexts, listeners and regions are numbers;
// context 0 serves the ABI versions that have none.
struct weft_core {
  bool (*is_build)(char *id);
  bool forked;  // this is a forked child, where Go has no threads

  void (*attach)(void);
  void (*detach)(bool exiting);
  nccl_result_t (*init)(nccl_debug_logger_t logger, uintptr_t *context, weft_cause *cause);  // context may be NULL
  void (*finalize)(uintptr_t context);

  nccl_result_t (*count_devices)(int *count);
  nccl_result_t (*describe)(int device, weft_device *description);
  nccl_result_t (*fuse)(int *members, int count, bool outlives_unload, int *device);

  nccl_result_t (*listen)(uintptr_t context, int device, void *handle, uintptr_t *listener);
  nccl_result_t (*connect)(uintptr_t context, int device, void *handle, weft_comm **comm);
  nccl_result_t (*accept)(uintptr_t listener, weft_comm **comm);
  void (*close_listener)(uintptr_t listener);
  void (*close_comm)(weft_comm *comm);

  nccl_result_t (*register_memory)(weft_comm *comm, weft_memory *memory, uintptr_t *region);
  void (*deregister)(uintptr_t region);

  void (*turn)(void *engine);
  nccl_result_t (*explain)(weft_comm *comm, uint32_t failed_state);

  nccl_result_t (*init_one_sided)(nccl_debug_logger_t logger, uintptr_t *context);
  nccl_result_t (*count_physical_devices)(int *count);
  nccl_result_t (*connect_mesh)(uintptr_t listener, void **handles, int ranks, int rank, weft_mesh **mesh);
  void (*close_mesh)(weft_mesh *mesh);
  nccl_result_t (*register_window)(weft_mesh *mesh, weft_memory *memory, bool takes_signals, weft_window **window);
  void (*deregister_window)(weft_mesh *mesh, weft_window *window);
  nccl_result_t (*explain_transfer)(weft_mesh *mesh, uint32_t rank, uint32_t failed_state);
  nccl_result_t (*check_mesh)(void *mesh);  // returns success if the pointer is not a mesh

  void (*take_census)(weft_census *census);
};
