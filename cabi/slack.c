// Gives each of Go's threads a timer slack.
//
// The monitor thread gets a long one, or it would take a caller's core thousands of times a
// second. The others need a short one: the scheduler sleeps 3 µs before it steals a goroutine
// that was just woken, so every answer from an actor waits out the slack.
//
// A thread may set only its own, and Go has no hook for that, so the linker sends the core's
// calls of pthread_create here. In a shared library the first is for Go's main thread, and
// the second for the monitor.
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>

enum { MONITOR = 2, MONITOR_SLACK_NS = 5000000, BRIEF_SLACK_NS = 1000 };

struct start {
  void *(*run)(void *);
  void *argument;
  unsigned long slack_ns;
};

static void *run_with_slack(void *argument) {
  struct start start = *(struct start *)argument;
  free(argument);
  prctl(PR_SET_TIMERSLACK, start.slack_ns);
  return start.run(start.argument);
}

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument) {
  static int made;
  struct start *start = malloc(sizeof *start);
  if (!start) return EAGAIN;
  int number = __atomic_add_fetch(&made, 1, __ATOMIC_RELAXED);
  *start = (struct start){run, argument, number == MONITOR ? MONITOR_SLACK_NS : BRIEF_SLACK_NS};
  int error = __real_pthread_create(thread, attributes, run_with_slack, start);
  if (error) free(start);
  return error;
}
