// The plugin is a guest in its host's process.
#include <dirent.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#include "../host.h"

// Each rank in turn posts and then sleeps in a read, while the other waits for the transfer.
SCENARIO(caller_away, 2) {
  static const size_t sizes[] = {8, 4 * MIB};
  plugin_open();
  channel_t channel = channel_between(4 * MIB);
  for (int i = 0; i < 4; i++) {
    size_t size = sizes[i / 2];
    pause_for(0.03);  // lets the domain's thread fall asleep
    if (channel.sends) fill(channel.buffer.bytes, size, i);
    void *request = post(&channel, 0, size);
    if (i % 2 == rank) barrier();
    EXPECT(await(request), size);
    if (i % 2 != rank) barrier();
    expect_filled(channel.buffer.bytes, size, i);
  }
  channel_close(&channel);
  plugin_close();
}

static double cpu_time(void) {
  struct timespec t;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

SCENARIO(idle, 2) {
  plugin_open();
  channel_t channels[16];
  for (int i = 0; i < COUNT(channels); i++) channels[i] = channel_between(64 * KIB), pass(&channels[i], 64 * KIB);
  pause_for(0.3);
  double start = now(), used = cpu_time();
  pause_for(1.5);
  double share = (cpu_time() - used) / (now() - start);
  printf("idle at %.3f%% of a core\n", 100 * share);
  CHECK(share < 0.01, "idle connections use %.2f%% of a core", 100 * share);
  for (int i = 0; i < COUNT(channels); i++) pass(&channels[i], 100), channel_close(&channels[i]);
  plugin_close();
}

static channel_t *inherited;
static void *inherited_request;

static void child_exits(void) { exit(0); }

static void child_execs(void) { execlp("true", "true", NULL); }

static void child_calls(void) {
  handle_t handle;
  void *nothing;
  int number;
  EXPECT(net_devices(&number), NCCL_INVALID_USAGE);
  expect_warning("fork");
  EXPECT(net_listen(&handle, &nothing), NCCL_INVALID_USAGE);
  EXPECT(try_post(inherited, 0, 8, 0, &nothing), NCCL_INVALID_USAGE);
  EXPECT(net_test(inherited_request, &number, NULL), NCCL_INVALID_USAGE);
  EXPECT(net_deregister(inherited->comm, inherited->region), NCCL_INVALID_USAGE);
  plugin_unload();
  exit(0);
}

static void child_reloads(void) {
  plugin_load();
  EXPECT(net_init(), NCCL_INVALID_USAGE);
  expect_warning("fork");
  exit(0);
}

static void run_child(void (*run)(void)) {
  pid_t child = fork();
  CHECK(child >= 0, "fork: %m");
  if (!child) {
    alarm(patience(10));
    run();
    _exit(1);
  }
  int status;
  EXPECT(waitpid(child, &status, 0), child);
  EXPECT(status, 0);
}

SCENARIO(forks, 2) {
  void (*const children[])(void) = {child_exits, child_execs, child_calls};
  plugin_open();
  channel_t channel = channel_between(STREAM_DEPTH * 256 * KIB);
  for (int i = 0; i < COUNT(children); i++) {
    stream_t stream = stream_of(&channel, 100, i);
    UNTIL(stream.finished >= 20 && stream.posted > stream.finished) OK(stream_step(&stream));
    inherited = &channel;
    inherited_request = stream.requests[stream.finished % STREAM_DEPTH];
    run_child(children[i]);
    run_streams(&stream, 1);
  }
  channel_close(&channel);
  plugin_close();
  run_child(child_reloads);
}

static volatile sig_atomic_t caught;
static sigjmp_buf after_fault;

static void note_signal(int number) {
  caught = number;
  if (number == SIGSEGV) siglongjmp(after_fault, 1);
}

static const int handled[] = {SIGINT,  SIGTERM, SIGHUP, SIGQUIT, SIGABRT, SIGILL,  SIGBUS,
                              SIGUSR1, SIGPIPE, SIGURG, SIGFPE,  SIGPROF, SIGCHLD, SIGTRAP};

static void expect_handlers(void) {
  for (int i = 0; i < COUNT(handled); i++) {
    caught = 0;
    raise(handled[i]);
    UNTIL(caught == handled[i]) continue;
  }
  volatile char *forbidden = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!sigsetjmp(after_fault, true)) *forbidden = 1;
  EXPECT(caught, SIGSEGV);
}

static int count_slack_threads(void) {
  int slack_threads = 0;
  DIR *threads = opendir("/proc/self/task");
  for (struct dirent *thread; (thread = readdir(threads));) {
    char path[300];
    long ns;
    snprintf(path, sizeof path, "/proc/%s/timerslack_ns", thread->d_name);
    FILE *file = fopen(path, "r");
    if (!file) continue;
    slack_threads += fscanf(file, "%ld", &ns) == 1 && ns >= 1000000;
    fclose(file);
  }
  closedir(threads);
  return slack_threads;
}

SCENARIO(signals, 1) {
  for (int i = 0; i < COUNT(handled); i++) signal(handled[i], note_signal);
  signal(SIGSEGV, note_signal);
  sigset_t mask_before, mask_after, awaited;
  sigemptyset(&mask_before), sigemptyset(&mask_after);
  pthread_sigmask(SIG_SETMASK, NULL, &mask_before);
  int slack = prctl(PR_GET_TIMERSLACK);

  plugin_open();
  channel_t out, in;
  channel_to_self(&out, &in, MIB);
  pass_to_self(&out, &in, MIB);
  expect_handlers();
  pthread_sigmask(SIG_SETMASK, NULL, &mask_after);
  for (int s = 1; s < SIGRTMIN; s++) EXPECT(sigismember(&mask_after, s), sigismember(&mask_before, s));
  EXPECT(prctl(PR_GET_TIMERSLACK), slack);
  // Only Go's monitor may oversleep by milliseconds; any other thread would delay every control call.
  // One that the monitor has just made has its slack until it first runs. Only root may read them.
  UNTIL(geteuid() != 0 || count_slack_threads() == 1) continue;

  // A signal that the host blocks, to wait for it, would end the process on a thread of the plugin's.
  sigemptyset(&awaited);
  sigaddset(&awaited, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &awaited, NULL);
  kill(getpid(), SIGUSR2);
  pause_for(0.02);
  EXPECT(sigtimedwait(&awaited, NULL, &(struct timespec){0}), SIGUSR2);

  channel_close(&out);
  channel_close(&in);
  plugin_close();
  expect_handlers();
}

// Prints NCCL_PROTO as NCCL would read it after init. The environment that other threads may be reading must stay.
SCENARIO(environment, 1) {
  allow_warnings();
  setenv("WEFT_PROTOCOL", "rdma", true);  // as Python does, after the process has started
  char **before = environ, *first = environ[0];
  size_t count = 0;
  while (environ[count]) count++;
  plugin_open();
  CHECK(before[0] == first && !before[count], "the old environment was changed");
  CHECK(was_logged("rdma (as set)"), "a variable set after the start was missed");
  printf("NCCL_PROTO=%s\n", getenv("NCCL_PROTO") ? getenv("NCCL_PROTO") : "(unset)");
  plugin_close();
}
