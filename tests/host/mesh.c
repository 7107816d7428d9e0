// Ranks that are all connected for one-sided transfers, and their windows.
#include "rma.h"

void rma_open(void) {
  plugin_open();
  rma_load();
  OK(rma_init());
}

void rma_close(void) {
  OK(net_finalize());
  OK(rma_finalize());
  if (abi >= 11) expect_nothing_left();
  plugin_unload();
  if (abi < 11) expect_nothing_left();
}

mesh_t mesh_over(handle_t *handles, int count, int own, void *listener, int contexts) {
  mesh_t mesh;
  OK(rma_connect(handles, count, own, listener, &mesh.comm));
  OK(rma_close_listen(listener));
  OK(rma_create_context(&mesh, contexts));
  return mesh;
}

mesh_t mesh_open(int contexts) {
  handle_t handles[RANKS_MAX];
  void *listener;
  OK(rma_listen(&handles[rank], &listener));
  for (int peer = 0; peer < ranks; peer++)
    if (peer != rank) tell(peer, &handles[rank], sizeof *handles);
  for (int peer = 0; peer < ranks; peer++)
    if (peer != rank) hear(peer, &handles[peer], sizeof *handles);
  return mesh_over(handles, ranks, rank, listener, contexts);
}

void mesh_close(mesh_t *mesh) {
  OK(rma_destroy_context(mesh));
  OK(rma_close_coll(mesh));
}

static window_t window_over(const mesh_t *mesh, buffer_t buffer, uint64_t flags) {
  window_t window = {.buffer = buffer};
  bool on_gpu = buffer.address != buffer.bytes;
  if (on_gpu && option("dmabuf", 0)) {
    uint64_t offset;
    int fd = STRICT(strict_device_dmabuf)(buffer.address, &offset);
    OK(rma_register_dma_buf(mesh, buffer.address, buffer.size, offset, fd, flags, &window.handle));
    close(fd);  // as NCCL does
  } else {
    OK(rma_register(mesh, buffer.address, buffer.size, on_gpu ? NCCL_PTR_CUDA : NCCL_PTR_HOST, flags, &window.handle));
  }
  return window;
}

window_t window_new(const mesh_t *mesh, size_t size) { return window_over(mesh, buffer_new(size), 0); }

window_t signals_new(const mesh_t *mesh, size_t words) {
  buffer_t buffer = buffer_new(words * sizeof(uint64_t));
  memset(buffer.bytes, 0, buffer.size);
  return window_over(mesh, buffer, NCCL_NET_MR_FLAG_FORCE_SO);
}

void window_close(const mesh_t *mesh, window_t *window) {
  OK(rma_deregister(mesh, window->handle));
  buffer_free(&window->buffer);
}

uint64_t signal_value(const window_t *signals, int word) {
  return __atomic_load_n((uint64_t *)signals->buffer.bytes + word, __ATOMIC_ACQUIRE);
}

int rma_await(const mesh_t *mesh, void *request) {
  int done = 0, result = NCCL_SUCCESS;
  UNTIL(done || result) result = rma_test(mesh, request, &done);
  return result;
}
