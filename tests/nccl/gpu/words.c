// A stream's own writes of words, and its waits for them. ncclPutSignal and ncclWaitSignal need no kernel but these.
#include <unistd.h>

#include "gpu.h"

enum { WAIT_FOR_64 = 4, WRITE_64 = 5 };
enum { AT_LEAST = 0, EXACTLY = 1, COMPARISONS = 3 };

typedef struct word_operation {
  int kind;
  void *address;
  uint64_t value;
  unsigned flags;
  uint64_t unused[2];
} word_operation_t;

static bool is_reached(const word_operation_t *wait) {
  int64_t beyond = __atomic_load_n((uint64_t *)view(wait->address), __ATOMIC_ACQUIRE) - wait->value;
  return (wait->flags & COMPARISONS) == AT_LEAST ? beyond >= 0 : beyond == 0;
}

static void run_operation(void *argument) {
  word_operation_t *operation = argument;
  if (operation->kind == WRITE_64) __atomic_store_n((uint64_t *)view(operation->address), operation->value, __ATOMIC_RELEASE);
  else while (!is_reached(operation)) usleep(50);
  free(operation);
}

int enqueue_word_operations(stream_t *stream, unsigned count, const word_operation_t *operations) {
  for (const word_operation_t *next = operations; next < operations + count; next++) {
    INSIST(next->kind == WRITE_64 || (next->kind == WAIT_FOR_64 && (next->flags & COMPARISONS) <= EXACTLY),
           "a stream operation of kind %d, with flags %#x", next->kind, next->flags);
    stream_enqueue(stream, run_operation, memcpy(malloc(sizeof *next), next, sizeof *next));
  }
  return SUCCESS;
}
