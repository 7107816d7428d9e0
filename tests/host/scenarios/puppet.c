// A rank that a test steers through descriptor 3, so that ranks can come and go while others run on.
//
//   command            what follows
//   listen ID          "handle ID TIME HEX", and "open ID TIME" once it has accepted
//   connect ID HEX     "open ID TIME"
//   allow ID COUNT     "moved ID TIME" for each message, up to COUNT in all
//   close ID           "closed ID TIME"; with requests pending, this is NCCL's abort
//   weigh ID           "weight ID TIME BYTES": the heaps
//   reopen ID          "ready ID TIME", after an unload that left nothing; the first load says so too
//
// one_sided_puppet.c adds commands for connections that carry puts and gets.
//
// A connection that fails says "failed ID TIME RESULT" once all its requests have ended. Both ends
// use the same ID, which seeds the messages. The end of the input unloads the plugin. While it has
// work, it says "starved 0 TIME NANOSECONDS" now and then: how long it has waited for a core in all.
//
// Options: hostname=NAME, largest=BYTES of a message, pace=MILLISECONDS between sends,
// uniform=1 to make every message the largest, slots=COUNT to take less memory for long ones.
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/param.h>

#include "puppet.h"

// Most slots rest at any time, so that a late byte finds one that is not the plugin's.
enum { ENDS_MAX = 256, SLOTS = 12, IN_FLIGHT = 4, RETIRED = 16, SWEEP_MS = 10, DESCRIPTORS_MAX = 4096 };

typedef struct {
  long id;  // 0: free
  enum { LISTENING, CONNECTING, OPEN, FAILED } state;
  handle_t handle;
  void *listener, *requests[SLOTS];
  channel_t channel;
  long allowed, posted, finished;
  double next_send;
} end_t;

static end_t ends[ENDS_MAX];
static buffer_t retired[RETIRED];  // of closed connections, still watched
static size_t largest;
static double pace;
static bool uniform;
static long slots;

static end_t *find(long id) {
  for (end_t *e = ends; e < ends + ENDS_MAX; e++)
    if (e->id == id) return e;
  FAIL("no connection has the number %ld", id);
}

static uint64_t seed_of(const end_t *e, long message) { return ((uint64_t)e->id << 32) + message; }

// Messages that are copied, that take one rail and that are striped take turns.
// Every other stretch keeps one size, which sendrecv guesses at.
static size_t size_of(const end_t *e, long message) {
  if (uniform) return largest;
  if (message / SLOTS % 2) return 12 * KIB % (largest + 1);
  uint64_t mixed = seed_of(e, message) * 0x9E3779B97F4A7C15u >> 20;
  size_t sizes[] = {mixed % 65, mixed % (16 * KIB), largest / 2 + mixed % (largest / 2)};
  return sizes[message % 3] % (largest + 1);
}

static size_t slot_of(long message) { return message % slots * largest; }

static int post_next(end_t *e) {
  channel_t *channel = &e->channel;
  size_t offset = slot_of(e->posted), size = channel->sends ? size_of(e, e->posted) : largest;
  expect_poison(channel->buffer.bytes + offset, largest);
  if (channel->sends) fill(channel->buffer.bytes + offset, size, seed_of(e, e->posted));
  void **request = &e->requests[e->posted % SLOTS];
  int result = try_post(channel, offset, size, 0, request);
  if (result) return result;
  CHECK(*request, "the plugin pushed back with only %ld requests pending", e->posted - e->finished);
  e->posted++;
  if (channel->sends) e->next_send = now() + pace;
  return NCCL_SUCCESS;
}

// Poison in a finished send's slot shows at the receiver if the plugin reads it again.
static int test_oldest(end_t *e, int *done) {
  int size, result = net_test(e->requests[e->finished % SLOTS], done, &size);
  if (!result && !*done) return NCCL_SUCCESS;
  long message = e->finished++;
  char *bytes = e->channel.buffer.bytes + slot_of(message);
  if (!result) {
    EXPECT(size, size_of(e, message));
    expect_filled(bytes, size, seed_of(e, message));
    report("moved", e->id);
  }
  memset(bytes, POISON, result ? largest : (size_t)size);
  return result;
}

static void note_failure(end_t *e, int result) {
  int done;
  UNTIL(e->finished == e->posted) test_oldest(e, &done);
  e->state = FAILED;
  report_failure(e->id, result);
}

static int move_messages(end_t *e) {
  int result = NCCL_SUCCESS;
  for (int done = 1; !result && done && e->finished < e->posted;) result = test_oldest(e, &done);
  while (!result && e->posted < e->allowed && e->posted - e->finished < MIN(IN_FLIGHT, slots) && now() >= e->next_send)
    result = post_next(e);
  return result;
}

static int establish(end_t *e) {
  void *comm;
  bool sends = e->state == CONNECTING;
  int result = sends ? net_connect(&e->handle, &comm) : net_accept(e->listener, &comm);
  if (result || !comm) return result;
  e->channel = channel_over(comm, sends, slots * largest);
  e->state = OPEN;
  report("open", e->id);
  return NCCL_SUCCESS;
}

