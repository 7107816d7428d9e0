// NCCL's tables, and the adapters from each version's signatures to the shim's own.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "shim.h"

static nccl_result_t init_v6(nccl_debug_logger_t log) { return net_init(log, NULL); }

static nccl_result_t init_v10(nccl_debug_logger_t log, nccl_profiler_callback_t profile) { return net_init(log, NULL); }

static nccl_result_t init_v11(void **context, uint64_t comm_id, nccl_net_comm_config_t *config,
                              nccl_debug_logger_t log, nccl_profiler_callback_t profile) {
  return net_init(log, context);
}

// Each version's properties are those of the one before, and more. Fields not named are zero,
// reg_is_global among them: 1 would have NCCL 2.20 to 2.23 register user buffers on a comm of their own.
#define PROPERTIES_V6                                                                                       \
  .name = d.name, .pci_path = d.pci_path, .guid = d.guid, .port = 1, .ptr_support = d.pointer_types,        \
  .speed = d.megabits, .latency = d.latency_us, .max_comms = d.max_comms, .max_recvs = WEFT_GROUP_MAX
#define PROPERTIES_V9 PROPERTIES_V6, .max_p2p_bytes = d.max_message, .max_coll_bytes = d.max_message
#define PROPERTIES_V11 PROPERTIES_V9, .max_multi_request_size = 1
#define PROPERTIES_V12 PROPERTIES_V11, .rail_id = NCCL_NET_ID_UNDEF, .plane_id = NCCL_NET_ID_UNDEF

#define NO_MEMBERS (void)0
#define WITH_MEMBERS \
  out->v_props.ndevs = list_members(&d, out->v_props.devs, sizeof out->v_props.devs / sizeof(int))

static int list_members(const weft_device *device, int *members, int room) {
  int count = device->member_count < room ? device->member_count : room;
  memcpy(members, device->members, count * sizeof *members);
  return count;
}

#define DEFINE_PROPERTIES(version, fields, members)                                               \
  nccl_result_t properties_##version(int device, nccl_net_properties_##version##_t *out) {        \
    weft_device d;                                                                                \
    nccl_result_t result = net_describe(device, &d);                                              \
    if (result) return result;                                                                    \
    *out = (nccl_net_properties_##version##_t){fields};                                           \
    members;                                                                                      \
    return NCCL_SUCCESS;                                                                          \
  }

DEFINE_PROPERTIES(v6, PROPERTIES_V6, NO_MEMBERS)
DEFINE_PROPERTIES(v7, PROPERTIES_V6, NO_MEMBERS)
DEFINE_PROPERTIES(v8, PROPERTIES_V6, NO_MEMBERS)
DEFINE_PROPERTIES(v9, PROPERTIES_V9, WITH_MEMBERS)
DEFINE_PROPERTIES(v11, PROPERTIES_V11, WITH_MEMBERS)
DEFINE_PROPERTIES(v12, PROPERTIES_V12, WITH_MEMBERS)

// The releases of NCCL that speak v9 and v10 remember fused devices across an unload.
static nccl_result_t make_vdevice_v9(int *device, nccl_net_vdevice_props_v9_t *group) {
  return net_fuse(device, group->devs, group->ndevs, NCCL_NET_MAX_DEVS_PER_NIC_V11, true);
}

static nccl_result_t make_vdevice_v11(int *device, nccl_net_vdevice_props_v11_t *group) {
  return net_fuse(device, group->devs, group->ndevs, NCCL_NET_MAX_DEVS_PER_NIC_V11, false);
}

static nccl_result_t make_vdevice_v12(int *device, nccl_net_vdevice_props_v12_t *group) {
  return net_fuse(device, group->devs, group->ndevs, NCCL_NET_MAX_DEVS_PER_NIC_V12, false);
}

static nccl_result_t listen_v6(int device, void *handle, void **listener) {
  return net_listen(NULL, device, handle, listener);
}

static nccl_result_t connect_v6(int device, void *handle, void **comm) {
  return net_connect(NULL, device, handle, comm);
}

static nccl_result_t connect_v7(int device, void *handle, void **comm, nccl_net_device_handle_t **offload) {
  return net_connect(NULL, device, handle, comm);
}

static nccl_result_t connect_v10(int device, nccl_net_comm_config_t *config, void *handle, void **comm,
                                 nccl_net_device_handle_t **offload) {
  return net_connect(NULL, device, handle, comm);
}

static nccl_result_t connect_v11(void *context, int device, void *handle, void **comm,
                                 nccl_net_device_handle_t **offload) {
  return net_connect(context, device, handle, comm);
}

static nccl_result_t accept_v7(void *listener, void **comm, nccl_net_device_handle_t **offload) {
  return net_accept(listener, comm);
}

