// Failures inside the plugin and below it.
#include <sys/mman.h>

#include "../host.h"

typedef struct {
  void *listener;
  channel_t out, in;
} attempt_t;

static int try_connecting(attempt_t *a) {
  handle_t handle;
  int result = net_listen(&handle, &a->listener);
  UNTIL(result || (a->out.comm && a->in.comm)) {
    if (!a->out.comm) result = net_connect(&handle, &a->out.comm);
    if (!a->in.comm && !result) result = net_accept(a->listener, &a->in.comm);
  }
  return result;
}

static int try_passing(attempt_t *a, size_t size) {
  void *requests[2];
  fill(a->out.buffer.bytes, size, size);
  memset(a->in.buffer.bytes, POISON, size);
  int result = try_post(&a->in, 0, size, 0, &requests[0]);
  if (!result) result = try_post(&a->out, 0, size, 0, &requests[1]);
  for (int i = 0; i < 2 && !result; i++) result = await_result(requests[i]);
  if (!result) expect_filled(a->in.buffer.bytes, size, size);
  return result;
}

// Stops at the first error and cleans up as NCCL does, with whatever it has got by then.
static int try_connection(void) {
  enum { SIZE = 128 * KIB };
  attempt_t a = {.out = {.sends = true, .buffer = buffer_new(SIZE)}, .in = {.buffer = buffer_new(SIZE)}};
  int result = try_connecting(&a);
  OK(net_close_listen(a.listener));
  if (!result) result = buffer_register(a.out.comm, &a.out.buffer, &a.out.region);
  if (!result) result = buffer_register(a.in.comm, &a.in.buffer, &a.in.region);
  if (!result) result = try_passing(&a, 8);
  if (!result) result = try_passing(&a, SIZE);
  channel_close(&a.out);
  channel_close(&a.in);
  return result;
}

// A failed trial of GPU memory does not fail init, but shows in the properties.
static bool try_init(void) {
  if (net_init()) return false;
  choose_device();
  nccl_net_properties_v12_t properties;
  OK(net_properties(device, &properties));
  return !option("gpu", 0) || properties.ptr_support & NCCL_PTR_CUDA;
}

// Makes the Nth libfabric call of a whole life fail, for every N. Whatever that breaks works when tried again.
SCENARIO(sweep, 1) {
  setenv("NCCL_NET", "weft", true);  // so that a refusal fails init itself
  plugin_load();
  allow_warnings();
  long lives = 0, visible = 0;
  for (const char *failed = ""; failed;) {
    STRICT(strict_fail_call)(++lives);
    if (!try_init()) {
      OK(net_finalize());
      expect_nothing_left();
      CHECK(try_init(), "init does not work since call %ld, %s, failed", lives, STRICT(strict_failed_call)());
      visible++;
    }
    if (try_connection()) {
      CHECK(!try_connection(), "nothing works since call %ld, %s, failed", lives, STRICT(strict_failed_call)());
      visible++;
    }
    OK(net_finalize());
    failed = STRICT(strict_failed_call)();
    if (option("verbose", 0)) printf("call %ld: %s\n", lives, failed ? failed : "none");
    expect_nothing_left();
  }
  plugin_unload();
  printf("failed each of %ld calls; the host saw %ld of the failures\n", lives - 1, visible);
  CHECK(visible >= 10, "too few failures reached the host for the injection to be working");
}

SCENARIO(refused_registration, 1) {
  plugin_open();
  channel_t out, in;
  channel_to_self(&out, &in, KIB);
  int before = census()->objects;
  buffer_t large = buffer_new(16 * MIB);
  void *region;
  STRICT(strict_limit_registrations)(8 * MIB);
  EXPECT(buffer_register(in.comm, &large, &region), NCCL_SYSTEM_ERROR);
  CHECK(!region, "a failed regMr left a handle");
  expect_warning("16777216");
  CHECK(was_logged("ulimit -l"), "the warning does not mention the locked-memory limit");
  EXPECT(census()->objects, before);
  pass_to_self(&out, &in, KIB);

  STRICT(strict_limit_registrations)(0);
  OK(buffer_register(in.comm, &large, &region));
  plugin_close();
}

// A small send from memory that cannot be read makes Go panic inside a turn, as it copies.
SCENARIO(panic_in_turn, 1) {
  plugin_open();
  allow_warnings();
  channel_t out, in;
  channel_to_self(&out, &in, KIB);
  void *region, *send, *receive = post(&in, 0, KIB);
  void *unreadable = mmap(NULL, 64, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  OK(net_register(out.comm, unreadable, 64, NCCL_PTR_HOST, &region));
  OK(net_isend(out.comm, unreadable, 64, 0, region, &send));
  EXPECT(await_result(send), NCCL_INTERNAL_ERROR);
  CHECK(await_result(receive), "a receive succeeded, though its send did not");
  CHECK(was_logged("panic"), "the panic was not logged");
  OK(net_deregister(out.comm, region));
  channel_close(&out);
  channel_close(&in);
  UNTIL(!try_connection()) pause_for(0.02);  // a restart backs off
  plugin_close();
}
