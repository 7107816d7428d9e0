// The shim is the library that NCCL loads. NCCL unloads its plugins and Go cannot be unloaded, so
// this part is C. It owns the loading of the core and each comm's requests, and passes everything
// else to the core through core.h.
//
// tables.c and rma_tables.c adapt each ABI version to the functions declared here. Read data.c
// first, for a message, and then control.c, where net_deregister and net_close are NCCL's abort.
#pragma once

#include "../core.h"
#include "nccl_rma.h"

#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define EXPORTED __attribute__((visibility("default")))

// load.c

// NULL until the first call that needs it. A function that is given a comm need not check, since
// only the core makes comms.
extern struct weft_core *core;

// Makes the core ready for a call, or says why it cannot be.
nccl_result_t enter(void);
#define ENTER()                     \
  do {                              \
    nccl_result_t result = enter(); \
    if (result) return result;      \
  } while (0)
// Starts the core. If weft is installed and will not run, it fills in the cause, and refusal.c
// makes that stop the job. A broken installation leaves the cause empty.
nccl_result_t start(nccl_debug_logger_t logger, void **context, weft_cause *cause);
nccl_result_t start_one_sided(nccl_debug_logger_t logger, void **context);
void use_logger(nccl_debug_logger_t logger);
// Warns through NCCL's logger and returns the result.
nccl_result_t refuse(nccl_result_t result, const char *format, ...) __attribute__((cold, format(printf, 2, 3)));

// room.c

// Tells whether the process has room for the Go runtime and, if not, says what it lacks.
bool has_room_for_go(weft_cause *lack);

// refusal.c

nccl_result_t net_init(nccl_debug_logger_t logger, void **context);
// While this is true, the functions below stand in for the core.
bool is_refusing(void);
bool has_refused(void);  // the latest start failed, whatever init then returned
bool finalize_refusal(void *context);  // false for a context of the core's
int count_placeholders(void);
int copy_placeholder(void);  // returns the copy's index
weft_device placeholder(void);
nccl_result_t repeat_refusal(const char *call);

// tables.c

extern char plugin_name[];
nccl_result_t properties_v11(int device, nccl_net_properties_v11_t *out);
nccl_result_t properties_v12(int device, nccl_net_properties_v12_t *out);

// control.c

nccl_result_t net_finalize(void *context);
nccl_result_t net_devices(int *count);
nccl_result_t net_describe(int device, weft_device *description);
nccl_result_t net_fuse(int *device, int *members, int count, int room, bool outlives_unload);
nccl_result_t net_listen(void *context, int device, void *handle, void **listener);
nccl_result_t net_connect(void *context, int device, void *handle, void **comm);
nccl_result_t net_accept(void *listener, void **comm);
nccl_result_t net_register(void *comm, void *data, size_t size, int type, void **region);
nccl_result_t net_register_dma_buf(void *comm, void *data, size_t size, int type, uint64_t offset, int fd,
                                   void **region);
nccl_result_t net_deregister(void *comm, void *region);
nccl_result_t net_close(void *comm);
nccl_result_t net_close_listener(void *listener);

// data.c

nccl_result_t net_isend(void *comm, void *data, size_t size, int tag, void *region, void **request);
nccl_result_t net_irecv(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions, void **request);
nccl_result_t net_iflush(void *comm, int count, void **data, int *sizes, void **regions, void **request);
nccl_result_t net_test(void *request, int *done, int *sizes);

// rma_control.c

nccl_result_t rma_init(void **context, uint64_t comm_id, nccl_debug_logger_t logger);
nccl_result_t rma_devices(int *count);
nccl_result_t rma_connect(void *context, void **handles, int ranks, int rank, void *listener, void **mesh);
nccl_result_t rma_create_context(void *mesh, void **context);
nccl_result_t rma_destroy_context(void *context);
nccl_result_t rma_register(void *mesh, void *data, size_t size, int type, uint64_t offset, int fd, uint64_t flags,
                           void **window);  // fd may be -1
nccl_result_t rma_deregister(void *mesh, void *window);
nccl_result_t rma_close(void *mesh);
nccl_result_t rma_query_error(void *mesh, bool *failed);

// rma_data.c

nccl_result_t rma_iput(void *mesh, int context, uint64_t from, void *source, size_t size, uint64_t to, void *target,
                       uint32_t rank, void **request);
nccl_result_t rma_iput_signal(void *mesh, int context, uint64_t from, void *source, size_t size, uint64_t to,
                              void *target, uint32_t rank, uint64_t word, void *signals, uint64_t value, uint32_t op,
                              void **request);
nccl_result_t rma_iget(void *mesh, int context, uint64_t from, void *source, size_t size, uint64_t to, void *target,
                       uint32_t rank, void **request);
nccl_result_t rma_iflush(void *mesh, int context, void *window, uint32_t rank, void **request);
nccl_result_t rma_test(void *mesh, void *request, int *done);
nccl_result_t rma_progress(void *mesh);
