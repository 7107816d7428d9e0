// Hosts that run short, and what the plugin leaves to its host.
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include "../host.h"

enum { DESCRIPTORS_MAX = 1024 };

static void set_soft_limit(int resource, rlim_t value) {
  struct rlimit limit;
  EXPECT(getrlimit(resource, &limit), 0);
  limit.rlim_cur = value;
  EXPECT(setrlimit(resource, &limit), 0);
}

static int first_free_descriptor(void) {
  int fd = dup(STDOUT_FILENO);
  close(fd);
  return fd;
}

static int count_threads(void) {
  int entries = 0;
  DIR *threads = opendir("/proc/self/task");
  while (readdir(threads)) entries++;
  closedir(threads);
  return entries - 2;
}

// Root is exempt from ulimit -u. A stack that cannot be mapped makes pthread_create fail in the same way.
static void allow_threads(bool allowed) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  EXPECT(pthread_attr_setstacksize(&attributes, allowed ? 8 * MIB : 1ul << 60), 0);
  EXPECT(pthread_setattr_default_np(&attributes), 0);
  pthread_attr_destroy(&attributes);
}

// Goes as far as a connection to itself, and returns the first error.
static int try_working(void) {
  handle_t handle;
  void *listener, *out = NULL, *in = NULL;
  plugin_load();
  int result = net_init();
  if (!result) result = net_listen(&handle, &listener);
  UNTIL(result || (out && in)) {
    if (!out) result = net_connect(&handle, &out);
    if (!in && !result) result = net_accept(listener, &in);
  }
  return result;
}

// Under ever wider limits, each in a process of its own, the plugin names the cure until it works.
SCENARIO(tight_limits, 1) {
  const char *flag = text_option("ulimit", "n");
  int resource = *flag == 'n' ? RLIMIT_NOFILE : *flag == 'v' ? RLIMIT_AS : RLIMIT_DATA;
  rlim_t step = option("step", 1) * (*flag == 'n' ? 1 : MIB), limit = *flag == 'n' ? first_free_descriptor() : 0;
  char cure[16];
  snprintf(cure, sizeof cure, "ulimit -%s", flag);
  for (int refusals = 0;; refusals++) {
    CHECK(refusals < 100, "the plugin never worked");
    limit += step;
    pid_t child = fork();
    CHECK(child >= 0, "fork: %m");
    if (!child) {
      set_soft_limit(resource, limit);
      int result = try_working();
      CHECK(!result || was_logged(cure), "at a limit of %lu, no warning says %s", limit, cure);
      exit(result ? 3 : 0);
    }
    int status;
    EXPECT(waitpid(child, &status, 0), child);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 3) continue;
    CHECK(!status, "at a limit of %lu the host ended with status %#x", limit, status);
    CHECK(refusals, "the first limit was no limit");
    printf("refused %d times, and works with %lu\n", refusals, limit);
    return;
  }
}

static void *allow_threads_later(void *unused) {
  pause_for(patience(2));
  allow_threads(true);
  return NULL;
}

SCENARIO(no_threads, 1) {
  setenv("NCCL_NET", "weft", true);
  plugin_load();
  allow_threads(false);
  EXPECT(net_init(), NCCL_SYSTEM_ERROR);
  expect_warning("ulimit -u");

  allow_threads(true);
  OK(net_init());
  handle_t handle;
  void *listener;
  // Each domain takes a thread, so a few of them use up whatever Go had to spare.
  pthread_t relief;
  EXPECT(pthread_create(&relief, NULL, allow_threads_later, NULL), 0);
  allow_threads(false);
  int result = NCCL_SUCCESS;
  for (device = 0; !result && device < option("devices", 0); device++) result = net_listen(&handle, &listener);
  EXPECT(result, NCCL_SYSTEM_ERROR);
  expect_warning("ulimit -u");

  // Should Go want more threads than it was given beforehand, it waits for them.
  CHECK(count_threads() > 14, "only %d threads were started beforehand", count_threads());
  for (int i = 0; i < 20; i++) census();
  EXPECT(pthread_join(relief, NULL), 0);
  device = 0;
  exchange_with_self();
  plugin_close();
}

// Run with GOMAXPROCS as a large host would have it. Each census collects garbage.
SCENARIO(few_threads, 1) {
  plugin_open();
  for (int i = 0; i < 20; i++) exchange_with_self(), census();
  CHECK(count_threads() <= 24, "the process has %d threads", count_threads());
  plugin_close();
}

