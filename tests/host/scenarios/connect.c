// Devices, connecting, contexts and threads.
#include <pthread.h>

#include "../host.h"

// Prints the devices, for the test to compare with the interfaces that it made.
SCENARIO(properties, 1) {
  plugin_open();
  int count;
  OK(net_devices(&count));
  nccl_net_properties_v12_t all[count];
  for (int d = 0; d < count; d++) OK(net_properties(d, &all[d]));
  plugin_close();  // the strings must outlive even this

  for (int d = 0; d < count; d++) {
    const nccl_net_properties_v12_t *p = &all[d];
    for (int other = 0; other < d; other++)
      CHECK(strcmp(all[other].name, p->name) && all[other].guid != p->guid, "devices %d and %d look alike", other, d);
    CHECK(p->name[0] && (!p->pci_path || p->pci_path[0] == '/'), "device %d has a bad name or PCI path", d);
    CHECK(p->speed > 0 && p->latency >= 0 && p->max_comms >= 2500, "device %d has a bad speed, latency or limit", d);
    CHECK(p->max_p2p_bytes >= 1 << 30 && p->max_p2p_bytes <= 1ul << 40, "maxP2pBytes is %zu", p->max_p2p_bytes);
    CHECK(p->v_props.ndevs == 1 && p->v_props.devs[0] == d, "device %d is not its own only member", d);
    EXPECT(p->max_coll_bytes == p->max_p2p_bytes, true);
    EXPECT(p->ptr_support & ~(NCCL_PTR_CUDA | NCCL_PTR_DMABUF), NCCL_PTR_HOST);
    EXPECT(p->port, 1);
    EXPECT(p->max_recvs, GROUP);
    EXPECT(p->max_multi_request_size, 1);
    EXPECT(p->force_flush | p->net_device_type | p->net_device_version, 0);
    EXPECT(p->rail_id & p->plane_id, NCCL_NET_ID_UNDEF);
    EXPECT(p->reg_is_global, 0);
    printf("device %s pointers=%d guid=%lx\n", p->name, p->ptr_support, p->guid);
  }
}

// NCCL compares the name before it calls init.
SCENARIO(name, 1) {
  plugin_load();
  printf("name %s\n", net_name());
  plugin_unload();
}

SCENARIO(to_self, 1) {
  plugin_open();
  exchange_with_self();
  plugin_close();
}

// Each connect starts from a fresh copy of the one handle.
SCENARIO(several_accepts, 2) {
  plugin_open();
  handle_t handle;
  void *listener = NULL;
  if (rank == 1) OK(net_listen(&handle, &listener));
  rank == 1 ? tell(0, &handle, sizeof handle) : hear(1, &handle, sizeof handle);
  channel_t channels[5];
  for (int i = 0; i < COUNT(channels); i++) {
    handle_t copy = handle;
    channels[i] = channel_over(rank == 0 ? connect_to(&copy) : accept_from(listener), rank == 0, 100 * KIB);
  }
  OK(net_close_listen(listener));
  for (int i = 0; i < COUNT(channels); i++) {
    pass(&channels[i], 20 * KIB * i + 1);
    channel_close(&channels[i]);
  }
  plugin_close();
}

// Finalizing one context reaps all that it left open, and nothing of the other's.
SCENARIO(contexts, 2) {
  plugin_open();
  void *kept_context = context;
  channel_t kept = channel_between(STREAM_DEPTH * 64 * KIB);
  pass(&kept, 64 * KIB);
  int regions = census()->regions;
  handle_t handle, kept_handle;
  void *listener, *kept_listener, *comm;
  OK(net_listen(&kept_handle, &kept_listener));

  OK(net_init());
  CHECK(context != kept_context, "two contexts are the same");
  channel_t reaped = channel_between(MIB);
  pass(&reaped, MIB);
  OK(net_listen(&handle, &listener));
  OK(net_connect(&kept_handle, &comm));
  barrier();
  OK(net_finalize());
  buffer_free(&reaped.buffer);
  EXPECT(census()->regions, regions);
  EXPECT(net_listen(&(handle_t){0}, &listener), NCCL_INVALID_ARGUMENT);
  expect_warning("context");

  context = kept_context;
  run_stream(&kept, 100, 1);
  OK(net_accept(kept_listener, &comm));
  OK(net_close_recv(comm));
  channel_t later = channel_between(KIB);
  pass(&later, KIB);
  channel_close(&later);
  allow_warnings();
  EXPECT(connect_result(&handle, &comm), NCCL_REMOTE_ERROR);  // its listener was reaped
  channel_close(&kept);
  plugin_close();
}

enum { THREADS = 4 };

static struct worker {
  pthread_t thread;
  void *context, *listener;
  handle_t handle;
  channel_t channel;
  bool finished;
} workers[THREADS];

static void *move_data(void *argument) {
  struct worker *w = argument;
  run_stream(&w->channel, amount(600), w - workers);
  __atomic_store_n(&w->finished, true, __ATOMIC_RELEASE);
  return NULL;
}

// NCCL's service thread connects, then registers on a comm while the progress thread uses it.
static void *serve(void *argument) {
  struct worker *w = argument;
  context = w->context;
  w->channel = channel_over(w->listener ? accept_from(w->listener) : connect_to(&w->handle), !w->listener, MIB);
  OK(net_close_listen(w->listener));
  pthread_t mover;
  EXPECT(pthread_create(&mover, NULL, move_data, w), 0);
  buffer_t extra = buffer_new(64 * KIB);
  while (!__atomic_load_n(&w->finished, __ATOMIC_ACQUIRE)) {
    void *region;
    OK(buffer_register(w->channel.comm, &extra, &region));
    OK(net_deregister(w->channel.comm, region));
    pause_for(patience(0.0005));
  }
  EXPECT(pthread_join(mover, NULL), 0);
  buffer_free(&extra);
  channel_close(&w->channel);
  return NULL;
}

SCENARIO(threads, 2) {
  plugin_open();
  for (struct worker *w = workers; w < workers + THREADS; w++) {
    w->context = context;
    if ((w - workers) % 2 == rank) {
      OK(net_listen(&w->handle, &w->listener));
      tell(!rank, &w->handle, sizeof w->handle);
    } else {
      hear(!rank, &w->handle, sizeof w->handle);
    }
  }
  for (int i = 0; i < THREADS; i++) EXPECT(pthread_create(&workers[i].thread, NULL, serve, &workers[i]), 0);
  for (int i = 0; i < THREADS; i++) EXPECT(pthread_join(workers[i].thread, NULL), 0);
  plugin_close();
}
