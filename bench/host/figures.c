// What a workload reports.
#include <dlfcn.h>
#include <stdarg.h>

#include "bench.h"

void report(const char *name, double value) {
  if (rank == 0) printf("figure %s %.6g\n", name, value);
}

const char *name_of(const char *format, ...) {
  static char name[64];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(name, sizeof name, format, arguments);
  va_end(arguments);
  return name;
}

static int by_value(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

double percentile(double *samples, int count, int percent) {
  qsort(samples, count, sizeof *samples, by_value);
  return samples[count * percent / 100];
}

// smaps_rollup counts the pages, where statm may lag behind.
double resident_bytes(void) {
  FILE *file = fopen("/proc/self/smaps_rollup", "r");
  long kib;
  CHECK(file && fscanf(file, "%*[^\n] Rss: %ld", &kib) == 1, "cannot read /proc/self/smaps_rollup");
  fclose(file);
  return (double)kib * KIB;
}

double larger_of_both(double mine) {
  double theirs;
  tell(PEER, &mine, sizeof mine);
  hear(PEER, &theirs, sizeof theirs);
  return mine > theirs ? mine : theirs;
}

// Says which libfabric a plugin would get.
SCENARIO(libfabric, 1) {
  void *library = dlopen("libfabric.so.1", RTLD_NOW);
  uint32_t (*version)(void) = library ? dlsym(library, "fi_version") : NULL;
  CHECK(version, "%s", dlerror());
  report("major", version() >> 16);
  report("minor", version() & 0xFFFF);
}
