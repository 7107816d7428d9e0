// Bad input gets a fitting code and one warning that names the cause, and other connections go on.
#include <limits.h>

#include "../host.h"

static void expect_refusal(handle_t *handle, int code, const char *cause) {
  void *comm;
  EXPECT(connect_result(handle, &comm), code);
  CHECK(!comm, "a failed connect left a comm, which NCCL would close twice");
  expect_warning(cause);
}

SCENARIO(bad_handles, 1) {
  plugin_open();
  channel_t out, in;
  channel_to_self(&out, &in, KIB);

  handle_t handle = {0};
  expect_refusal(&handle, NCCL_INVALID_ARGUMENT, "handle");
  fill(handle.bytes, sizeof handle, 1);
  expect_refusal(&handle, NCCL_INVALID_ARGUMENT, "handle");

  // The oldest and newest wire versions follow the magic number.
  enum { VERSIONS_AT = 4 };
  void *listener;
  OK(net_listen(&handle, &listener));
  memset(handle.bytes + VERSIONS_AT, 200, 2);
  expect_refusal(&handle, NCCL_INVALID_USAGE, "version");
  OK(net_close_listen(listener));

  pass_to_self(&out, &in, KIB);
  channel_close(&out);
  channel_close(&in);
  plugin_close();
}

SCENARIO(bad_devices, 1) {
  plugin_open();
  int count, good = device;
  OK(net_devices(&count));
  handle_t handle, unused;
  void *listener, *none;
  OK(net_listen(&handle, &listener));
  const int absent[] = {-1, count, INT_MAX};
  for (int i = 0; i < COUNT(absent); i++) {
    device = absent[i];
    EXPECT(net_properties(device, &(nccl_net_properties_v12_t){0}), NCCL_INVALID_ARGUMENT);
    expect_warning("device");
    EXPECT(net_listen(&unused, &none), NCCL_INVALID_ARGUMENT);
    CHECK(!none, "a failed listen left a listener");
    expect_warning("device");
    expect_refusal(&handle, NCCL_INVALID_ARGUMENT, "device");
  }
  device = good;
  OK(net_close_listen(listener));
  plugin_close();
}

SCENARIO(bad_arguments, 1) {
  plugin_open();
  channel_t out, in;
  channel_to_self(&out, &in, KIB);
  void *nothing, *data[GROUP + 1] = {0};
  size_t sizes[GROUP + 1] = {0};
  int tags[GROUP + 1] = {0};

  EXPECT(net_irecv(in.comm, 0, data, sizes, tags, data, &nothing), NCCL_INVALID_ARGUMENT);
  expect_warning("group");
  EXPECT(net_irecv(in.comm, GROUP + 1, data, sizes, tags, data, &nothing), NCCL_INVALID_ARGUMENT);
  expect_warning("group");
  EXPECT(try_post(&out, 0, -1, 0, &nothing), NCCL_INVALID_ARGUMENT);
  expect_warning("-1 bytes");
  EXPECT(try_post(&in, 0, -1, 0, &nothing), NCCL_INVALID_ARGUMENT);
  expect_warning("-1 bytes");
  EXPECT(net_isend(in.comm, in.buffer.address, 1, 0, in.region, &nothing), NCCL_INVALID_USAGE);
  expect_warning("receiving");
  EXPECT(net_isend(NULL, out.buffer.address, 1, 0, out.region, &nothing), NCCL_INVALID_ARGUMENT);
  expect_warning("NULL");
  EXPECT(net_register(in.comm, in.buffer.address, KIB, 64, &nothing), NCCL_INVALID_ARGUMENT);
  expect_warning("type");
  EXPECT(net_accept(NULL, &nothing), NCCL_INVALID_ARGUMENT);
  expect_warning("listener");
  if (!option("gpu", 0)) {
    EXPECT(net_register(in.comm, in.buffer.address, KIB, NCCL_PTR_CUDA, &nothing), NCCL_INVALID_ARGUMENT);
    CHECK(!nothing, "a failed regMr left a handle");
    expect_warning("GPU");
  }
  pass_to_self(&out, &in, KIB);

  // What NCCL passes after a failure.
  OK(net_deregister(in.comm, NULL));
  OK(net_deregister(NULL, NULL));
  OK(net_close_send(NULL));
  OK(net_close_recv(NULL));
  OK(net_close_listen(NULL));
  channel_close(&out);
  channel_close(&in);
  OK(net_close_send(out.comm));
  plugin_close();
}

// Small and large messages take different paths, and either end may post first.
SCENARIO(too_large, 2) {
  static const struct {
    size_t message, room;
  } cases[] = {{1, 0}, {101, 100}, {MIB, 100}, {MIB + 1, MIB}};
  plugin_open();
  if (rank == 0) allow_warnings();
  channel_t bystander = channel_between(64 * KIB);
  for (int i = 0; i < 2 * COUNT(cases); i++) {
    size_t message = cases[i / 2].message, room = cases[i / 2].room;
    channel_t channel = channel_between(2 * MIB);
    if (channel.sends) fill(channel.buffer.bytes, message, i);
    if (i % 2 != rank) barrier();
    void *request = post(&channel, 0, channel.sends ? message : room);
    if (i % 2 == rank) pause_for(0.005), barrier();
    int result = await_result(request);  // a small send may be done before anyone knows
    if (!channel.sends) {
      EXPECT(result, NCCL_INVALID_USAGE);
      expect_warning("met a receive of only");
      expect_poison(channel.buffer.bytes + room, channel.buffer.size - room);
    }
    barrier();
    channel_close(&channel);
    pass(&bystander, 64 * KIB);
  }
  channel_close(&bystander);
  plugin_close();
}

// The test sets a variable to a value that cannot work. Once that is gone, init succeeds.
SCENARIO(bad_setting, 1) {
  setenv("NCCL_NET", "weft", true);  // so that a refusal fails init itself
  plugin_load();
  for (int attempt = 0; attempt < 2; attempt++) {
    EXPECT(net_init(), option("code", -1));
    CHECK(!context, "a failed init left a context");
    expect_warning(text_option("cause", "?"));
    OK(net_finalize());  // NCCL 2.28 and 2.29 do this
    expect_nothing_left();
  }
  if (text_option("unset", NULL)) {
    unsetenv(text_option("unset", NULL));
    OK(net_init());
    exchange_with_self();
  }
  plugin_close();
}

// The test gives the ranks different protocols.
SCENARIO(disagreement, 2) {
  plugin_open();
  handle_t handle;
  void *listener = NULL;
  if (rank == 1) {
    OK(net_listen(&handle, &listener));
    tell(0, &handle, sizeof handle);
    void *comm;
    int result;
    UNTIL((result = net_accept(listener, &comm))) continue;
    EXPECT(result, NCCL_INVALID_USAGE);
    expect_warning("protocol");
  } else {
    hear(1, &handle, sizeof handle);
    expect_refusal(&handle, NCCL_INVALID_USAGE, "protocol");
  }
  barrier();
  OK(net_close_listen(listener));
  plugin_close();
}

// The test has taken the core away, or swapped it.
SCENARIO(bad_core, 1) {
  plugin_load();
  EXPECT(net_init(), NCCL_SYSTEM_ERROR);
  expect_warning(text_option("cause", "?"));
  OK(net_finalize());
  plugin_unload();
}
