// The trial of whether the process can start threads, which the shim and the core both make.
#pragma once

#include <pthread.h>
#include <signal.h>

#define WEFT_THREADS_CURE                                                                                      \
  "raise ulimit -u, or the container's or service's limit on processes (docker run --pids-limit, podPidsLimit, " \
  "TasksMax); each thread's stack also counts against ulimit -v"

static inline void *weft_wait_at_gate(void *gate) {
  pthread_mutex_lock(gate);
  pthread_mutex_unlock(gate);
  return NULL;
}

// Returns how many of the wanted threads this process can start. Several limits apply, and
// some count other processes, so only trying tells.
static inline int weft_try_threads(int wanted, __typeof__(pthread_create) *create) {
  pthread_t threads[wanted];
  pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
  sigset_t all, mask;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &mask);  // they inherit it, and so take none of the host's signals
  pthread_mutex_lock(&gate);
  int started = 0;
  while (started < wanted && !create(&threads[started], NULL, weft_wait_at_gate, &gate)) started++;
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  pthread_mutex_unlock(&gate);
  for (int i = 0; i < started; i++) pthread_join(threads[i], NULL);
  return started;
}
