// usage: nccl-host PLUGIN SCENARIO [NAME=VALUE...]
//        nccl-host --list
#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <time.h>

#include "host.h"

static struct scenario {
  const char *name;
  int ranks;
  void (*run)(void);
} scenarios[128];
static int scenario_count;
static char **options;
static long slowness;

void add_scenario(const char *name, int rank_count, void (*run)(void)) {
  CHECK(scenario_count < COUNT(scenarios), "too many scenarios");
  scenarios[scenario_count++] = (struct scenario){name, rank_count, run};
}

// The last of several with one name counts.
const char *text_option(const char *name, const char *value) {
  size_t length = strlen(name);
  for (char **o = options; *o; o++)
    if (!strncmp(*o, name, length) && (*o)[length] == '=') value = *o + length + 1;
  return value;
}

long option(const char *name, long fallback) {
  const char *text = text_option(name, NULL);
  return text ? atol(text) : fallback;
}

long amount(long full) {
  long shrink = option("shrink", 1);
  return (full + shrink - 1) / shrink;
}

double patience(double seconds) { return seconds * slowness; }

void fail_at(const char *file, int line, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  printf("rank %d FAILED at %s:%d: ", rank, file, line);
  vprintf(format, arguments);
  printf(" (seed=%ld)\n", option("seed", 1));
  _exit(1);
}

double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

void expect_within(double start, double seconds, const char *what) {
  double took = now() - start;
  CHECK(took < patience(seconds), "%s took %.2f s, and may take %.0f", what, took, patience(seconds));
}

void pause_for(double seconds) {
  struct timespec left = {seconds, (seconds - (long)seconds) * 1e9};
  while (nanosleep(&left, &left) && errno == EINTR) continue;
}

void keep_waiting(double deadline, const char *file, int line, const char *condition) {
  if (now() > deadline) fail_at(file, line, "gave up waiting for %s", condition);
  sched_yield();
}

uint64_t random_below(uint64_t limit) {
  static __thread uint64_t state;
  if (!state) state = option("seed", 1);
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (state >> 24) % limit;
}

void shuffle(int *order, int count) {
  for (int i = 0; i < count; i++) {
    int j = random_below(i + 1);
    order[i] = order[j];
    order[j] = i;
  }
}

static void bind_to_one_core(void) {
  cpu_set_t cores;
  EXPECT(sched_getaffinity(0, sizeof cores, &cores), 0);
  int first = 0;
  while (!CPU_ISSET(first, &cores)) first++;
  CPU_ZERO(&cores);
  CPU_SET(first, &cores);
  EXPECT(sched_setaffinity(0, sizeof cores, &cores), 0);
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (argc == 2 && !strcmp(argv[1], "--list")) {
    for (int i = 0; i < scenario_count; i++) printf("%s %d\n", scenarios[i].name, scenarios[i].ranks);
    return 0;
  }
  const struct scenario *chosen = NULL;
  for (int i = 0; argc >= 3 && i < scenario_count; i++)
    if (!strcmp(scenarios[i].name, argv[2])) chosen = &scenarios[i];
  if (!chosen) {
    fputs("usage: nccl-host PLUGIN SCENARIO [NAME=VALUE...]\n       nccl-host --list\n", stderr);
    return 2;
  }
  plugin_path = argv[1];
  options = argv + 3;
  abi = option("abi", 12);
  slowness = option("slow", 1);
  if (option("one_core", 0)) bind_to_one_core();

  // A Go test starts each rank itself. Run by hand, the host does.
  ranks = option("ranks", chosen->ranks);
  CHECK(ranks >= 1 && ranks <= RANKS_MAX, "ranks must be from 1 to %d", RANKS_MAX);
  rank = option("rank", -1);
  if (rank < 0) launch_ranks(ranks);
  meet_ranks();
  chosen->run();
  expect_no_warning();
  if (option("linger", 0)) checkpoint("over");
  return 0;
}
