// NCCL's network plugin ABI, versions 6 to 12. The names are NCCL's in snake case, which
// lets abi_test.go check every offset, type and constant against testdata/nccl-abi-layout.tsv.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "../nccl_codes.h"

enum { NCCL_NET_MAX_DEVS_PER_NIC_V11 = 4, NCCL_NET_MAX_DEVS_PER_NIC_V12 = 8, NCCL_NET_ID_UNDEF = -1 };

typedef enum { NCCL_NET_DEVICE_HOST = 0, NCCL_NET_DEVICE_GIN_PROXY = 2 } nccl_net_device_type;

// Arguments that weft passes over: the profiler, GPU-side offload and traffic hints.
typedef void (*nccl_profiler_callback_t)(void);
typedef struct nccl_net_device_handle nccl_net_device_handle_t;
typedef struct nccl_net_attr nccl_net_attr_t;
typedef struct {
  int traffic_class;
} nccl_net_comm_config_t;

// A type or entry point that a version left unchanged keeps the name of the one that brought it.

typedef struct {
  int ndevs;
  int devs[NCCL_NET_MAX_DEVS_PER_NIC_V11];
} nccl_net_vdevice_props_v9_t, nccl_net_vdevice_props_v10_t, nccl_net_vdevice_props_v11_t;

typedef struct {
  int ndevs;
  int devs[NCCL_NET_MAX_DEVS_PER_NIC_V12];
} nccl_net_vdevice_props_v12_t;

#define NCCL_PROPERTIES_IDENTITY \
  char *name;                    \
  char *pci_path;                \
  uint64_t guid;                 \
  int ptr_support

#define NCCL_PROPERTIES_LINK \
  int speed;                 \
  int port;                  \
  float latency;             \
  int max_comms;             \
  int max_recvs

#define NCCL_PROPERTIES_OFFLOAD         \
  nccl_net_device_type net_device_type; \
  int net_device_version

#define NCCL_PROPERTIES_SINCE_V9(members_t) \
  NCCL_PROPERTIES_IDENTITY;                 \
  int reg_is_global;                        \
  int force_flush;                          \
  NCCL_PROPERTIES_LINK;                     \
  NCCL_PROPERTIES_OFFLOAD;                  \
  members_t v_props;                        \
  size_t max_p2p_bytes;                     \
  size_t max_coll_bytes

typedef struct {
  NCCL_PROPERTIES_IDENTITY;
  NCCL_PROPERTIES_LINK;
} nccl_net_properties_v6_t;

typedef struct {
  NCCL_PROPERTIES_IDENTITY;
  NCCL_PROPERTIES_LINK;
  NCCL_PROPERTIES_OFFLOAD;
} nccl_net_properties_v7_t;

typedef struct {
  NCCL_PROPERTIES_IDENTITY;
  int reg_is_global;
  NCCL_PROPERTIES_LINK;
  NCCL_PROPERTIES_OFFLOAD;
} nccl_net_properties_v8_t;

typedef struct {
  NCCL_PROPERTIES_SINCE_V9(nccl_net_vdevice_props_v9_t);
} nccl_net_properties_v9_t, nccl_net_properties_v10_t;

typedef struct {
  NCCL_PROPERTIES_SINCE_V9(nccl_net_vdevice_props_v11_t);
  int max_multi_request_size;
} nccl_net_properties_v11_t;

typedef struct {
  NCCL_PROPERTIES_SINCE_V9(nccl_net_vdevice_props_v12_t);
  int max_multi_request_size;
  int16_t rail_id;
  int16_t plane_id;
} nccl_net_properties_v12_t;

typedef nccl_result_t nccl_init_v6(nccl_debug_logger_t log);
typedef nccl_result_t nccl_init_v10(nccl_debug_logger_t log, nccl_profiler_callback_t profile);
typedef nccl_result_t nccl_init_v11(void **context, uint64_t comm_id, nccl_net_comm_config_t *config,
                                    nccl_debug_logger_t log, nccl_profiler_callback_t profile);

typedef nccl_result_t nccl_listen_v6(int device, void *handle, void **listener);
typedef nccl_result_t nccl_listen_v11(void *context, int device, void *handle, void **listener);

typedef nccl_result_t nccl_connect_v6(int device, void *handle, void **comm);
typedef nccl_result_t nccl_connect_v7(int device, void *handle, void **comm, nccl_net_device_handle_t **offload);
typedef nccl_result_t nccl_connect_v10(int device, nccl_net_comm_config_t *config, void *handle, void **comm,
                                       nccl_net_device_handle_t **offload);
typedef nccl_result_t nccl_connect_v11(void *context, int device, void *handle, void **comm,
                                       nccl_net_device_handle_t **offload);