// libfabric's TCP providers say nothing when they cannot accept.
SCENARIO(no_descriptors, 2) {
  plugin_open();
  handle_t handle;
  void *listener, *comm;
  if (rank == 0) {
    allow_warnings();
    hear(1, &handle, sizeof handle);
    UNTIL(has_spoken(1)) net_connect(&handle, &comm);
  } else {
    OK(net_listen(&handle, &listener));
    set_soft_limit(RLIMIT_NOFILE, first_free_descriptor());
    tell(0, &handle, sizeof handle);
    int result;
    UNTIL((result = net_accept(listener, &comm))) continue;
    EXPECT(result, NCCL_SYSTEM_ERROR);
    CHECK(was_logged("ulimit -n"), "the shortage was not named");
    allow_warnings();
    set_soft_limit(RLIMIT_NOFILE, DESCRIPTORS_MAX);
  }
  barrier();
  channel_t channel = channel_between(MIB);  // the shortage has passed, and left no mark
  pass(&channel, MIB);
  channel_close(&channel);
  plugin_close();
}

// The host's limits stay as they were, and the programs that it starts inherit nothing of the plugin's.
SCENARIO(leaves_no_trace, 2) {
  set_soft_limit(RLIMIT_NOFILE, DESCRIPTORS_MAX / 2);
  struct rlimit before[RLIM_NLIMITS], after[RLIM_NLIMITS];
  int flags[DESCRIPTORS_MAX], opened = 0;
  for (int r = 0; r < RLIM_NLIMITS; r++) getrlimit(r, &before[r]);
  for (int fd = 0; fd < DESCRIPTORS_MAX; fd++) flags[fd] = fcntl(fd, F_GETFD);

  plugin_open();
  channel_t out, in;
  channel_ring(&out, &in, MIB);
  pass(rank ? &in : &out, MIB);
  pass(rank ? &out : &in, MIB);

  for (int r = 0; r < RLIM_NLIMITS; r++) getrlimit(r, &after[r]);
  CHECK(!memcmp(before, after, sizeof before), "a limit has changed; that on files is %lu", after[RLIMIT_NOFILE].rlim_cur);
  for (int fd = 0; fd < DESCRIPTORS_MAX; fd++) {
    int now = fcntl(fd, F_GETFD);
    CHECK(now == flags[fd] || (flags[fd] < 0 && now == FD_CLOEXEC), "descriptor %d has flags %d, and had %d", fd, now, flags[fd]);
    opened += now != flags[fd];
  }
  CHECK(opened > 0, "the plugin has opened nothing");
  barrier();
  channel_close(&out);
  channel_close(&in);
  plugin_close();
}

static void mount_own(const char *folder, unsigned long flags, const char *options) {
  static bool unshared;
  if (!unshared) CHECK(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "own mounts: %m");
  unshared = true;
  CHECK(!mount("none", folder, "tmpfs", flags, options), "mount %s: %m", folder);
}

// As in a bare container. With cause=TEXT the plugin cannot work there, and must say so.
SCENARIO(without_mounts, 1) {
  setenv("NCCL_NET", "weft", true);
  setenv("WEFT_INSPECT_DIR", "/dev/shm", true);
  mount_own("/sys", MS_RDONLY, NULL);
  mount_own("/dev/shm", MS_RDONLY, NULL);
  mount_own("/proc", MS_RDONLY, NULL);
  if (text_option("cause", NULL)) {
    plugin_load();
    EXPECT(net_init(), NCCL_SYSTEM_ERROR);
    expect_warning(text_option("cause", NULL));
    return;
  }
  plugin_open();
  exchange_with_self();
  plugin_close();
}

// A killed run has left a file that fills the folder.
SCENARIO(shm_leftovers, 1) {
  char size[32];
  snprintf(size, sizeof size, "size=%ldm", 64 + 17 * sysconf(_SC_NPROCESSORS_ONLN));
  mount_own("/dev/shm", 0, size);
  const char *leftover = "/dev/shm/weft-0123456789abcdef0123";
  struct statvfs folder;
  EXPECT(statvfs("/dev/shm", &folder), 0);
  int fd = creat(leftover, 0600);
  EXPECT(posix_fallocate(fd, 0, folder.f_bavail * folder.f_bsize), 0);
  struct timespec long_ago = {.tv_sec = time(NULL) - 300};
  EXPECT(futimens(fd, (struct timespec[]){long_ago, long_ago}), 0);
  close(fd);

  plugin_open();
  exchange_with_self();
  plugin_close();
  CHECK(access(leftover, F_OK), "the leftover is still there");
}
