// How costs grow with what is open.
#include "bench.h"

enum { FEW = 10, MANY = 10000, REGIONS_MAX = 100000, REGION_BYTES = 64 };

// Connections from rank 0 to rank 1.
static struct crowd {
  handle_t handles[MANY];
  void *listeners[MANY], *comms[MANY], *regions[MANY], *receives[MANY];
  int count;
} *crowd;

static link_t begin(void) {
  crowd = allocate(sizeof *crowd);
  start_plugin();
  return link_open(PING_PONG_BUFFER);
}

static void end(link_t *link) {
  barrier();
  link_close(link);
  OK(net_finalize());
}

// A message each way, behind whatever the plugin still has to tell the other rank.
static void settle(link_t *link) { stream(link, 1, 8, 1); }

// Like NCCL, it polls all the handshakes in turn.
static void grow_to(int count) {
  int first = crowd->count;
  size_t bytes = (count - first) * sizeof(handle_t);
  for (int i = first; rank == 1 && i < count; i++) OK(net_listen(&crowd->handles[i], &crowd->listeners[i]));
  rank == 1 ? tell(0, crowd->handles + first, bytes) : hear(1, crowd->handles + first, bytes);
  while (crowd->count < count)
    for (int i = first; i < count; i++) {
      void **comm = &crowd->comms[i];
      if (*comm) continue;
      OK(rank == 0 ? net_connect(&crowd->handles[i], comm) : net_accept(crowd->listeners[i], comm));
      if (*comm && rank == 1) OK(net_close_listen(crowd->listeners[i]));
      crowd->count += *comm != NULL;
    }
}

static void shrink_to(int count) {
  for (int i = count; i < crowd->count; i++) {
    OK(rank == 0 ? net_close_send(crowd->comms[i]) : net_close_recv(crowd->comms[i]));
    crowd->comms[i] = NULL;
  }
  crowd->count = count;
}

// Lets post_send and post_recv use one of the crowd.
static link_t member(int i) {
  return (link_t){crowd->comms[i], crowd->comms[i], crowd->regions[i], crowd->regions[i], NULL, 0};
}

static void post_receives(char *bytes) {
  for (int i = 0; i < crowd->count; i++) {
    OK(net_register(crowd->comms[i], bytes + i, 1, NCCL_PTR_HOST, &crowd->regions[i]));
    link_t one = member(i);
    if (rank == 1) crowd->receives[i] = post_recv(&one, bytes + i, 1);
  }
}

static void fill_receives(char *bytes) {
  for (int i = 0; i < crowd->count; i++) {
    link_t one = member(i);
    spin_on(rank == 0 ? post_send(&one, bytes + i, 1) : crowd->receives[i]);
    OK(net_deregister(crowd->comms[i], crowd->regions[i]));
  }
}

typedef struct {
  double latency, streamed;
} cost_t;

// The stream gives a mean, so work that is done only now and then counts too.
static cost_t cost_of_a_message(link_t *link) {
  settle(link);
  return (cost_t){ping_pong(link, 8, amount(5000)).median, stream(link, 1, 256, amount(100000))};
}

SCENARIO(idle_connections, 2) {
  static char bytes[MANY];
  link_t link = begin();
  int many = FEW + amount(MANY - FEW);
  grow_to(FEW);
  cost_of_a_message(&link);
  cost_t before = cost_of_a_message(&link);

  double resident = resident_bytes();
  grow_to(many);
  cost_t idle = cost_of_a_message(&link);
  report("memory", larger_of_both(resident_bytes() - resident) / (many - FEW) / KIB);

  post_receives(bytes);
  cost_t waiting = cost_of_a_message(&link);
  fill_receives(bytes);

  // The few are timed on both sides of the many, so that drift cancels.
  shrink_to(FEW);
  cost_t after = cost_of_a_message(&link);
  report("latency-few", (before.latency + after.latency) / 2);
  report("latency-idle", idle.latency);
  report("latency-waiting", waiting.latency);
  report("stream-few", (before.streamed + after.streamed) / 2);
  report("stream-idle", idle.streamed);
  report("stream-waiting", waiting.streamed);
  shrink_to(0);
  end(&link);
}

static void report_each(const char *what, int size, double seconds) {
  char name[64];
  snprintf(name, sizeof name, "%s-%d", what, size);
  report(name, seconds / amount(size) * 1e6);
}

static void time_connections(link_t *link, int size) {
  settle(link);
  double start = now();
  grow_to(amount(size));
  settle(link);
  double grown = now();
  shrink_to(0);
  settle(link);
  double shrunk = now();
  report_each("connect", size, grown - start);
  report_each("close", size, shrunk - grown);
}

// All are held at once, none lies inside another, and they come and go in random order.
static double time_registrations(link_t *link, int size) {
  static void *regions[REGIONS_MAX];
  static int arrivals[REGIONS_MAX], departures[REGIONS_MAX];
  static char memory[REGIONS_MAX][REGION_BYTES];
  int count = amount(size);
  shuffle(arrivals, count);
  shuffle(departures, count);
  double start = now();
  for (int *i = arrivals; i < arrivals + count; i++)
    OK(net_register(link->recv, memory[*i], REGION_BYTES, NCCL_PTR_HOST, &regions[*i]));
  double made = now();
  for (int *i = departures; i < departures + count; i++) OK(net_deregister(link->recv, regions[*i]));
  double released = now();
  report_each("register", size, made - start);
  report_each("deregister", size, released - made);
  return released - start;
}

SCENARIO(set_up, 2) {
  link_t link = begin();
  grow_to(FEW);
  shrink_to(0);
  time_connections(&link, 1000);
  time_connections(&link, 3000);
  time_connections(&link, MANY);
  if (rank == 0) {
    time_registrations(&link, 10000);
    time_registrations(&link, 30000);
    report("70000-registrations", time_registrations(&link, 70000));
    time_registrations(&link, REGIONS_MAX);
  }
  end(&link);
}
