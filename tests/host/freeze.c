// Stopping another rank, as a debugger or a hung machine would.
#include <glob.h>
#include <signal.h>
#include <sys/uio.h>

#include "host.h"

static bool holds_shared_lock(int peer) {
  if (!option("shared_locks", 0)) return false;
  int count;
  struct iovec here = {&count, sizeof count}, there = {processes[peer].spin_locks, sizeof count};
  CHECK(process_vm_readv(processes[peer].id, &here, 1, &there, 1, 0) == sizeof count, "cannot read rank %d: %m", peer);
  return count != 0;
}

static bool is_running(const char *thread_stat) {
  FILE *stat = fopen(thread_stat, "r");
  if (!stat) return false;  // the thread has ended
  char state;
  bool running = fscanf(stat, "%*d (%*[^)]) %c", &state) == 1 && state != 'T';
  fclose(stat);
  return running;
}

static bool is_stopped(int peer) {
  char pattern[64];
  snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", processes[peer].id);
  glob_t threads;
  CHECK(glob(pattern, 0, NULL, &threads) == 0, "rank %d is gone", peer);
  bool stopped = true;
  for (size_t i = 0; i < threads.gl_pathc; i++) stopped &= !is_running(threads.gl_pathv[i]);
  globfree(&threads);
  return stopped;
}

static bool try_freeze(int peer) {
  EXPECT(kill(processes[peer].id, SIGSTOP), 0);
  UNTIL(is_stopped(peer)) continue;
  if (!holds_shared_lock(peer)) return true;
  thaw(peer);
  return false;
}

void freeze(int peer) { UNTIL(try_freeze(peer)) pause_for(100e-6); }

void thaw(int peer) { EXPECT(kill(processes[peer].id, SIGCONT), 0); }
