// The control calls of the one-sided tables: each clears its outputs and passes to the core.
#include <stdlib.h>
#include <strings.h>

#include "shim.h"

// NCCL asks at the start of every job, and few need these tables. So a refusal is no warning.
static nccl_result_t decline(nccl_debug_logger_t log, const char *why) {
  if (log) log(NCCL_LOG_INFO, NCCL_INIT | NCCL_NET, "weft", 0, "NET/weft: one-sided transfers are off: %s", why);
  return NCCL_INVALID_USAGE;
}

nccl_result_t rma_init(void **context, uint64_t comm_id, nccl_debug_logger_t logger) {
  *context = NULL;
  use_logger(logger);
  if (core && core->forked) return enter();
  const char *network = getenv("NCCL_NET");
  if (network && *network && strcasecmp(network, plugin_name)) return decline(logger, "NCCL_NET names another network");
  if (has_refused()) return decline(logger, "weft did not start");
  return start_one_sided(logger, context);
}

nccl_result_t rma_devices(int *count) {
  *count = 0;
  ENTER();
  return core->count_physical_devices(count);
}

// NCCL may pass the network's context here in place of this table's, so the mesh takes its owner
// from the listener.
nccl_result_t rma_connect(void *context, void **handles, int ranks, int rank, void *listener, void **mesh) {
  *mesh = NULL;
  ENTER();
  if (!handles) return refuse(NCCL_INVALID_ARGUMENT, "connect: the handles are NULL");
  return core->connect_mesh((uintptr_t)listener, handles, ranks, rank, (weft_mesh **)mesh);
}

nccl_result_t rma_create_context(void *mesh, void **context) {
  *context = mesh;
  return mesh ? NCCL_SUCCESS : refuse(NCCL_INVALID_ARGUMENT, "createContext: the collComm is NULL");
}

// A context is only its mesh under another name, so there is nothing to destroy. Requests that are
// still pending end at deregMrSym or closeColl.
nccl_result_t rma_destroy_context(void *context) { return NCCL_SUCCESS; }

nccl_result_t rma_register(void *mesh, void *data, size_t size, int type, uint64_t offset, int fd, uint64_t flags,
                           void **window) {
  *window = NULL;
  ENTER();
  weft_memory memory = {
      .start = (uintptr_t)data, .size = size, .type = type, .dma_buf = fd >= 0, .fd = fd, .offset = offset};
  return core->register_window(mesh, &memory, flags & NCCL_NET_MR_FLAG_FORCE_SO, (weft_window **)window);
}

// As in control.c, only a forked child gets an error from a teardown call.

nccl_result_t rma_deregister(void *mesh, void *window) {
  if (!window) return NCCL_SUCCESS;
  ENTER();
  core->deregister_window(mesh, window);
  return NCCL_SUCCESS;
}

nccl_result_t rma_close(void *mesh) {
  if (!mesh) return NCCL_SUCCESS;
  ENTER();
  core->close_mesh(mesh);
  return NCCL_SUCCESS;
}

// NCCL 2.30.4 passes a context of its own by mistake, so the pointer is looked up in the core's
// table and never followed.
nccl_result_t rma_query_error(void *mesh, bool *failed) {
  *failed = false;
  ENTER();
  *failed = core->check_mesh(mesh);
  return NCCL_SUCCESS;
}
