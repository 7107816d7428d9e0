// Transfers on networks that the test has laid out. It judges the warnings too.
#include "../host.h"

// Messages before and after a checkpoint, at which the test may cut a cable.
SCENARIO(across, 2) {
  allow_warnings();
  plugin_open();
  int count;
  OK(net_devices(&count));
  for (int d = 0; rank == 0 && d < count; d++) {
    nccl_net_properties_v12_t properties;
    OK(net_properties(d, &properties));
    printf("device %s\n", properties.name);
  }
  channel_t channel = channel_between(MIB);
  pass(&channel, MIB);
  if (rank == 0) checkpoint("connected");
  for (int i = 0; i < 8; i++) pass(&channel, MIB);
  if (rank == 0) checkpoint("moved");
  for (int i = 0; i < 8; i++) pass(&channel, MIB);
  barrier();
  channel_close(&channel);
  plugin_close();
}

// The ranks cannot reach each other, and the one that dials must say why.
SCENARIO(unreachable, 2) {
  allow_warnings();
  plugin_open();
  handle_t handle;
  void *comm;
  if (rank == 1) {
    OK(net_listen(&handle, &comm));
    tell(0, &handle, sizeof handle);
  } else {
    hear(1, &handle, sizeof handle);
    CHECK(connect_result(&handle, &comm), "the ranks connected");
  }
  barrier();
  plugin_close();
}
