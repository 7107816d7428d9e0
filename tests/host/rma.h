// The plugin's tables for one-sided transfers. The option table=NAME chooses one:
// rma14 (the default), rma13, gin13 or gin11.
#pragma once

#include "../../cabi/shim/nccl_rma.h"
#include "host.h"

// rma.c: the table, with the differences between versions hidden

typedef struct {
  void *comm, *context;
} mesh_t;

// Where a put or a get reads or writes, or where a signal adds.
typedef struct {
  void *window;
  uint64_t offset;
} place_t;

void rma_load(void);  // after plugin_load
bool rma_has_gets(void);
int rma_init(void);
int rma_finalize(void);
int rma_devices(int *count);
int rma_properties(int device, nccl_net_properties_v12_t *properties);
int rma_listen(handle_t *handle, void **listener);
int rma_connect(handle_t *handles, int count, int own, void *listener, void **comm);
int rma_close_listen(void *listener);
int rma_create_context(mesh_t *mesh, int contexts);
int rma_destroy_context(const mesh_t *mesh);
int rma_close_coll(const mesh_t *mesh);
int rma_register(const mesh_t *mesh, void *data, size_t size, int type, uint64_t flags, void **window);
int rma_register_dma_buf(const mesh_t *mesh, void *data, size_t size, uint64_t offset, int fd, uint64_t flags,
                         void **window);
int rma_deregister(const mesh_t *mesh, void *window);
int rma_iput(const mesh_t *mesh, int context, int peer, place_t from, place_t to, size_t size, void **request);
int rma_iput_signal(const mesh_t *mesh, int context, int peer, place_t from, place_t to, size_t size, place_t word,
                    uint32_t op, uint64_t value, void **request);
int rma_iget(const mesh_t *mesh, int context, int peer, place_t from, place_t to, size_t size, void **request);
int rma_iflush(const mesh_t *mesh, int context, int peer, void *window, void **request);
int rma_test(const mesh_t *mesh, void *request, int *done);
int rma_progress(const mesh_t *mesh);
bool rma_has_failed(const mesh_t *mesh);

// mesh.c: ranks that are all connected, and their windows. All ranks make these calls together.

typedef struct {
  void *handle;
  buffer_t buffer;
} window_t;

void rma_open(void);   // the plugin, and then this table
void rma_close(void);  // in NCCL's order, and expects nothing to be left
mesh_t mesh_over(handle_t *handles, int count, int own, void *listener, int contexts);
mesh_t mesh_open(int contexts);  // of all the ranks
void mesh_close(mesh_t *mesh);
window_t window_new(const mesh_t *mesh, size_t size);    // full of POISON
window_t signals_new(const mesh_t *mesh, size_t words);  // zeroed
void window_close(const mesh_t *mesh, window_t *window);

// These need no other rank.

static inline place_t at(const window_t *window, size_t offset) { return (place_t){window->handle, offset}; }
static inline place_t word_at(const window_t *signals, int word) { return at(signals, word * sizeof(uint64_t)); }
uint64_t signal_value(const window_t *signals, int word);
int rma_await(const mesh_t *mesh, void *request);  // calls only test, and returns the result code
