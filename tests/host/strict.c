// The controls of the strict fabric, which a test may have preloaded.
#include <dlfcn.h>

#include "host.h"

void *strict_control(const char *name) {
  void *function = dlsym(RTLD_DEFAULT, name);
  CHECK(function, "this scenario needs libstrict.so in LD_PRELOAD");
  return function;
}
