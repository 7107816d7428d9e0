// Traffic that meets faults of the EFA provider, though it is legal on any.
#include "../host.h"

// The ranks have no connection for long enough to forget each other, and then connect again.
SCENARIO(reconnect_after_rest, 2) {
  plugin_open();
  for (int round = 0; round < 2; round++) {
    if (round > 0) pause_for(12);
    channel_t channel = channel_between(MIB);
    pass(&channel, MIB);
    channel_close(&channel);
  }
  plugin_close();
}

// A message is sent during an outage that outlasts the NIC's retries. The test
// cuts the link at "connected" and mends it at "sent".
SCENARIO(send_during_outage, 2) {
  plugin_open();
  allow_warnings();
  channel_t channel = channel_between(MIB);
  pass(&channel, MIB);
  barrier();
  if (rank == 0) checkpoint("connected");
  barrier();
  if (channel.sends) fill(channel.buffer.bytes, MIB, 7);
  void *request = post(&channel, 0, MIB);
  barrier();
  if (rank == 0) checkpoint("sent");
  EXPECT(await(request), MIB);
  expect_filled(channel.buffer.bytes, MIB, 7);
  // These take more slots than a peer may hold, so the spare endpoint's sends must be seen to end.
  for (int i = 0; i < 500; i++) pass(&channel, 100);
  channel_close(&channel);
  plugin_close();
}

// Thousands of writes land while their receiver is frozen. The test waits for them at "sent".
SCENARIO(crowded_receiver, 2) {
  enum { CONNECTIONS = 300, SIZE = 16 * KIB };
  static channel_t channels[CONNECTIONS];
  static void *requests[CONNECTIONS * DEPTH];
  plugin_open();
  channel_t first = channel_between(MIB);
  for (int i = 0; i < CONNECTIONS; i++) channels[i] = channel_between(SIZE);
  for (int i = 0; rank == 1 && i < COUNT(requests); i++) requests[i] = post(&channels[i / DEPTH], 0, SIZE);
  pass(&first, MIB);  // its offer comes behind all the others
  barrier();
  if (rank == 0) {
    freeze(1);
    for (int i = 0; i < COUNT(requests); i++) requests[i] = post(&channels[i / DEPTH], 0, SIZE);
    checkpoint("sent");
    thaw(1);
  }
  for (int i = 0; i < COUNT(requests); i++) EXPECT(await(requests[i]), SIZE);
  for (int i = 0; i < CONNECTIONS; i++) channel_close(&channels[i]);
  channel_close(&first);
  plugin_close();
}
