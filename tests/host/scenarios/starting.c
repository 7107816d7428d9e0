// What NCCL meets when the plugin starts on a host that is not as it should be.
#include "../host.h"

static void expect_refusal_to_connect(void) {
  handle_t handle = {0};
  void *nothing;
  EXPECT(net_connect(&handle, &nothing), option("code", -1));
  expect_warning(text_option("cause", "?"));
  EXPECT(net_listen(&handle, &nothing), option("code", -1));
  expect_warning(text_option("cause", "?"));
  CHECK(!nothing, "a failed listen left a listener");
}

// Without NCCL_NET, a failed init would send NCCL to its sockets.
SCENARIO(refusal_stops_the_job, 1) {
  plugin_open();
  expect_warning(text_option("cause", "?"));
  if (abi == 9 || abi == 10) OK(net_fuse(1, (int[]){0}, &device));
  nccl_net_properties_v12_t properties;
  OK(net_properties(device, &properties));
  CHECK(properties.speed > 0 && properties.max_p2p_bytes > 0, "NCCL would not use this device");
  expect_refusal_to_connect();
  expect_nothing_left();

  // NCCL has counted one device, so a second communicator must not be given the real ones.
  unsetenv(text_option("unset", "?"));
  void *first = context;
  OK(net_init());
  expect_refusal_to_connect();
  OK(net_finalize());
  context = first;
  plugin_close();

  plugin_open();
  if (text_option("unset", NULL)) exchange_with_self();
  else expect_warning(text_option("cause", "?"));
  plugin_close();
}

// Prints the domains that a start has opened and closed again.
SCENARIO(opens_few_nics, 1) {
  plugin_open();
  const weft_census *c = census();
  for (int i = 0; i < WEFT_CLOSES; i++)
    if (!strncmp(c->latest_closes[i], "domain", strlen("domain"))) printf("tried %s\n", c->latest_closes[i]);
  plugin_close();
}

static int total_speed(void) {
  int count, megabits = 0;
  OK(net_devices(&count));
  for (int d = 0; d < count; d++) {
    nccl_net_properties_v12_t properties;
    OK(net_properties(d, &properties));
    megabits += properties.speed;
  }
  return megabits;
}

// Makes the Nth libfabric call of a start fail, for every N. A start that succeeds has every NIC.
SCENARIO(busy_nic, 1) {
  setenv("NCCL_NET", "weft", true);
  plugin_open();
  int whole = total_speed(), survived = 0;
  OK(net_finalize());
  allow_warnings();
  for (long n = 1;; n++) {
    STRICT(strict_fail_call)(n);
    int result = net_init();
    if (!result) EXPECT(total_speed(), whole);
    OK(net_finalize());
    if (!STRICT(strict_failed_call)()) break;
    survived += !result;
  }
  CHECK(survived > 0, "no start outlived a failure");
  plugin_unload();
}

// The test takes a NIC away between the start and the first connection.
SCENARIO(nic_lost_after_start, 1) {
  plugin_open();
  checkpoint("started");
  exchange_with_self();
  expect_warning("takes its rail");
  plugin_close();
}

// Rank 0 aborts, and rank 1 does so a little later without having asked how its request fared.
SCENARIO(quiet_abort, 2) {
  plugin_open();
  channel_t channel = channel_between(4 * MIB);
  pass(&channel, MIB);
  if (rank == 1) post(&channel, 0, MIB);
  barrier();
  if (rank == 1) barrier(), pause_for(0.1);
  channel_close(&channel);
  plugin_close();
  if (rank == 0) barrier();
}
