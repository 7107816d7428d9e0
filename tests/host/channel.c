// Making, using and closing one end of a connection in the way that NCCL does.
#include "host.h"

int connect_result(handle_t *handle, void **comm) {
  int result;
  UNTIL((result = net_connect(handle, comm)) || *comm) continue;
  return result;
}

void *connect_to(handle_t *handle) {
  void *comm;
  OK(connect_result(handle, &comm));
  return comm;
}

void *accept_from(void *listener) {
  void *comm = NULL;
  UNTIL(comm) OK(net_accept(listener, &comm));
  return comm;
}

channel_t channel_over(void *comm, bool sends, size_t size) {
  channel_t channel = {.comm = comm, .sends = sends, .buffer = buffer_new(size)};
  OK(buffer_register(comm, &channel.buffer, &channel.region));
  CHECK(channel.region, "regMr gave a NULL handle");
  return channel;
}

channel_t channel_to(int peer, size_t size) {
  handle_t handle;
  hear(peer, &handle, sizeof handle);
  return channel_over(connect_to(&handle), true, size);
}

channel_t channel_from(int peer, size_t size) {
  handle_t handle;
  void *listener;
  OK(net_listen(&handle, &listener));
  tell(peer, &handle, sizeof handle);
  void *comm = accept_from(listener);
  OK(net_close_listen(listener));
  return channel_over(comm, false, size);
}

channel_t channel_between(size_t size) { return rank == 0 ? channel_to(1, size) : channel_from(0, size); }

// One thread polls both calls, so neither may block.
static void connect_and_accept(handle_t *handle, void *listener, channel_t *out, channel_t *in, size_t size) {
  void *sender = NULL, *receiver = NULL;
  UNTIL(sender && receiver) {
    if (!sender) OK(net_connect(handle, &sender));
    if (!receiver) OK(net_accept(listener, &receiver));
  }
  OK(net_close_listen(listener));
  *out = channel_over(sender, true, size);
  *in = channel_over(receiver, false, size);
}

void channel_to_self(channel_t *out, channel_t *in, size_t size) {
  handle_t handle;
  void *listener;
  OK(net_listen(&handle, &listener));
  connect_and_accept(&handle, listener, out, in, size);
}

void channel_ring(channel_t *to_next, channel_t *from_previous, size_t size) {
  handle_t handle;
  void *listener;
  OK(net_listen(&handle, &listener));
  tell((rank + ranks - 1) % ranks, &handle, sizeof handle);
  hear((rank + 1) % ranks, &handle, sizeof handle);
  connect_and_accept(&handle, listener, to_next, from_previous, size);
}

void channel_release(channel_t *channel) {
  OK(net_deregister(channel->comm, channel->region));
  channel->region = NULL;
}

void channel_close(channel_t *channel) {
  channel_release(channel);
  buffer_free(&channel->buffer);
  OK(channel->sends ? net_close_send(channel->comm) : net_close_recv(channel->comm));
}

int try_post(channel_t *channel, size_t offset, size_t size, int tag, void **request) {
  void *data = channel->buffer.address + offset;
  if (channel->sends) return net_isend(channel->comm, data, size, tag, channel->region, request);
  return net_irecv(channel->comm, 1, &data, &size, &tag, &channel->region, request);
}

void *post(channel_t *channel, size_t offset, size_t size) {
  void *request = NULL;
  UNTIL(request) OK(try_post(channel, offset, size, 0, &request));
  return request;
}

bool is_done(void *request, int *sizes) {
  int done;
  OK(net_test(request, &done, sizes));
  CHECK(done == 0 || done == 1, "test left done at %d", done);
  return done;
}

void await_group(void *request, int *sizes) { UNTIL(is_done(request, sizes)) continue; }

int await(void *request) {
  int size = -1;
  await_group(request, &size);
  return size;
}

int await_result(void *request) {
  int result, done;
  UNTIL((result = net_test(request, &done, NULL)) || done) continue;
  return result;
}

static void *begin_pass(channel_t *channel, size_t size) {
  if (channel->sends) fill(channel->buffer.bytes, size, size);
  else memset(channel->buffer.bytes, POISON, size);
  return post(channel, 0, size);
}

static void end_pass(channel_t *channel, size_t size, void *request) {
  EXPECT(await(request), size);
  expect_filled(channel->buffer.bytes, size, size);
}

void pass(channel_t *channel, size_t size) { end_pass(channel, size, begin_pass(channel, size)); }

void pass_to_self(channel_t *out, channel_t *in, size_t size) {
  void *receive = begin_pass(in, size);
  pass(out, size);
  end_pass(in, size, receive);
}

void exchange_with_self(void) {
  channel_t out, in;
  channel_to_self(&out, &in, MIB);
  checkpoint("connected");
  pass_to_self(&out, &in, 8);
  pass_to_self(&out, &in, MIB);
  channel_close(&out);
  channel_close(&in);
}

// Pieces may land in any order, so this looks all over the buffer.
static bool has_bytes(const buffer_t *buffer) {
  for (size_t at = 0; at < buffer->size; at += 256 * KIB)
    if (((volatile char *)buffer->bytes)[at] != (char)POISON) return true;
  return false;
}

void await_first_bytes(channel_t *in, void **request) {
  UNTIL(has_bytes(&in->buffer))
    if (*request && is_done(*request, NULL)) *request = NULL;
}
