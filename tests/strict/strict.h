// What a test can ask of the strict fabric while it runs. The library is
// preloaded, so find these with dlsym(RTLD_DEFAULT, ...).
#ifndef STRICT_H
#define STRICT_H

#include <stddef.h>
#include <stdint.h>

#define STRICT_EXPORT __attribute__((visibility("default")))

// Makes the nth call from now fail, of those that discover, open, bind, enable,
// insert, register or post a receive. 0 makes none fail.
STRICT_EXPORT void strict_fail_call(long n);

// Names the call that was made to fail, or returns NULL if the nth has not come.
STRICT_EXPORT const char *strict_failed_call(void);

// These count, since the process began, the calls that could have been made to
// fail, and those of them that posted a receive.
STRICT_EXPORT long strict_calls(void);
STRICT_EXPORT long strict_receives(void);

// Refuses larger registrations with ENOMEM. 0 lifts the limit.
STRICT_EXPORT void strict_limit_registrations(size_t bytes);

// Gives the calling thread a CUDA context, or with 0 takes it away.
STRICT_EXPORT void strict_set_context(int current);

// Device memory is zeroed, and faults when the CPU touches it.
STRICT_EXPORT void *strict_device_alloc(size_t size);
STRICT_EXPORT void strict_device_free(void *memory);

// Returns where the CPU can reach a byte of device memory, or NULL for any other address.
STRICT_EXPORT void *strict_device_view(const void *address);

// Counts the domains that have put bytes into device memory, and have read none of it since.
// On a real bus those bytes could still be on their way.
STRICT_EXPORT int strict_unflushed(void);

// Returns a new descriptor for the allocation around an address, and the
// address's offset in it, or -1. The caller closes it.
STRICT_EXPORT int strict_device_dmabuf(const void *address, uint64_t *offset);

#endif
