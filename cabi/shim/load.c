// Loading the core without disturbing the host, and stopping it at dlclose and exit.
#include <dlfcn.h>
#include <execinfo.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "shim.h"

struct weft_core *core;

static pthread_once_t load_once = PTHREAD_ONCE_INIT, started_once = PTHREAD_ONCE_INIT;
static char core_path[PATH_MAX + sizeof WEFT_CORE_FILE] = WEFT_CORE_FILE;
static char load_problem[1024];
static nccl_debug_logger_t host_logger;
static bool attached, destructed;

nccl_result_t refuse(nccl_result_t result, const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  nccl_debug_logger_t log = __atomic_load_n(&host_logger, __ATOMIC_ACQUIRE);
  if (log) log(NCCL_LOG_WARN, NCCL_ALL, "weft", 0, "NET/weft: %s", text);
  else fprintf(stderr, "NET/weft: %s\n", text);
  return result;
}

// The core lies beside the shim's real file, whatever link it was opened through.
// The path may be relative, so it is resolved before the host can change directory.
__attribute__((constructor)) static void locate_core(void) {
  Dl_info self;
  if (dladdr(core_path, &self) && realpath(self.dli_fname, core_path))
    strcpy(strrchr(core_path, '/') + 1, WEFT_CORE_FILE);
  else
    strcpy(core_path, WEFT_CORE_FILE);
}

// Adds a variable by publishing a new copy of the environment: setenv would free
// the old one under threads that are reading it.
static void publish(const char *name_and_value) {
  size_t count = 0;
  while (environ && environ[count]) count++;
  char **copy = calloc(count + 2, sizeof *copy);
  if (!copy) return;
  if (count) memcpy(copy, environ, count * sizeof *copy);
  copy[count] = strdup(name_and_value);
  __atomic_store_n(&environ, copy, __ATOMIC_RELEASE);
}

// Loads the core with every signal blocked. Go's threads inherit that mask, and so take none of the
// host's signals.
static void *open_core(void) {
  // Without this, a library that libfabric may link takes six signals as it loads.
  if (!getenv("IPATH_NO_BACKTRACE")) publish("IPATH_NO_BACKTRACE=1");

  // Go installs handlers for these two signals, but has no use for them with preemption off and
  // signals blocked. So the host's handlers are put back.
  static const int borrowed[] = {SIGURG, SIGPIPE};
  struct sigaction actions[2];
  for (int i = 0; i < 2; i++) sigaction(borrowed[i], NULL, &actions[i]);

  sigset_t all, mask;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &mask);

  void *library = dlopen(core_path, RTLD_NOW | RTLD_LOCAL);

  for (int i = 0; i < 2; i++) {
    actions[i].sa_flags |= SA_ONSTACK;  // a handler may interrupt a goroutine, whose stack is small
    sigaction(borrowed[i], &actions[i], NULL);
  }
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  return library;
}

// Destructors run before the exit handlers of a library at dlclose, and after them at exit. That is
// how detach tells the two apart.
__attribute__((destructor)) static void note_destruction(void) { destructed = true; }

static void detach(void) {
  if (!core->forked && __atomic_exchange_n(&attached, false, __ATOMIC_ACQ_REL)) core->detach(!destructed);
}

// An exit handler runs at dlclose too, and at exit it precedes libfabric's destructor.
static void detach_at_end(void) { atexit(detach); }

// Go raises the soft limit on open files as it starts. The host may rely on its own: select
// overruns its sets beyond 1,024, and the programs that the host starts inherit the limit.
static void restore_file_limit(struct rlimit before) {
  struct rlimit now;
  if (!getrlimit(RLIMIT_NOFILE, &now) && now.rlim_max == before.rlim_max && now.rlim_cur == now.rlim_max - 1)
    setrlimit(RLIMIT_NOFILE, &before);
}

static void load(void) {
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  // After a dlclose of the shim, the core is still there.
  void *library = dlopen(core_path, RTLD_NOW | RTLD_NOLOAD);
  if (!library) library = open_core();
  if (!library) {
    snprintf(load_problem, sizeof load_problem, "cannot load the core: %s; keep %s beside the plugin and %s",
             dlerror(), WEFT_CORE_FILE, "libfabric on the library path");
    return;
  }
  struct weft_core *found = dlsym(library, "weft_core");
  bool matches = found && (found->forked || found->is_build(WEFT_BUILD_ID));  // waits until Go has started
  restore_file_limit(files);
  if (!matches) {
    snprintf(load_problem, sizeof load_problem, "%.800s is from another build than the plugin (%s); install both again",
             core_path, WEFT_BUILD_ID);
    return;
  }
  __atomic_store_n(&core, found, __ATOMIC_RELEASE);
  if (core->forked) return;

  // The first thread to end makes libc load its unwinder, which would deadlock under dlclose's
  // lock. backtrace loads it now.
  void *frame;
  backtrace(&frame, 1);
  core->attach();
  attached = true;
  detach_at_end();
}

// Go ends the process when it cannot start, so the room is checked first. The answer is not
// remembered, since a shortage may pass.
static bool can_load(weft_cause *lack) {
  return __atomic_load_n(&core, __ATOMIC_ACQUIRE) || dlopen(core_path, RTLD_NOW | RTLD_NOLOAD) || has_room_for_go(lack);
}

static nccl_result_t enter_or_say(weft_cause *lack) {
  if (!can_load(lack)) return refuse(NCCL_SYSTEM_ERROR, "%s", lack->text);
  pthread_once(&load_once, load);
  if (!core) return refuse(NCCL_SYSTEM_ERROR, "%s", load_problem);
  if (core->forked)
    return refuse(NCCL_INVALID_USAGE, "called in a forked child; exec first, or fork before the plugin is loaded");
  return NCCL_SUCCESS;
}

nccl_result_t enter(void) {
  weft_cause lack;
  return enter_or_say(&lack);
}

void use_logger(nccl_debug_logger_t logger) {
  if (logger) __atomic_store_n(&host_logger, logger, __ATOMIC_RELEASE);
}

nccl_result_t start(nccl_debug_logger_t logger, void **context, weft_cause *cause) {
  nccl_result_t result = enter_or_say(cause);
  if (result) return result;
  result = core->init(logger, (uintptr_t *)context, cause);
  // Providers and GPU drivers have now registered their exit handlers. The latest runs first, so
  // registering again makes weft stop before they do.
  if (!result) pthread_once(&started_once, detach_at_end);
  return result;
}

nccl_result_t start_one_sided(nccl_debug_logger_t logger, void **context) {
  ENTER();
  nccl_result_t result = core->init_one_sided(logger, (uintptr_t *)context);
  if (!result) pthread_once(&started_once, detach_at_end);
  return result;
}