// A negative size widens to a huge one, which the core refuses.

static nccl_result_t register_v6(void *comm, void *data, int size, int type, void **region) {
  return net_register(comm, data, size, type, region);
}

static nccl_result_t isend_v6(void *comm, void *data, int size, int tag, void *region, void **request) {
  return net_isend(comm, data, size, tag, region, request);
}

static nccl_result_t isend_v10(void *comm, void *data, size_t size, int tag, void *region, void *profile,
                               void **request) {
  return net_isend(comm, data, size, tag, region, request);
}

static nccl_result_t irecv_v6(void *comm, int count, void **data, int *sizes, int *tags, void **regions,
                              void **request) {
  size_t wide[WEFT_GROUP_MAX];
  for (int i = 0; i < count && i < WEFT_GROUP_MAX; i++) wide[i] = sizes[i];
  return net_irecv(comm, count, data, wide, tags, regions, request);
}

static nccl_result_t irecv_v10(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions,
                               void **profiles, void **request) {
  return net_irecv(comm, count, data, sizes, tags, regions, request);
}

char plugin_name[16] = "weft";

// NCCL refuses a plugin whose name differs from NCCL_NET, and may compare the two before init. So
// where NCCL_NET still names aws-ofi-nccl, the plugin takes that name as it loads.
__attribute__((constructor)) static void choose_name(void) {
  static const char *const aliases[] = {"Libfabric", "OFI", "AWS Libfabric"};
  const char *wanted = getenv("NCCL_NET");
  for (size_t i = 0; wanted && i < sizeof aliases / sizeof *aliases; i++)
    if (!strcasecmp(wanted, aliases[i])) strcpy(plugin_name, aliases[i]);
}

#define EVERY_VERSION                                                                                              \
  .name = plugin_name, .devices = net_devices, .reg_mr_dma_buf = net_register_dma_buf, .dereg_mr = net_deregister, \
  .iflush = net_iflush, .test = net_test, .close_send = net_close, .close_recv = net_close,                        \
  .close_listen = net_close_listener

EXPORTED nccl_net_v6_t ncclNetPlugin_v6 = {
    EVERY_VERSION,         .init = init_v6,      .get_properties = properties_v6, .listen = listen_v6,
    .connect = connect_v6, .accept = net_accept, .reg_mr = register_v6,           .isend = isend_v6,
    .irecv = irecv_v6,
};

EXPORTED nccl_net_v7_t ncclNetPlugin_v7 = {
    EVERY_VERSION,         .init = init_v6,     .get_properties = properties_v7, .listen = listen_v6,
    .connect = connect_v7, .accept = accept_v7, .reg_mr = register_v6,           .isend = isend_v6,
    .irecv = irecv_v6,
};

EXPORTED nccl_net_v8_t ncclNetPlugin_v8 = {
    EVERY_VERSION,         .init = init_v6,     .get_properties = properties_v8, .listen = listen_v6,
    .connect = connect_v7, .accept = accept_v7, .reg_mr = net_register,          .isend = isend_v6,
    .irecv = irecv_v6,
};

EXPORTED nccl_net_v9_t ncclNetPlugin_v9 = {
    EVERY_VERSION,         .init = init_v6,     .get_properties = properties_v9, .listen = listen_v6,
    .connect = connect_v7, .accept = accept_v7, .reg_mr = net_register,          .isend = net_isend,
    .irecv = net_irecv,    .make_vdevice = make_vdevice_v9,
};

EXPORTED nccl_net_v10_t ncclNetPlugin_v10 = {
    EVERY_VERSION,          .init = init_v10,    .get_properties = properties_v9, .listen = listen_v6,
    .connect = connect_v10, .accept = accept_v7, .reg_mr = net_register,          .isend = isend_v10,
    .irecv = irecv_v10,     .make_vdevice = make_vdevice_v9,
};

EXPORTED nccl_net_v11_t ncclNetPlugin_v11 = {
    EVERY_VERSION,          .init = init_v11,    .get_properties = properties_v11, .listen = net_listen,
    .connect = connect_v11, .accept = accept_v7, .reg_mr = net_register,           .isend = isend_v10,
    .irecv = irecv_v10,     .make_vdevice = make_vdevice_v11,                      .finalize = net_finalize,
};

EXPORTED nccl_net_v12_t ncclNetPlugin_v12 = {
    EVERY_VERSION,          .init = init_v11,    .get_properties = properties_v12, .listen = net_listen,
    .connect = connect_v11, .accept = accept_v7, .reg_mr = net_register,           .isend = isend_v10,
    .irecv = irecv_v10,     .make_vdevice = make_vdevice_v12,                      .finalize = net_finalize,
};
