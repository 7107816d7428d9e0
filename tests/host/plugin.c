// Calls the plugin through the table of the chosen ABI version. Like NCCL, it
// hands over outputs that hold rubbish.
#include <dlfcn.h>

#include "host.h"

const char *plugin_path;
int abi, device;
__thread void *context;

static void *library;
// Versions only append to the table, so an entry is called through the oldest version with its signature.
static union {
  nccl_net_v6_t v6;
  nccl_net_v7_t v7;
  nccl_net_v8_t v8;
  nccl_net_v9_t v9;
  nccl_net_v10_t v10;
  nccl_net_v11_t v11;
  nccl_net_v12_t v12;
} *table;

void plugin_load(void) {
  char symbol[32];
  snprintf(symbol, sizeof symbol, "ncclNetPlugin_v%d", abi);
  CHECK((library = dlopen(plugin_path, RTLD_NOW | RTLD_LOCAL)), "%s", dlerror());
  table = plugin_symbol(symbol);
}

void *plugin_symbol(const char *name) {
  void *symbol = dlsym(library, name);
  CHECK(symbol, "%s", dlerror());
  return symbol;
}

void plugin_unload(void) {
  EXPECT(dlclose(library), 0);
  CHECK(!dlopen(plugin_path, RTLD_NOW | RTLD_NOLOAD), "the plugin is still loaded after dlclose");
}

void choose_device(void) {
  int count, members[] = {0, 1, 2, 3, 4, 5, 6, 7}, fused = option("fuse", 0);
  OK(net_devices(&count));
  CHECK(count > 0, "no device");
  device = 0;
  if (fused) OK(net_fuse(fused, members, &device));
}

void plugin_open(void) {
  plugin_load();
  OK(net_init());
  choose_device();
}

void plugin_close(void) {
  OK(net_finalize());
  if (abi >= 11) expect_nothing_left();
  plugin_unload();
  if (abi < 11) expect_nothing_left();
}

const char *net_name(void) { return table->v6.name; }

int net_init(void) {
  if (abi < 10) return table->v6.init(host_logger);
  if (abi == 10) return table->v10.init(host_logger, NULL);
  context = RUBBISH;
  const uint64_t same_on_every_rank = 7;
  return table->v11.init(&context, same_on_every_rank, &(nccl_net_comm_config_t){-1}, host_logger, NULL);
}

int net_finalize(void) { return abi >= 11 ? table->v11.finalize(context) : NCCL_SUCCESS; }

int net_devices(int *count) { return table->v6.devices(count); }

// Asks for one version's properties and widens them, with the defaults that NCCL gives the rest.
#define GET_PROPERTIES(version, ...)                                                                       \
  {                                                                                                        \
    nccl_net_properties_##version##_t p;                                                                   \
    memset(&p, POISON, sizeof p);                                                                          \
    int result = table->version.get_properties(index, &p);                                                 \
    *out = (nccl_net_properties_v12_t){.name = p.name, .pci_path = p.pci_path, .guid = p.guid,             \
        .ptr_support = p.ptr_support, .speed = p.speed, .port = p.port, .latency = p.latency,              \
        .max_comms = p.max_comms, .max_recvs = p.max_recvs, .v_props = {1, {index}},                       \
        .max_p2p_bytes = 1 << 30, .max_coll_bytes = 1 << 30, .max_multi_request_size = 1, .rail_id = -1,   \
        .plane_id = -1};                                                                                   \
    __VA_ARGS__;                                                                                           \
    return result;                                                                                         \
  }
#define SINCE_V7 out->net_device_type = p.net_device_type, out->net_device_version = p.net_device_version
#define SINCE_V8 SINCE_V7, out->reg_is_global = p.reg_is_global
#define SINCE_V9                                                                                         \
  SINCE_V8, out->force_flush = p.force_flush, memcpy(&out->v_props, &p.v_props, sizeof p.v_props),       \
      out->max_p2p_bytes = p.max_p2p_bytes, out->max_coll_bytes = p.max_coll_bytes
#define SINCE_V11 SINCE_V9, out->max_multi_request_size = p.max_multi_request_size