static void report_starvation(void) {
  static double next;
  if (now() < next) return;
  next = now() + 0.25;
  long nanoseconds;
  FILE *statistics = fopen("/proc/thread-self/schedstat", "r");  // not every kernel has it
  if (statistics && fscanf(statistics, "%*d %ld", &nanoseconds) == 1) printf("starved 0 %.6f %ld\n", now(), nanoseconds);
  if (statistics) fclose(statistics);
}

// Tells whether any connection has work left. Without, this rank stays out of the plugin.
static bool sweep(void) {
  bool busy = false;
  for (end_t *e = ends; e < ends + ENDS_MAX; e++) {
    if (!e->id || e->state == FAILED || (e->state == OPEN && e->finished >= e->allowed)) continue;
    int result = e->state == OPEN ? move_messages(e) : establish(e);
    if (result) note_failure(e, result);
    busy = true;
  }
  if (busy) report_starvation();
  return busy;
}

static void retire(buffer_t buffer) {
  static int next;
  buffer_t *oldest = &retired[next++ % RETIRED];
  expect_poison(oldest->bytes, oldest->size);
  if (oldest->size) buffer_free(oldest);
  *oldest = buffer;
}

// NCCL has no call that ends a connect, so one that is pending is left to finalize.
static void close_end(end_t *e) {
  channel_t *channel = &e->channel;
  if (channel->comm) {
    channel_release(channel);
    for (long message = e->finished; message <= e->posted; message++)
      memset(channel->buffer.bytes + slot_of(message), POISON, largest);
    retire(channel->buffer);
    OK(channel->sends ? net_close_send(channel->comm) : net_close_recv(channel->comm));
  }
  if (e->listener) OK(net_close_listen(e->listener));
  report("closed", e->id);
  *e = (end_t){0};
}

static void close_everything(void) {
  for (end_t *e = ends; e < ends + ENDS_MAX; e++)
    if (e->id) close_end(e);
  close_one_sided_ends();
  plugin_close();
  for (int i = 0; i < RETIRED; i++) retire((buffer_t){0});
}

static void start_listening(long id) {
  end_t *e = find(0);
  *e = (end_t){.id = id, .state = LISTENING};
  OK(net_listen(&e->handle, &e->listener));
  report_handle(id, &e->handle);
}

static void start_connecting(long id, const char *hex) {
  end_t *e = find(0);
  *e = (end_t){.id = id, .state = CONNECTING, .handle = parse_handle(hex)};
}

static void obey(const char *line) {
  char verb[16], argument[2 * sizeof(handle_t) + 1] = "";
  long id;
  CHECK(sscanf(line, "%15s %ld %256s", verb, &id, argument) >= 2, "not a command: %s", line);
  if (obey_one_sided(verb, id, argument)) return;
  if (!strcmp(verb, "listen")) start_listening(id);
  else if (!strcmp(verb, "connect")) start_connecting(id, argument);
  else if (!strcmp(verb, "allow")) find(id)->allowed = atol(argument);
  else if (!strcmp(verb, "close")) close_end(find(id));
  else if (!strcmp(verb, "weigh")) printf("weight %ld %.6f %zu\n", id, now(), memory_in_use());
  else if (!strcmp(verb, "reopen")) close_everything(), plugin_open(), report("ready", id);
  else FAIL("not a command: %s", line);
}

static bool is_open(int fd) { return fcntl(fd, F_GETFD) >= 0; }

static _Noreturn void fail_for_leak(int fd) {
  char path[32], target[64] = "";
  snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
  CHECK(readlink(path, target, sizeof target - 1) > 0, "descriptor %d leaked", fd);
  struct sockaddr_in local = {0}, remote = {0};
  getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof local});
  getpeername(fd, (struct sockaddr *)&remote, &(socklen_t){sizeof remote});
  FAIL("descriptor %d leaked: %s, ports %d to %d", fd, target, ntohs(local.sin_port), ntohs(remote.sin_port));
}

SCENARIO(puppet, 1) {
  const char *hostname = text_option("hostname", NULL);
  if (hostname) CHECK(!unshare(CLONE_NEWUTS) && !sethostname(hostname, strlen(hostname)), "name this host: %m");
  largest = option("largest", 256 * KIB);
  uniform = option("uniform", 0);
  slots = option("slots", SLOTS);
  pace = option("pace", 30) / 1e3;
  FILE *commands = fdopen(3, "r");
  CHECK(commands, "this scenario takes its commands from descriptor 3: %m");
  setvbuf(commands, NULL, _IONBF, 0);  // so that poll sees every one
  allow_warnings();                    // the test judges them

  // Go and libfabric keep a few descriptors from their first use on.
  plugin_open();
  OK(net_listen(&(handle_t){0}, &(void *){NULL}));
  plugin_close();
  bool was_open[DESCRIPTORS_MAX];
  for (int fd = 0; fd < DESCRIPTORS_MAX; fd++) was_open[fd] = is_open(fd);
  plugin_open();
  report("ready", 0);
  for (char line[512];;) {
    if (poll(&(struct pollfd){.fd = fileno(commands), .events = POLLIN}, 1, sweep() ? SWEEP_MS : -1) <= 0) continue;
    if (!fgets(line, sizeof line, commands)) break;
    obey(line);
  }
  close_everything();
  for (int fd = 0; fd < DESCRIPTORS_MAX; fd++)
    if (is_open(fd) && !was_open[fd]) fail_for_leak(fd);
}
