// NCCL's tables for one-sided transfers, and the adapters from each version's signatures to the shim's own.
#include "shim.h"

// The devices are those of the network's tables, with max_recvs lowered to 1. NCCL keeps up to 32
// times max_recvs requests pending for each peer and context, and sizes a queue on the GPU by that.
#define DEFINE_PROPERTIES(version)                                                                    \
  static nccl_result_t rma_properties_##version(int device, nccl_net_properties_##version##_t *out) { \
    nccl_result_t result = properties_##version(device, out);                                         \
    if (!result) out->net_device_type = NCCL_NET_DEVICE_GIN_PROXY, out->max_recvs = 1;                \
    return result;                                                                                    \
  }

DEFINE_PROPERTIES(v11)
DEFINE_PROPERTIES(v12)

// NCCL's own proxy makes what the GPU needs, so there is no handle for the GPU.
static nccl_result_t create_context_v13(void *mesh, nccl_gin_config_v13_t *config, void **context,
                                        nccl_net_device_handle_t **offload) {
  if (offload) *offload = NULL;
  return rma_create_context(mesh, context);
}

static nccl_result_t create_context_v11(void *mesh, int signals, int counters, void **context,
                                        nccl_net_device_handle_t **offload) {
  return create_context_v13(mesh, NULL, context, offload);
}

static nccl_result_t create_context_v14(void *mesh, nccl_rma_config_v14_t *config, void **context) {
  return rma_create_context(mesh, context);
}

// The GPU only passes its handle for a window back to NCCL's proxy thread, so it gets the same
// handle as the host.
static nccl_result_t register_dma_buf_v11(void *mesh, void *data, size_t size, int type, uint64_t offset, int fd,
                                          uint64_t flags, void **window, void **device_window) {
  nccl_result_t result = rma_register(mesh, data, size, type, offset, fd, flags, window);
  if (device_window) *device_window = *window;
  return result;
}

static nccl_result_t register_v11(void *mesh, void *data, size_t size, int type, uint64_t flags, void **window,
                                  void **device_window) {
  return register_dma_buf_v11(mesh, data, size, type, 0, -1, flags, window, device_window);
}

static nccl_result_t register_v14(void *mesh, void *data, size_t size, int type, uint64_t flags, void **window) {
  return rma_register(mesh, data, size, type, 0, -1, flags, window);
}

static nccl_result_t iput_v11(void *mesh, NCCL_RMA_SPAN, void **request) {
  return rma_iput(mesh, 0, from, source, size, to, target, rank, request);
}

static nccl_result_t iput_signal_v11(void *mesh, NCCL_RMA_SPAN, NCCL_RMA_SIGNAL, void **request) {
  return rma_iput_signal(mesh, 0, from, source, size, to, target, rank, word, signals, value, op, request);
}

// A strong signal follows all earlier puts to its rank. All of weft's do, so the flag is ignored.
static nccl_result_t iput_signal_v14(void *mesh, int context, NCCL_RMA_SPAN, NCCL_RMA_SIGNAL, bool strong,
                                     void **request) {
  return rma_iput_signal(mesh, context, from, source, size, to, target, rank, word, signals, value, op, request);
}

#define EVERY_VERSION                                                                                           \
  .name = plugin_name, .init = rma_init, .devices = rma_devices, .listen = net_listen, .connect = rma_connect,  \
  .dereg_mr_sym = rma_deregister, .destroy_context = rma_destroy_context, .close_coll = rma_close,              \
  .close_listen = net_close_listener, .test = rma_test, .query_last_error = rma_query_error,                    \
  .finalize = net_finalize

#define BEFORE_V14 \
  EVERY_VERSION, .reg_mr_sym = register_v11, .reg_mr_sym_dma_buf = register_dma_buf_v11, .gin_progress = rma_progress

#define SINCE_V13 .get_properties = rma_properties_v12, .iput = rma_iput, .iget = rma_iget, .iflush = rma_iflush

EXPORTED nccl_gin_v11_t ncclGinPlugin_v11 = {
    BEFORE_V14,       .get_properties = rma_properties_v11, .create_context = create_context_v11,
    .iput = iput_v11, .iput_signal = iput_signal_v11,
};

EXPORTED nccl_gin_v13_t ncclGinPlugin_v13 = {
    BEFORE_V14, SINCE_V13, .create_context = create_context_v13, .iput_signal = rma_iput_signal,
};

EXPORTED nccl_gin_v13_t ncclRmaPlugin_v13 = {
    BEFORE_V14, SINCE_V13, .create_context = create_context_v13, .iput_signal = rma_iput_signal,
};

EXPORTED nccl_rma_v14_t ncclRmaPlugin_v14 = {
    EVERY_VERSION,
    SINCE_V13,
    .create_context = create_context_v14,
    .reg_mr_sym = register_v14,
    .reg_mr_sym_dma_buf = rma_register,
    .iput_signal = iput_signal_v14,
    .rma_progress = rma_progress,
};
