// What the plugin logged, and what its core still holds.
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdarg.h>

#include "host.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char transcript[64 * KIB], last_warning[KIB];
static int warnings;
static bool warnings_allowed;

void host_logger(nccl_debug_log_level level, unsigned long subsystems, const char *file, int line, const char *format,
                 ...) {
  char text[KIB];  // where NCCL cuts a line
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  CHECK(length < KIB, "NCCL would cut this line: %s", text);
  CHECK(subsystems & NCCL_INIT, "NCCL would hide this line: %s", text);

  pthread_mutex_lock(&lock);
  size_t used = strlen(transcript);
  snprintf(transcript + used, sizeof transcript - used, "%s\n", text);
  if (level == NCCL_LOG_WARN) {
    warnings++;
    strcpy(last_warning, text);
  }
  pthread_mutex_unlock(&lock);
  if (level == NCCL_LOG_WARN || option("verbose", 0))
    printf("rank %d %s %s\n", rank, level == NCCL_LOG_WARN ? "WARN" : "INFO", text);
}

static int warning_count(void) { return __atomic_load_n(&warnings, __ATOMIC_ACQUIRE); }

void expect_warning(const char *part) {
  pthread_mutex_lock(&lock);
  CHECK(warnings == 1, "%d warnings; wanted one about \"%s\"", warnings, part);
  CHECK(strcasestr(last_warning, part), "the warning does not mention \"%s\": %s", part, last_warning);
  warnings = 0;
  pthread_mutex_unlock(&lock);
}

void expect_no_warning(void) { CHECK(warnings_allowed || !warning_count(), "unexpected warning: %s", last_warning); }

void allow_warnings(void) { warnings_allowed = true; }

bool was_logged(const char *part) {
  pthread_mutex_lock(&lock);
  bool found = strstr(transcript, part);
  pthread_mutex_unlock(&lock);
  return found;
}

const weft_census *census(void) {
  static struct weft_core *core;
  static weft_census latest;
  if (!core) {
    void *library = dlopen(WEFT_CORE_FILE, RTLD_NOW | RTLD_NOLOAD);
    CHECK(library && (core = dlsym(library, "weft_core")), "the core is not loaded");
  }
  core->take_census(&latest);
  return &latest;
}

size_t memory_in_use(void) {
  size_t go = census()->heap_bytes;
  struct mallinfo2 c = mallinfo2();
  return go + c.uordblks + c.hblkhd;
}

int latest_close(const weft_census *c, const char *kind) {
  for (int ago = 0; ago < WEFT_CLOSES; ago++)
    if (!strncmp(c->latest_closes[ago], kind, strlen(kind))) return ago;
  FAIL("no %s was closed", kind);
}

void expect_nothing_open(void) {
  const weft_census *left = census();
  CHECK(!left->objects && !left->bad_closes, "the ledger is not clean: %s", left->ledger);
}

void expect_nothing_left(void) {
  expect_nothing_open();
  // A goroutine that has said it is done may take a moment to go.
  double deadline = now() + patience(2);
  for (const weft_census *left = census(); left->goroutines || left->actors; left = census()) {
    CHECK(now() < deadline, "%d actors and %d goroutines are left:\n%s", left->actors, left->goroutines, left->stacks);
    pause_for(0.001);
  }
  checkpoint("nothing-left");
}
