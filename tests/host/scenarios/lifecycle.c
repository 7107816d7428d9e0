// However a job ends, everything that was opened is closed, children before parents.
#include <pthread.h>

#include "../host.h"

static void on_thread(void *(*run)(void *), void *argument) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, run, argument), 0);
  EXPECT(pthread_join(thread, NULL), 0);
}

static bool has_closed(const weft_census *c, const char *kind) {
  for (int ago = 0; ago < WEFT_CLOSES; ago++)
    if (!strncmp(c->latest_closes[ago], kind, strlen(kind))) return true;
  return false;
}

// The ledger counts closes that came too early. This checks the overall shape as well.
static void expect_orderly_closes(void) {
  expect_nothing_left();
  const weft_census *c = census();
  int endpoint = latest_close(c, "endpoint"), cq = latest_close(c, "cq");
  int domain = latest_close(c, "domain"), fabric = latest_close(c, "fabric");
  // Endpoints with connections have an EQ, and the others an AV.
  int peers = latest_close(c, has_closed(c, "eq") ? "eq" : "av");
  CHECK(endpoint > cq && endpoint > peers && cq > domain && peers > domain && domain > fabric,
        "closes ago: endpoint %d, CQ %d, AV or EQ %d, domain %d, fabric %d", endpoint, cq, peers, domain, fabric);
}

// Opens one of everything and closes none: a listener, a half-made connect and, with
// connected=1, a registered connection with a request pending.
static void leave_things_open(void) {
  allow_warnings();
  if (option("connected", 0)) {
    channel_t out, in;
    channel_ring(&out, &in, MIB);
    checkpoint("connected");
    post(&in, 0, MIB);
  }
  handle_t handle;
  void *listener, *comm;
  OK(net_listen(&handle, &listener));
  tell(!rank, &handle, sizeof handle);
  hear(!rank, &handle, sizeof handle);
  OK(net_connect(&handle, &comm));
  CHECK(census()->endpoints > 0, "the ledger shows no endpoint while listening");
  barrier();
}

SCENARIO(ends_by_finalize, 2) {
  plugin_open();
  leave_things_open();
  OK(net_finalize());
  expect_orderly_closes();
  plugin_unload();
}

SCENARIO(ends_by_unload, 2) {
  plugin_open();
  leave_things_open();
  plugin_unload();
  expect_orderly_closes();
}

// With retried=1 the first init fails before any provider has registered its exit handler.
SCENARIO(ends_by_exit, 2) {
  if (option("retried", 0)) {
    setenv("NCCL_NET", "weft", true);  // so that a refusal fails init itself
    plugin_load();
    setenv("WEFT_PROGRESS", "wrong", true);
    EXPECT(net_init(), NCCL_INVALID_ARGUMENT);
    unsetenv("WEFT_PROGRESS");
  }
  atexit(expect_orderly_closes);  // runs after the plugin's handler, which is registered later
  plugin_open();
  if (option("reloaded", 0)) {
    plugin_close();
    plugin_open();
  }
  leave_things_open();
}

static channel_t busy_out, busy_in;

// Polls through the exit, as NCCL's threads do when a program does not destroy its communicators.
static void *keep_calling(void *context_of_main) {
  context = context_of_main;
  stream_t streams[] = {stream_of(&busy_out, 1L << 30, 1), stream_of(&busy_in, 1L << 30, 1)};
  for (handle_t handle;;) {
    for (int i = 0; i < 200; i++) stream_step(&streams[i % 2]);
    void *listener;
    if (net_listen(&handle, &listener) == NCCL_SUCCESS) OK(net_close_listen(listener));
  }
  return NULL;
}

// A program may also destroy its communicators in an exit handler that runs after the plugin's.
static void clean_up_late(void) {
  pause_for(0.05);
  expect_nothing_open();
  OK(net_finalize());
}

SCENARIO(calls_during_exit, 1) {
  atexit(clean_up_late);
  plugin_open();
  allow_warnings();
  channel_to_self(&busy_out, &busy_in, MIB);
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, keep_calling, context), 0);
  pause_for(0.05);
}

// NCCL 2.22 and 2.23 reopen the plugin and skip init.
SCENARIO(reload, 2) {
  for (int round = 0; round < 4; round++) {
    plugin_load();
    if (round % 2 == 0 || abi >= 11) OK(net_init());
    choose_device();
    channel_t channel = channel_between(MIB);
    pass(&channel, MIB);
    channel_close(&channel);
    plugin_unload();
    expect_nothing_left();
  }
}

static void *look_at_devices(void *context_out) {
  OK(net_init());
  choose_device();
  OK(net_properties(device, &(nccl_net_properties_v12_t){0}));
  *(void **)context_out = context;
  return NULL;
}

// The thread that calls init exits, and leaves nothing behind.
SCENARIO(lean_init, 1) {
  plugin_load();
  on_thread(look_at_devices, &context);
  expect_nothing_open();
  EXPECT(STRICT(strict_receives)(), 0);
  exchange_with_self();
  CHECK(STRICT(strict_receives)() > 0, "the strict fabric counts no receives");
  plugin_close();
}

static struct user {
  void *context;
  channel_t out, in;
} users[2];

static void *connect_user(void *argument) {
  struct user *user = argument;
  context = user->context;
  channel_to_self(&user->out, &user->in, 64 * KIB);
  return NULL;
}