int net_properties(int index, nccl_net_properties_v12_t *out) {
  if (abi == 6) GET_PROPERTIES(v6)
  if (abi == 7) GET_PROPERTIES(v7, SINCE_V7)
  if (abi == 8) GET_PROPERTIES(v8, SINCE_V8)
  if (abi == 9) GET_PROPERTIES(v9, SINCE_V9)
  if (abi == 10) GET_PROPERTIES(v10, SINCE_V9)
  if (abi == 11) GET_PROPERTIES(v11, SINCE_V11)
  memset(out, POISON, sizeof *out);
  return table->v12.get_properties(index, out);
}

int net_fuse(int count, const int *members, int *fused) {
  CHECK(abi >= 9, "v%d cannot fuse devices", abi);
  nccl_net_vdevice_props_v12_t wide = {.ndevs = count};
  nccl_net_vdevice_props_v9_t narrow = {.ndevs = count};
  for (int i = 0; i < count && i < COUNT(wide.devs); i++) wide.devs[i] = members[i];
  memcpy(narrow.devs, wide.devs, sizeof narrow.devs);
  return abi >= 12 ? table->v12.make_vdevice(fused, &wide) : table->v9.make_vdevice(fused, &narrow);
}

int net_listen(handle_t *handle, void **listener) {
  memset(handle, POISON, sizeof *handle);
  *listener = RUBBISH;
  if (abi >= 11) return table->v11.listen(context, device, handle, listener);
  return table->v6.listen(device, handle, listener);
}

int net_connect(handle_t *handle, void **comm) {
  *comm = RUBBISH;
  if (abi == 6) return table->v6.connect(device, handle, comm);
  if (abi < 10) return table->v7.connect(device, handle, comm, NULL);
  if (abi == 10) return table->v10.connect(device, NULL, handle, comm, NULL);
  return table->v11.connect(context, device, handle, comm, NULL);
}

int net_accept(void *listener, void **comm) {
  *comm = RUBBISH;
  return abi == 6 ? table->v6.accept(listener, comm) : table->v7.accept(listener, comm, NULL);
}

int net_register(void *comm, void *data, size_t size, int type, void **region) {
  *region = RUBBISH;
  if (abi < 8) return table->v6.reg_mr(comm, data, size, type, region);
  return table->v8.reg_mr(comm, data, size, type, region);
}

int net_register_dma_buf(void *comm, void *data, size_t size, uint64_t offset, int fd, void **region) {
  *region = RUBBISH;
  return table->v6.reg_mr_dma_buf(comm, data, size, NCCL_PTR_CUDA, offset, fd, region);
}

int net_deregister(void *comm, void *region) { return table->v6.dereg_mr(comm, region); }

int net_isend(void *comm, void *data, size_t size, int tag, void *region, void **request) {
  *request = RUBBISH;
  if (abi < 9) return table->v6.isend(comm, data, size, tag, region, request);
  if (abi == 9) return table->v9.isend(comm, data, size, tag, region, request);
  return table->v10.isend(comm, data, size, tag, region, NULL, request);
}

int net_irecv(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions, void **request) {
  *request = (void *)1;  // NCCL's "completion is optional"
  if (abi >= 10) return table->v10.irecv(comm, count, data, sizes, tags, regions, NULL, request);
  if (abi == 9) return table->v9.irecv(comm, count, data, sizes, tags, regions, request);
  int narrow[GROUP];
  for (int i = 0; i < count && i < GROUP; i++) narrow[i] = sizes[i];
  return table->v6.irecv(comm, count, data, narrow, tags, regions, request);
}

int net_iflush(void *comm, int count, void **data, int *sizes, void **regions, void **request) {
  *request = RUBBISH;
  return table->v6.iflush(comm, count, data, sizes, regions, request);
}

int net_test(void *request, int *done, int *sizes) {
  *done = POISON;
  return table->v6.test(request, done, sizes);
}

int net_close_send(void *comm) { return table->v6.close_send(comm); }

int net_close_recv(void *comm) { return table->v6.close_recv(comm); }

int net_close_listen(void *listener) { return table->v6.close_listen(listener); }
