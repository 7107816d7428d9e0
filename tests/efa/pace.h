// What a program on the stand-in can ask of the NIC, once it has opened a domain, so as to
// count its own work. The preloaded library has these functions; call them through EFA_NIC.
#pragma once

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// Returns how many sends, writes and reads have ended, in all processes.
uint64_t efa_nic_operations(void);
// Returns when the NIC has done all that has been posted. It then does no more until one of these two is called.
void efa_nic_drain_and_hold(void);
void efa_nic_release(void);

static inline void *efa_nic_function(const char *name) {
  void *function = dlsym(RTLD_DEFAULT, name);
  if (!function) fputs("this needs the EFA stand-in; run it under scripts/with-efa\n", stderr), exit(2);
  return function;
}
#define EFA_NIC(function) ((__typeof__(function) *)efa_nic_function(#function))
