// How costs grow with what is open.
#include "bench.h"

enum { FEW = 10, MANY = 10000, REGIONS_MAX = 100000, REGION_BYTES = 64 };

// Connections from the leader to its peer.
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
  for (int i = first; !LEADS && i < count; i++) OK(net_listen(&crowd->handles[i], &crowd->listeners[i]));
  LEADS ? hear(PEER, crowd->handles + first, bytes) : tell(PEER, crowd->handles + first, bytes);
  while (crowd->count < count)
    for (int i = first; i < count; i++) {
      void **comm = &crowd->comms[i];
      if (*comm) continue;
      OK(LEADS ? net_connect(&crowd->handles[i], comm) : net_accept(crowd->listeners[i], comm));
      if (*comm && !LEADS) OK(net_close_listen(crowd->listeners[i]));
      crowd->count += *comm != NULL;
    }
}

static void shrink_to(int count) {
  for (int i = count; i < crowd->count; i++) {
    OK(LEADS ? net_close_send(crowd->comms[i]) : net_close_recv(crowd->comms[i]));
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
    if (!LEADS) crowd->receives[i] = post_recv(&one, bytes + i, 1);
  }
}

static void fill_receives(char *bytes) {
  for (int i = 0; i < crowd->count; i++) {
    link_t one = member(i);
    spin_on(LEADS ? post_send(&one, bytes + i, 1) : crowd->receives[i]);
    OK(net_deregister(crowd->comms[i], crowd->regions[i]));
  }
}

// Ranks 0 and 1 have many connections, and ranks 2 and 3 a few.
#define CROWDED (rank < 2)
#define COUNTERPART (rank ^ 2)

typedef struct {
  double latency, streamed;
} cost_t;

// The other pair is stopped meanwhile, so that its timers are charged to it alone.
static cost_t time_slice(link_t *link) {
  freeze(COUNTERPART);
  settle(link);
  cost_t cost = {ping_pong(link, 8, amount(1000)).median, stream(link, 1, 256, amount(20000))};
  larger_of_both(0);  // the peer has finished too
  thaw(COUNTERPART);
  return cost;
}

// The pairs take short turns, so that the machine's drift falls on both alike.
// The stream gives a mean, so work that is done only now and then counts too.
static void compare_pairs(link_t *link, const char *state) {
  enum { SLICES = 12 };
  double latencies[SLICES], streamed = 0;
  barrier();
  for (int i = 0; i < SLICES; i++) {
    if (!CROWDED) tell_number(COUNTERPART, i);
    hear_number(COUNTERPART);
    cost_t cost = time_slice(link);
    if (CROWDED) tell_number(COUNTERPART, i);
    latencies[i] = cost.latency, streamed += cost.streamed / SLICES;
  }
  cost_t mine = {percentile(latencies, SLICES, 50), streamed}, few;
  if (!CROWDED) return tell(COUNTERPART, &mine, sizeof mine);
  hear(COUNTERPART, &few, sizeof few);
  report(name_of("latency-many-%s", state), mine.latency);
  report(name_of("latency-few-%s", state), few.latency);
  report(name_of("stream-many-%s", state), mine.streamed);
  report(name_of("stream-few-%s", state), few.streamed);
}

SCENARIO(idle_connections, 4) {
  static char bytes[MANY];
  link_t link = begin();
  int added = amount(MANY - FEW);
  grow_to(FEW);
  stream(&link, 1, 256, amount(20000));
  double resident = resident_bytes();
  if (CROWDED) grow_to(FEW + added);
  compare_pairs(&link, "idle");
  report("memory", larger_of_both(resident_bytes() - resident) / added / KIB);

  post_receives(bytes);
  compare_pairs(&link, "waiting");
  fill_receives(bytes);
  shrink_to(0);
  end(&link);
}

static void report_each(const char *what, int size, double seconds) {
  report(name_of("%s-%d", what, size), seconds / amount(size) * 1e6);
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
  if (LEADS) {
    time_registrations(&link, 10000);
    time_registrations(&link, 30000);
    report("70000-registrations", time_registrations(&link, 70000));
    time_registrations(&link, REGIONS_MAX);
  }
  end(&link);
}
