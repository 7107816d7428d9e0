// Making a refusal to start stop the job.
//
// When init fails and NCCL_NET is unset, NCCL goes on over its own transports. The job
// then crawls, or hangs if its other ranks have weft. So init reports success, the shim
// offers a placeholder for a device, and listen and connect fail with the cause.
// A job within one host, which calls neither, runs as it would have.
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

#include "shim.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // held through each init
static int refused_inits;                                 // inits that were refused, and are not finalized yet
static nccl_result_t refusal;
static weft_cause cause;
static int placeholders;  // 1, or 2 once fused: NCCL 2.24 to 2.26 use only fused devices

bool is_refusing(void) { return __atomic_load_n(&refused_inits, __ATOMIC_ACQUIRE) > 0; }

bool has_refused(void) {
  pthread_mutex_lock(&lock);
  bool refused = refusal;
  pthread_mutex_unlock(&lock);
  return refused;
}

nccl_result_t net_init(nccl_debug_logger_t logger, void **context) {
  if (context) *context = NULL;
  use_logger(logger);
  if (core && core->forked) return enter();  // the lock may be held by a thread that is gone
  pthread_mutex_lock(&lock);
  // NCCL counts the devices only once, so a refusal stands while any communicator has seen it.
  if (!is_refusing()) {
    cause = (weft_cause){0};
    refusal = start(logger, context, &cause);
    placeholders = 1;
  }
  nccl_result_t result = refusal;
  const char *network = getenv("NCCL_NET");
  if (result && (is_refusing() || (cause.text[0] && !(network && *network)))) {
    __atomic_add_fetch(&refused_inits, 1, __ATOMIC_RELEASE);
    if (context) *context = &refusal;
    result = NCCL_SUCCESS;
  }
  pthread_mutex_unlock(&lock);
  return result;
}

bool finalize_refusal(void *context) {
  if (context != &refusal) return false;
  pthread_mutex_lock(&lock);
  if (is_refusing()) __atomic_sub_fetch(&refused_inits, 1, __ATOMIC_RELEASE);
  pthread_mutex_unlock(&lock);
  return true;
}

int count_placeholders(void) { return __atomic_load_n(&placeholders, __ATOMIC_RELAXED); }

int copy_placeholder(void) {
  __atomic_store_n(&placeholders, 2, __ATOMIC_RELAXED);
  return 1;
}

weft_device placeholder(void) {
  return (weft_device){.name = "none", .pointer_types = NCCL_PTR_HOST, .megabits = 100000, .max_comms = INT_MAX,
                       .max_message = INT_MAX, .member_count = 1};
}

nccl_result_t repeat_refusal(const char *call) { return refuse(refusal, "%s: weft did not start: %s", call, cause.text); }
