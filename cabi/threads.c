// Starts Go's threads. Go has no hook for that, so the linker sends the core's calls of
// pthread_create here. In a shared library the first is for Go's main thread, and the
// second for its monitor.
//
// Each thread gets a timer slack, which only it may set. The monitor gets a long one, or it
// would take a caller's core thousands of times a second. The others need a short one: the
// scheduler sleeps 3 µs before it steals a goroutine that was just woken, so every answer
// from an actor waits out the slack.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "room.h"

enum { MONITOR = 2, MONITOR_SLACK_NS = 5000000, BRIEF_SLACK_NS = 1000 };
enum { RETRY_US = 10000, RETRIES_BEFORE_WARNING = 100 };

static int living;

int weft_living_threads(void) { return __atomic_load_n(&living, __ATOMIC_RELAXED); }

struct start {
  void *(*run)(void *);
  void *argument;
  unsigned long slack_ns;
};

static void *run_with_slack(void *argument) {
  struct start start = *(struct start *)argument;
  free(argument);
  prctl(PR_SET_TIMERSLACK, start.slack_ns);
  void *result = start.run(start.argument);
  __atomic_sub_fetch(&living, 1, __ATOMIC_RELAXED);
  return result;
}

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument);

static int try_start(pthread_t *thread, const pthread_attr_t *attributes, struct start wanted) {
  struct start *start = malloc(sizeof *start);
  if (!start) return EAGAIN;
  *start = wanted;
  int error = __real_pthread_create(thread, attributes, run_with_slack, start);
  if (error) free(start);
  return error;
}

// Go answers a failure by aborting the process, so this waits until there is room. That
// is the last resort: threads.go starts what Go should need while weft can still refuse.
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument) {
  static int made;
  int number = __atomic_add_fetch(&made, 1, __ATOMIC_RELAXED), error;
  struct start start = {run, argument, number == MONITOR ? MONITOR_SLACK_NS : BRIEF_SLACK_NS};
  for (int retries = 0; (error = try_start(thread, attributes, start)) == EAGAIN; usleep(RETRY_US))
    if (++retries == RETRIES_BEFORE_WARNING)
      fputs("NET/weft: this process is out of threads, and weft is waiting for one; " WEFT_THREADS_CURE "\n", stderr);
  if (!error) __atomic_add_fetch(&living, 1, __ATOMIC_RELAXED);
  return error;
}

int weft_spare_threads(int wanted) { return weft_try_threads(wanted, __real_pthread_create); }
