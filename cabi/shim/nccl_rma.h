// NCCL's ABI for one-sided transfers by a host thread: GIN 11 and 13, and RMA 13 and 14.
// As in nccl.h, abi_test.go checks it all against testdata/nccl-abi-layout.tsv.
#pragma once

#include <stdbool.h>

#include "nccl.h"

enum { NCCL_NET_MR_FLAG_FORCE_SO = 1 };  // the memory takes signals
enum { NCCL_NET_SIGNAL_OP_INC = 1, NCCL_NET_SIGNAL_OP_ADD = 2 };

typedef struct {
  int n_signals, n_counters, n_contexts, queue_depth, traffic_class;
} nccl_gin_config_v13_t;

typedef struct {
  int n_contexts, traffic_class, rank_stride;
} nccl_rma_config_v14_t;

#define NCCL_RMA_SET_UP(properties_t)                                               \
  const char *name;                                                                 \
  nccl_result_t (*init)(void **context, uint64_t comm_id, nccl_debug_logger_t log); \
  nccl_result_t (*devices)(int *count);                                             \
  nccl_result_t (*get_properties)(int device, properties_t *properties);            \
  nccl_listen_v11 *listen;                                                          \
  nccl_result_t (*connect)(void *context, void **handles, int ranks, int rank, void *listener, void **mesh)

// The arguments are the outputs of a registration.
#define NCCL_RMA_MEMORY(...)                                                                                   \
  nccl_result_t (*reg_mr_sym)(void *mesh, void *data, size_t size, int type, uint64_t flags, __VA_ARGS__);     \
  nccl_result_t (*reg_mr_sym_dma_buf)(void *mesh, void *data, size_t size, int type, uint64_t offset, int fd,  \
                                      uint64_t flags, __VA_ARGS__);                                            \
  nccl_result_t (*dereg_mr_sym)(void *mesh, void *window);                                                     \
  nccl_result_t (*destroy_context)(void *context);                                                             \
  nccl_result_t (*close_coll)(void *mesh);                                                                     \
  nccl_result_t (*close_listen)(void *listener)

#define NCCL_RMA_SPAN uint64_t from, void *source, size_t size, uint64_t to, void *target, uint32_t rank
#define NCCL_RMA_SIGNAL uint64_t word, void *signals, uint64_t value, uint32_t op

#define NCCL_RMA_LAST_ENTRIES(progress)                           \
  nccl_result_t (*test)(void *mesh, void *request, int *done);    \
  nccl_result_t (*progress)(void *context);                       \
  nccl_result_t (*query_last_error)(void *context, bool *failed); \
  nccl_result_t (*finalize)(void *context)

typedef struct {
  NCCL_RMA_SET_UP(nccl_net_properties_v11_t);
  nccl_result_t (*create_context)(void *mesh, int signals, int counters, void **context,
                                  nccl_net_device_handle_t **offload);
  NCCL_RMA_MEMORY(void **window, void **device_window);
  nccl_result_t (*iput)(void *mesh, NCCL_RMA_SPAN, void **request);
  nccl_result_t (*iput_signal)(void *mesh, NCCL_RMA_SPAN, NCCL_RMA_SIGNAL, void **request);
  NCCL_RMA_LAST_ENTRIES(gin_progress);
} nccl_gin_v11_t;

// It is RMA 13 too.
typedef struct {
  NCCL_RMA_SET_UP(nccl_net_properties_v12_t);
  nccl_result_t (*create_context)(void *mesh, nccl_gin_config_v13_t *config, void **context,
                                  nccl_net_device_handle_t **offload);
  NCCL_RMA_MEMORY(void **window, void **device_window);
  nccl_result_t (*iput)(void *context, int index, NCCL_RMA_SPAN, void **request);
  nccl_result_t (*iput_signal)(void *context, int index, NCCL_RMA_SPAN, NCCL_RMA_SIGNAL, void **request);
  nccl_result_t (*iget)(void *context, int index, NCCL_RMA_SPAN, void **request);
  nccl_result_t (*iflush)(void *context, int index, void *window, uint32_t rank, void **request);
  NCCL_RMA_LAST_ENTRIES(gin_progress);
} nccl_gin_v13_t;

typedef struct {
  NCCL_RMA_SET_UP(nccl_net_properties_v12_t);
  nccl_result_t (*create_context)(void *mesh, nccl_rma_config_v14_t *config, void **context);
  NCCL_RMA_MEMORY(void **window);
  nccl_result_t (*iput)(void *context, int index, NCCL_RMA_SPAN, void **request);
  nccl_result_t (*iput_signal)(void *context, int index, NCCL_RMA_SPAN, NCCL_RMA_SIGNAL, bool strong, void **request);
  nccl_result_t (*iget)(void *context, int index, NCCL_RMA_SPAN, void **request);
  nccl_result_t (*iflush)(void *context, int index, void *window, uint32_t rank, void **request);
  NCCL_RMA_LAST_ENTRIES(rma_progress);
} nccl_rma_v14_t;