typedef nccl_result_t nccl_accept_v6(void *listener, void **comm);
typedef nccl_result_t nccl_accept_v7(void *listener, void **comm, nccl_net_device_handle_t **offload);

typedef nccl_result_t nccl_reg_mr_v6(void *comm, void *data, int size, int type, void **region);
typedef nccl_result_t nccl_reg_mr_v8(void *comm, void *data, size_t size, int type, void **region);

typedef nccl_result_t nccl_isend_v6(void *comm, void *data, int size, int tag, void *region, void **request);
typedef nccl_result_t nccl_isend_v9(void *comm, void *data, size_t size, int tag, void *region, void **request);
typedef nccl_result_t nccl_isend_v10(void *comm, void *data, size_t size, int tag, void *region, void *profile,
                                     void **request);

typedef nccl_result_t nccl_irecv_v6(void *comm, int count, void **data, int *sizes, int *tags, void **regions,
                                    void **request);
typedef nccl_result_t nccl_irecv_v9(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions,
                                    void **request);
typedef nccl_result_t nccl_irecv_v10(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions,
                                     void **profiles, void **request);

// The entries of every table, given the version whose form each takes.
#define NCCL_ENTRIES(init_v, properties_v, listen_v, connect_v, accept_v, reg_mr_v, transfer_v)            \
  const char *name;                                                                                        \
  nccl_init_##init_v *init;                                                                                \
  nccl_result_t (*devices)(int *count);                                                                    \
  nccl_result_t (*get_properties)(int device, nccl_net_properties_##properties_v##_t *properties);         \
  nccl_listen_##listen_v *listen;                                                                          \
  nccl_connect_##connect_v *connect;                                                                       \
  nccl_accept_##accept_v *accept;                                                                          \
  nccl_reg_mr_##reg_mr_v *reg_mr;                                                                          \
  nccl_result_t (*reg_mr_dma_buf)(void *comm, void *data, size_t size, int type, uint64_t offset, int fd,  \
                                  void **region);                                                          \
  nccl_result_t (*dereg_mr)(void *comm, void *region);                                                     \
  nccl_isend_##transfer_v *isend;                                                                          \
  nccl_irecv_##transfer_v *irecv;                                                                          \
  nccl_result_t (*iflush)(void *comm, int count, void **data, int *sizes, void **regions, void **request); \
  nccl_result_t (*test)(void *request, int *done, int *sizes);                                             \
  nccl_result_t (*close_send)(void *comm);                                                                 \
  nccl_result_t (*close_recv)(void *comm);                                                                 \
  nccl_result_t (*close_listen)(void *listener)

#define NCCL_OFFLOAD_ENTRIES                                                       \
  nccl_result_t (*get_device_mr)(void *comm, void *region, void **device_region); \
  nccl_result_t (*irecv_consumed)(void *comm, int count, void *request)

#define NCCL_CONTEXT_ENTRIES                \
  nccl_result_t (*finalize)(void *context); \
  nccl_result_t (*set_net_attr)(void *context, nccl_net_attr_t *hints)

typedef struct {
  NCCL_ENTRIES(v6, v6, v6, v6, v6, v6, v6);
} nccl_net_v6_t;

typedef struct {
  NCCL_ENTRIES(v6, v7, v6, v7, v7, v6, v6);
  NCCL_OFFLOAD_ENTRIES;
} nccl_net_v7_t;

typedef struct {
  NCCL_ENTRIES(v6, v8, v6, v7, v7, v8, v6);
  NCCL_OFFLOAD_ENTRIES;
} nccl_net_v8_t;

typedef struct {
  NCCL_ENTRIES(v6, v9, v6, v7, v7, v8, v9);
  NCCL_OFFLOAD_ENTRIES;
  nccl_result_t (*make_vdevice)(int *device, nccl_net_vdevice_props_v9_t *members);
} nccl_net_v9_t;

typedef struct {
  NCCL_ENTRIES(v10, v10, v6, v10, v7, v8, v10);
  NCCL_OFFLOAD_ENTRIES;
  nccl_result_t (*make_vdevice)(int *device, nccl_net_vdevice_props_v10_t *members);
} nccl_net_v10_t;

typedef struct {
  NCCL_ENTRIES(v11, v11, v11, v11, v7, v8, v10);
  NCCL_OFFLOAD_ENTRIES;
  nccl_result_t (*make_vdevice)(int *device, nccl_net_vdevice_props_v11_t *members);
  NCCL_CONTEXT_ENTRIES;
} nccl_net_v11_t;

typedef struct {
  NCCL_ENTRIES(v11, v12, v11, v11, v7, v8, v10);
  NCCL_OFFLOAD_ENTRIES;
  nccl_result_t (*make_vdevice)(int *device, nccl_net_vdevice_props_v12_t *members);
  NCCL_CONTEXT_ENTRIES;
} nccl_net_v12_t;
