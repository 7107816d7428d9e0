// Connections between the two ranks, and waiting on them.
#include <sys/mman.h>

#include "bench.h"

void start_plugin(void) {
  allow_warnings();  // they are printed, and a slow round is still a round
  plugin_open();
}

void *allocate(size_t size) {
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  CHECK(memory != MAP_FAILED, "mmap of %zu bytes: %m", size);
  return memory;
}

link_t link_open(size_t size) {
  link_t link = {.buffer = allocate(size), .size = size};
  handle_t mine, theirs;
  void *listener;
  OK(net_listen(&mine, &listener));
  tell(PEER, &mine, sizeof mine);
  hear(PEER, &theirs, sizeof theirs);
  while (!link.send || !link.recv) {
    if (!link.send) OK(net_connect(&theirs, &link.send));
    if (!link.recv) OK(net_accept(listener, &link.recv));
  }
  OK(net_close_listen(listener));
  OK(net_register(link.send, link.buffer, size, NCCL_PTR_HOST, &link.send_region));
  OK(net_register(link.recv, link.buffer, size, NCCL_PTR_HOST, &link.recv_region));
  return link;
}

void link_close(link_t *link) {
  OK(net_deregister(link->send, link->send_region));
  OK(net_deregister(link->recv, link->recv_region));
  OK(net_close_send(link->send));
  OK(net_close_recv(link->recv));
  EXPECT(munmap(link->buffer, link->size), 0);
}

void *post_send(link_t *link, void *data, size_t size) {
  void *request = NULL;
  while (!request) OK(net_isend(link->send, data, size, 0, link->send_region, &request));
  return request;
}

void *post_recv(link_t *link, void *data, size_t size) {
  void *request = NULL;
  while (!request) OK(net_irecv(link->recv, 1, &data, &size, &(int){0}, &link->recv_region, &request));
  return request;
}

bool finished(void *request) {
  int done;
  OK(net_test(request, &done, NULL));
  return done;
}

void spin_on(void *request) {
  while (!finished(request)) continue;
}
