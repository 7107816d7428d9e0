// Fused devices. The test provides several interfaces.
#include <signal.h>

#include "../host.h"

static int device_count(void) {
  int count;
  OK(net_devices(&count));
  return count;
}

static void expect_fused(int fused, int first, int second) {
  nccl_net_properties_v12_t a, b, both;
  OK(net_properties(first, &a));
  OK(net_properties(second, &b));
  OK(net_properties(fused, &both));
  EXPECT(both.speed, a.speed + b.speed);
  EXPECT(both.v_props.ndevs, 2);
  EXPECT(both.v_props.devs[0], first);
  EXPECT(both.v_props.devs[1], second);
  // NCCL finds a place for a new name only under a PCI device.
  if (a.pci_path) CHECK(strcmp(both.name, a.name) && strcmp(both.name, b.name), "the fused device has a member's name");
  else CHECK(!strcmp(both.name, a.name), "NCCL would lose %s, which is on no PCI bus", both.name);
  device = fused;
  exchange_with_self();
}

SCENARIO(fuse, 1) {
  plugin_open();
  int physical = device_count(), fused, single;
  OK(net_fuse(2, (int[]){0, 1}, &fused));
  EXPECT(fused, physical);
  expect_fused(fused, 0, 1);

  // NCCL 2.24 to 2.26 also offer groups of one.
  OK(net_fuse(1, (int[]){1}, &single));
  nccl_net_properties_v12_t properties;
  OK(net_properties(single, &properties));
  EXPECT(properties.v_props.ndevs, 1);
  EXPECT(properties.v_props.devs[0], 1);
  nccl_net_properties_v12_t member;
  OK(net_properties(1, &member));
  CHECK(!strcmp(properties.name, member.name), "NCCL would count %s and %s as two NICs", member.name, properties.name);

  int all = device_count(), none;
  EXPECT(net_fuse(2, (int[]){0, 99}, &none), NCCL_INVALID_ARGUMENT);
  expect_warning("99");
  EXPECT(net_fuse(0, NULL, &none), NCCL_INVALID_ARGUMENT);
  expect_warning("fuse");
  EXPECT(device_count(), all);

  // An NCCL that remembers its fused devices goes on to use them.
  OK(net_finalize());
  OK(net_init());
  expect_fused(fused, 0, 1);
  EXPECT(device_count(), all);

  // One that has forgotten them counts the devices straight after init, though the plugin stayed loaded.
  OK(net_finalize());
  OK(net_init());
  EXPECT(device_count(), abi <= 10 ? all : physical);
  OK(net_fuse(2, (int[]){0, 1}, &fused));
  EXPECT(fused, physical);

  // Only the releases of NCCL that speak v9 and v10 remember them across an unload.
  plugin_close();
  plugin_open();
  EXPECT(device_count(), abi <= 10 ? all : physical);
  if (abi <= 10) expect_fused(fused, 0, 1);
  plugin_close();
}

// Messages of one size, for the test to see which interfaces carry them.
SCENARIO(bulk, 2) {
  size_t size = option("size", 4 * MIB);
  plugin_open();
  channel_t channel = channel_between(size);
  pass(&channel, size);
  checkpoint("connected");
  for (int i = 0; i < option("messages", 8); i++) pass(&channel, size);
  barrier();
  checkpoint("moved");
  channel_close(&channel);
  plugin_close();
}

static volatile sig_atomic_t told;

static void note_signal(int signal) { told = true; }

// Checked messages flow, whatever the test does to the rails, until it sends rank 0 SIGUSR1.
SCENARIO(bulk_until_told, 2) {
  plugin_open();
  allow_warnings();
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = note_signal, .sa_flags = SA_RESTART | SA_ONSTACK}, NULL);
  channel_t channel = channel_between(MIB);
  if (rank == 0) checkpoint("flowing");
  for (bool last = false; !last;) {
    pass(&channel, MIB);
    last = rank == 0 ? told : hear_number(0);
    if (rank == 0) tell_number(1, last);
  }
  channel_close(&channel);
  plugin_close();
}

// A rail fails between a receive into GPU memory and its flush.
SCENARIO(flush_after_failure, 2) {
  plugin_open();
  allow_warnings();
  channel_t channel = channel_between(MIB);
  for (int round = 0; round < 3; round++) {
    pass(&channel, MIB);
    if (channel.sends) continue;
    if (round == 0) checkpoint("received");
    void *data = channel.buffer.address, *request;
    OK(net_iflush(channel.comm, 1, &data, (int[]){MIB}, &channel.region, &request));
    CHECK(request, "GPU memory was not flushed");
    OK(await_result(request));
  }
  channel_close(&channel);
  plugin_close();
}