// With own_domains=1, each thread has a domain, which outlives the thread and ends with its last user.
SCENARIO(domain_owners, 1) {
  plugin_open();
  users[0].context = users[1].context = context;
  connect_user(&users[0]);
  int one = census()->domains;
  on_thread(connect_user, &users[1]);
  EXPECT(census()->domains, option("own_domains", 0) ? 2 * one : one);

  for (int i = 1; i >= 0; i--) {
    pass_to_self(&users[i].out, &users[i].in, 64 * KIB);
    channel_close(&users[i].out);
    channel_close(&users[i].in);
    if (option("own_domains", 0)) UNTIL(census()->domains == i * one) pause_for(0.005);
  }
  plugin_close();
}

// A connect that succeeded before the close must fail as soon as it is used.
static void expect_rejection(handle_t *handle) {
  void *comm;
  int result = connect_result(handle, &comm);
  if (result == NCCL_SUCCESS) {
    channel_t channel = channel_over(comm, true, MIB);
    result = await_result(post(&channel, 0, MIB));
    channel_close(&channel);
  }
  EXPECT(result, NCCL_REMOTE_ERROR);
}

SCENARIO(listener_closed, 2) {
  plugin_open();
  channel_t bystander = channel_between(KIB);  // keeps the domain alive
  handle_t handle, pending[20];
  if (rank == 1) {
    void *listener;
    OK(net_listen(&handle, &listener));
    tell(0, &handle, sizeof handle);
    barrier();
    OK(net_close_listen(listener));
    barrier();
  } else {
    allow_warnings();
    hear(1, &handle, sizeof handle);
    for (int i = 0; i < COUNT(pending); i++) {
      void *comm;
      pending[i] = handle;
      OK(net_connect(&pending[i], &comm));
    }
    pause_for(patience(0.05));
    barrier();
    barrier();
    double closed = now();
    for (int i = 0; i < COUNT(pending); i++) expect_rejection(&pending[i]);
    void *comm;
    EXPECT(connect_result(&handle, &comm), NCCL_REMOTE_ERROR);
    expect_within(closed, 1, "rejecting the connects");
  }
  pass(&bystander, KIB);
  channel_close(&bystander);
  plugin_close();
}

// Sends that were reported done arrive, though the sender closes and finalizes at once.
SCENARIO(sender_leaves, 2) {
  enum { MESSAGES = 16, SLOT = 256 * KIB };
  plugin_open();
  for (int round = 0; round < 2; round++) {
    channel_t channel = channel_between(MESSAGES * SLOT);
    void *requests[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
      size_t size = i % 4 == 1 ? SLOT : 10 * i;
      if (channel.sends) fill(channel.buffer.bytes + i * SLOT, size, i);
      requests[i] = post(&channel, i * SLOT, size);
    }
    for (int i = 0; channel.sends && i < MESSAGES; i++) await(requests[i]);
    if (channel.sends) channel_close(&channel);
    if (channel.sends && round == 1) plugin_close();
    barrier();
    if (channel.sends) continue;
    for (int i = 0; i < MESSAGES; i++) expect_filled(channel.buffer.bytes + i * SLOT, await(requests[i]), i);
    channel_close(&channel);
  }
  if (rank == 1) plugin_close();
}

// The same for small sends that finished before their receives were posted.
SCENARIO(sender_leaves_early, 2) {
  enum { MESSAGES = 8, SIZE = 100 };
  plugin_open();
  channel_t keeper = channel_between(KIB), channel = channel_between(KIB);
  pass(&channel, SIZE);
  if (channel.sends) {
    allow_warnings();
    long sent = 0;
    for (bool done = true; done && sent < MESSAGES; sent += done) {
      fill(channel.buffer.bytes, SIZE, sent);
      void *request = post(&channel, 0, SIZE);
      for (double end = now() + patience(0.05); !(done = is_done(request, NULL)) && now() < end;) continue;
    }
    channel_close(&channel);
    tell_number(1, sent);
    printf("%ld sends finished ahead of their receives\n", sent);
  } else {
    long sent = hear_number(0);
    pause_for(0.05);
    for (long i = 0; i < sent; i++) {
      EXPECT(await(post(&channel, 0, SIZE)), SIZE);
      expect_filled(channel.buffer.bytes, SIZE, i);
    }
    expect_no_warning();
    allow_warnings();
    EXPECT(await_result(post(&channel, 0, SIZE)), NCCL_REMOTE_ERROR);
    channel_close(&channel);
  }
  barrier();
  channel_close(&keeper);
  plugin_close();
}

// NCCL 2.24 to 2.29 close a comm with user buffers still registered.
SCENARIO(close_while_registered, 1) {
  plugin_open();
  channel_t kept_out, kept_in, out, in;
  channel_to_self(&kept_out, &kept_in, KIB);
  int before = census()->regions;
  channel_to_self(&out, &in, MIB);
  pass_to_self(&out, &in, MIB);
  CHECK(census()->regions > before, "the ledger shows no new registration");
  OK(net_close_send(out.comm));
  OK(net_close_recv(in.comm));
  EXPECT(census()->regions, before);
  pass_to_self(&kept_out, &kept_in, KIB);
  plugin_close();
}

// The kernel proves this death, so it is known long before the peer timeout. A Go test does the killing.
SCENARIO(peer_is_killed, 2) {
  plugin_open();
  allow_warnings();
  channel_t channel = channel_between(MIB);
  pass(&channel, MIB);
  void *receive = channel.sends ? NULL : post(&channel, 0, MIB);
  barrier();
  if (channel.sends) {
    checkpoint("doomed");
    FAIL("this rank was not killed");
  }
  double start = now();
  EXPECT(await_result(receive), NCCL_REMOTE_ERROR);
  printf("the death was reported after %.2f s\n", now() - start);
  expect_warning("has died: nothing listens");
  channel_close(&channel);
  plugin_close();
}
