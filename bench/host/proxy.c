// What a message costs NCCL's proxy thread when a NIC does the copying. One thread holds both
// ends of each connection and sweeps over them. Between sweeps it waits outside the plugin
// for the EFA stand-in to finish, and only the time of the sweeps is counted.
#include "../../tests/efa/pace.h"
#include "bench.h"

enum { ROOM = 512 * KIB, BATCHES = 21, EMPTY_SWEEPS = 2000 };

typedef struct {
  void *comm, *region, *requests[IN_FLIGHT];
  char *buffer;
  int posted, done;
} end_t;

static end_t ends[2 * LINKS_MAX];  // a receiver, then its sender
static int end_count, depth, size;

static void open_pair(end_t *receiver, end_t *sender) {
  handle_t handle;
  void *listener;
  OK(net_listen(&handle, &listener));
  UNTIL(sender->comm && receiver->comm) {
    if (!sender->comm) OK(net_connect(&handle, &sender->comm));
    if (!receiver->comm) OK(net_accept(listener, &receiver->comm));
  }
  OK(net_close_listen(listener));
  for (end_t *e = receiver; e <= sender; e++) {
    e->buffer = allocate(depth * ROOM);
    OK(net_register(e->comm, e->buffer, depth * ROOM, NCCL_PTR_HOST, &e->region));
  }
}

// Each message ends in its number.
static char *number_in(const end_t *e, int message) { return e->buffer + message % depth * ROOM + size - sizeof message; }

static void post_up_to(end_t *e, bool sends, int messages) {
  for (; e->posted < messages && e->posted - e->done < depth; e->posted++) {
    void *data = e->buffer + e->posted % depth * ROOM, **request = &e->requests[e->posted % depth];
    if (sends) memcpy(number_in(e, e->posted), &e->posted, sizeof e->posted);
    OK(sends ? net_isend(e->comm, data, size, 0, e->region, request)
             : net_irecv(e->comm, 1, &data, &(size_t){ROOM}, &(int){0}, &e->region, request));
    if (!*request) return;
  }
}

// Each end posts what it has room for, and tests its oldest requests. It returns how many were done.
static int sweep(int receives, int sends) {
  int count = 0;
  for (int i = 0; i < end_count; i++) {
    end_t *e = &ends[i];
    post_up_to(e, i % 2, i % 2 ? sends : receives);
    for (int done, got; e->done < e->posted; e->done++, count++) {
      OK(net_test(e->requests[e->done % depth], &done, &got));
      if (!done) break;
      CHECK(i % 2 || (got == size && !memcmp(number_in(e, e->done), &e->done, sizeof e->done)), "message %d is wrong", e->done);
    }
  }
  return count;
}

// Sweeps until every end has finished so many messages, and returns the seconds that the sweeps took.
static double sweep_up_to(int messages, long *sweeps) {
  double inside = 0, nic_time = 15e-6 + end_count / 2 * depth * (6e-6 + size / 3e9);
  for (int left = end_count * (messages - ends->done); left; ++*sweeps) {
    double start = now();
    left -= sweep(messages, messages);
    double end = now();
    inside += end - start;
    while (now() < end + nic_time) continue;
  }
  return inside;
}

// Options: connections=N depth=N bytes=N, and batch=N, the messages on each connection that are timed together.
SCENARIO(proxy, 1) {
  int connections = option("connections", 1), batch = amount(option("batch", 200));
  end_count = 2 * connections, depth = option("depth", 1), size = option("bytes", 64);
  CHECK(connections >= 1 && connections <= LINKS_MAX && depth >= 1 && depth <= IN_FLIGHT && batch >= 1 &&
            size >= (int)sizeof(int) && size <= ROOM, "an option is out of range");
  start_plugin();
  for (int i = 0; i < end_count; i += 2) open_pair(&ends[i], &ends[i + 1]);

  double costs[BATCHES], messages = BATCHES * batch, before = EFA_NIC(efa_nic_operations)();
  long sweeps = 0;
  for (int b = 0; b < BATCHES; b++) costs[b] = sweep_up_to((b + 1) * batch, &sweeps) / batch / connections;
  report("message", percentile(costs, BATCHES, 50) * 1e9);
  report("sweeps", sweeps / messages);
  report("operations", (EFA_NIC(efa_nic_operations)() - before) / messages / connections);

  sweep(messages + 1, 0);
  double start = now();
  for (int i = 0; i < EMPTY_SWEEPS; i++) sweep(0, 0);
  report("empty-test", (now() - start) / EMPTY_SWEEPS / connections * 1e9);
  sweep_up_to(messages + 1, &sweeps);

  for (int i = 0; i < end_count; i++) {
    OK(net_deregister(ends[i].comm, ends[i].region));
    OK(i % 2 ? net_close_send(ends[i].comm) : net_close_recv(ends[i].comm));
  }
  OK(net_finalize());
}
