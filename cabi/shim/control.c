// The control calls: each clears its outputs and passes to the core.
#include "shim.h"

nccl_result_t net_devices(int *count) {
  *count = 0;
  if (is_refusing()) return *count = count_placeholders(), NCCL_SUCCESS;
  ENTER();
  return core->count_devices(count);
}

nccl_result_t net_describe(int device, weft_device *description) {
  if (is_refusing()) return *description = placeholder(), NCCL_SUCCESS;
  ENTER();
  return core->describe(device, description);
}

nccl_result_t net_fuse(int *device, int *members, int count, int room, bool outlives_unload) {
  if (is_refusing()) return *device = copy_placeholder(), NCCL_SUCCESS;
  ENTER();
  if (count < 1 || count > room)
    return refuse(NCCL_INVALID_ARGUMENT, "cannot fuse %d devices: a group has 1 to %d", count, room);
  return core->fuse(members, count, outlives_unload, device);
}

nccl_result_t net_listen(void *context, int device, void *handle, void **listener) {
  *listener = NULL;
  if (is_refusing()) return repeat_refusal("listen");
  ENTER();
  if (!handle) return refuse(NCCL_INVALID_ARGUMENT, "listen: the handle is NULL");
  return core->listen((uintptr_t)context, device, handle, (uintptr_t *)listener);
}

nccl_result_t net_connect(void *context, int device, void *handle, void **comm) {
  *comm = NULL;
  if (is_refusing()) return repeat_refusal("connect");
  ENTER();
  if (!handle) return refuse(NCCL_INVALID_ARGUMENT, "connect: the handle is NULL");
  return core->connect((uintptr_t)context, device, handle, (weft_comm **)comm);
}

nccl_result_t net_accept(void *listener, void **comm) {
  *comm = NULL;
  ENTER();
  return core->accept((uintptr_t)listener, (weft_comm **)comm);
}

static nccl_result_t register_memory(void *comm, weft_memory memory, void **region) {
  *region = NULL;
  ENTER();
  return core->register_memory(comm, &memory, (uintptr_t *)region);
}

nccl_result_t net_register(void *comm, void *data, size_t size, int type, void **region) {
  return register_memory(comm, (weft_memory){.start = (uintptr_t)data, .size = size, .type = type}, region);
}

nccl_result_t net_register_dma_buf(void *comm, void *data, size_t size, int type, uint64_t offset, int fd,
                                   void **region) {
  weft_memory memory = {
      .start = (uintptr_t)data, .size = size, .type = type, .dma_buf = fd >= 0, .fd = fd, .offset = offset};
  return register_memory(comm, memory, region);
}

// NCCL hands the teardown calls whatever a failed call left it, NULL included, and abandons its
// clean-up at the first error. So these calls succeed, except in a forked child.

nccl_result_t net_deregister(void *comm, void *region) {
  if (!region) return NCCL_SUCCESS;
  ENTER();
  core->deregister((uintptr_t)region);
  return NCCL_SUCCESS;
}

nccl_result_t net_close(void *comm) {
  if (!comm) return NCCL_SUCCESS;
  ENTER();
  core->close_comm(comm);
  return NCCL_SUCCESS;
}

nccl_result_t net_close_listener(void *listener) {
  if (!listener) return NCCL_SUCCESS;
  ENTER();
  core->close_listener((uintptr_t)listener);
  return NCCL_SUCCESS;
}

nccl_result_t net_finalize(void *context) {
  if (!context || finalize_refusal(context)) return NCCL_SUCCESS;
  ENTER();
  core->finalize((uintptr_t)context);
  return NCCL_SUCCESS;
}
