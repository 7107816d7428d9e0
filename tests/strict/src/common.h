// What every part of the strict fabric shares.
#ifndef STRICT_COMMON_H
#define STRICT_COMMON_H

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "../../../internal/fabric/newer.h"
#include "../strict.h"

// common.c

// violation reports a broken rule of libfabric or of the profile, and kills the process.
__attribute__((noreturn, format(printf, 1, 2))) void violation(const char *format, ...);
#define REQUIRE(rule, ...) ((rule) ? (void)0 : violation(__VA_ARGS__))

void *allocate(size_t size);                                 // zeroed, and never NULL
const char *setting(const char *name, const char *fallback); // an empty variable is unset
bool lacks(const char *feature);                             // STRICT_LACKS names it
uint64_t new_generator(void);                                // the next one that STRICT_SEED gives
uint32_t below(uint64_t *generator, uint32_t bound);

static inline void unlock_on_exit(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }

// HOLD locks a mutex until the end of the block.
#define HOLD(mutex) \
	pthread_mutex_t *held __attribute__((cleanup(unlock_on_exit))) = (mutex); \
	pthread_mutex_lock(held)

// preload.c: the real library. Its own calls of these functions are left alone.

uint32_t real_version(void);
int real_getinfo(const struct fi_info *hints, struct fi_info **list);
int real_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric);
struct fi_info *real_dupinfo(const struct fi_info *info);
void real_freeinfo(struct fi_info *info);

// faults.c

bool doomed(const char *call);          // counts a call, and says whether it is to fail
void watch_fabric(struct fid_fabric *); // subjects everything opened from it to doomed

// device.c

bool gpu_present(void);
bool cuda_has_context(void); // on this thread
int export_range(const void *start); // a DMA-BUF that begins there, or -1
void *device_view(const void *start, size_t size); // NULL unless all of it is in one allocation
bool device_is_dmabuf(const void *address, int fd, uint64_t offset);

#endif
