// Calls the chosen one-sided table as NCCL does.
#include "rma.h"

static int version;
static void *instance;  // what init returned
// 13 and 14 have their entries in the same places, and 11 its first ones.
static union {
  nccl_gin_v11_t v11;
  nccl_gin_v13_t v13;
  nccl_rma_v14_t v14;
} *table;

void rma_load(void) {
  const char *name = text_option("table", "rma14");
  char symbol[32];
  version = atoi(name + 3);
  snprintf(symbol, sizeof symbol, "nccl%sPlugin_v%d", name[0] == 'g' ? "Gin" : "Rma", version);
  table = plugin_symbol(symbol);
}

bool rma_has_gets(void) { return version >= 13; }

int rma_init(void) {
  instance = RUBBISH;
  return table->v11.init(&instance, 7, host_logger);
}

int rma_finalize(void) { return version == 11 ? table->v11.finalize(instance) : table->v13.finalize(instance); }

int rma_devices(int *count) { return table->v11.devices(count); }

int rma_properties(int index, nccl_net_properties_v12_t *out) {
  memset(out, POISON, sizeof *out);
  if (version >= 13) return table->v13.get_properties(index, out);
  nccl_net_properties_v11_t p;
  int result = table->v11.get_properties(index, &p);
  *out = (nccl_net_properties_v12_t){
      .name = p.name, .ptr_support = p.ptr_support, .max_recvs = p.max_recvs, .net_device_type = p.net_device_type};
  return result;
}

int rma_listen(handle_t *handle, void **listener) {
  memset(handle, POISON, sizeof *handle);
  *listener = RUBBISH;
  return table->v11.listen(instance, device, handle, listener);
}

// NCCL's RMA layer passes the network's context here.
int rma_connect(handle_t *handles, int count, int own, void *listener, void **comm) {
  void *pointers[RANKS_MAX];
  for (int i = 0; i < count; i++) pointers[i] = &handles[i];
  *comm = RUBBISH;
  return table->v11.connect(context, pointers, count, own, listener, comm);
}

int rma_close_listen(void *listener) { return table->v11.close_listen(listener); }

int rma_create_context(mesh_t *mesh, int contexts) {
  nccl_net_device_handle_t *offload;
  mesh->context = RUBBISH;
  if (version == 11) return table->v11.create_context(mesh->comm, 0, 0, &mesh->context, &offload);
  if (version == 13)  // NCCL 2.30.4 wants no handle
    return table->v13.create_context(mesh->comm, &(nccl_gin_config_v13_t){.n_contexts = contexts}, &mesh->context, NULL);
  return table->v14.create_context(mesh->comm, &(nccl_rma_config_v14_t){contexts, -1, 1}, &mesh->context);
}

int rma_destroy_context(const mesh_t *mesh) { return table->v11.destroy_context(mesh->context); }

int rma_close_coll(const mesh_t *mesh) { return table->v11.close_coll(mesh->comm); }

// Before 14, data calls get the name that a window has on the GPU.
int rma_register(const mesh_t *mesh, void *data, size_t size, int type, uint64_t flags, void **window) {
  *window = RUBBISH;
  if (version == 14) return table->v14.reg_mr_sym(mesh->comm, data, size, type, flags, window);
  return table->v11.reg_mr_sym(mesh->comm, data, size, type, flags, &(void *){RUBBISH}, window);
}

int rma_register_dma_buf(const mesh_t *mesh, void *data, size_t size, uint64_t offset, int fd, uint64_t flags,
                         void **window) {
  *window = RUBBISH;
  if (version == 14) return table->v14.reg_mr_sym_dma_buf(mesh->comm, data, size, NCCL_PTR_CUDA, offset, fd, flags, window);
  return table->v11.reg_mr_sym_dma_buf(mesh->comm, data, size, NCCL_PTR_CUDA, offset, fd, flags, window, &(void *){RUBBISH});
}

int rma_deregister(const mesh_t *mesh, void *window) { return table->v11.dereg_mr_sym(mesh->comm, window); }

#define SPAN from.offset, from.window, size, to.offset, to.window, peer
#define SIGNAL word.offset, word.window, value, op

int rma_iput(const mesh_t *mesh, int index, int peer, place_t from, place_t to, size_t size, void **request) {
  *request = RUBBISH;
  if (version == 11) return table->v11.iput(mesh->comm, SPAN, request);
  return table->v13.iput(mesh->context, index, SPAN, request);
}

int rma_iput_signal(const mesh_t *mesh, int index, int peer, place_t from, place_t to, size_t size, place_t word,
                    uint32_t op, uint64_t value, void **request) {
  *request = RUBBISH;
  if (version == 11) return table->v11.iput_signal(mesh->comm, SPAN, SIGNAL, request);
  if (version == 13) return table->v13.iput_signal(mesh->context, index, SPAN, SIGNAL, request);
  return table->v14.iput_signal(mesh->context, index, SPAN, SIGNAL, true, request);
}

int rma_iget(const mesh_t *mesh, int index, int peer, place_t from, place_t to, size_t size, void **request) {
  *request = RUBBISH;
  return table->v13.iget(mesh->context, index, SPAN, request);
}

int rma_iflush(const mesh_t *mesh, int index, int peer, void *window, void **request) {
  *request = RUBBISH;
  return table->v13.iflush(mesh->context, index, window, peer, request);
}

int rma_test(const mesh_t *mesh, void *request, int *done) {
  *done = POISON;
  return version == 11 ? table->v11.test(mesh->comm, request, done) : table->v13.test(mesh->comm, request, done);
}

int rma_progress(const mesh_t *mesh) {
  return version == 11 ? table->v11.gin_progress(mesh->comm) : table->v13.gin_progress(mesh->context);
}

bool rma_has_failed(const mesh_t *mesh) {
  bool failed = true;
  OK(version == 11 ? table->v11.query_last_error(mesh->context, &failed) : table->v13.query_last_error(mesh->context, &failed));
  return failed;
}
