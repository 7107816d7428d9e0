// libfabric's shm shares spin locks between processes, and a rank that stopped
// with one would block the others inside libfabric, where weft can do nothing.
// So the host counts those that it holds or is about to take.
#include <dlfcn.h>
#include <pthread.h>

#include "host.h"

#define REAL(function) \
  static __typeof__(function) *_Atomic real; \
  if (!real) real = dlsym(RTLD_NEXT, #function)

int pthread_spin_lock(pthread_spinlock_t *lock) {
  REAL(pthread_spin_lock);
  spin_locks++;
  return real(lock);
}

int pthread_spin_trylock(pthread_spinlock_t *lock) {
  REAL(pthread_spin_trylock);
  spin_locks++;
  int busy = real(lock);
  if (busy) spin_locks--;
  return busy;
}

int pthread_spin_unlock(pthread_spinlock_t *lock) {
  REAL(pthread_spin_unlock);
  int result = real(lock);
  spin_locks--;
  return result;
}
