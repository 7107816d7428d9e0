// Copying and filling memory, at once or on a stream.
#include "gpu.h"

EXPORT int cudaMemset(void *to, int byte, size_t size) {
  memset(view(to), byte, size);
  return SUCCESS;
}

EXPORT int cudaMemcpy(void *to, const void *from, size_t size) {
  memmove(view(to), view(from), size);
  return SUCCESS;
}

typedef struct {
  void *to;
  const void *from;  // NULL for a fill
  size_t size;
  int byte;
  char staged[];
} copy_t;

static void run_copy(void *argument) {
  copy_t *copy = argument;
  if (copy->from) cudaMemcpy(copy->to, copy->from, copy->size);
  else cudaMemset(copy->to, copy->byte, copy->size);
  free(copy);
}

// As in CUDA, pageable memory is read before the call returns.
EXPORT int cudaMemcpyAsync(void *to, const void *from, size_t size, int direction, stream_t *stream) {
  bool pageable = !memory_find(from, &(allocation_t){0});
  copy_t *copy = malloc(sizeof *copy + (pageable ? size : 0));
  *copy = (copy_t){.to = to, .from = from, .size = size};
  if (pageable) copy->from = memcpy(copy->staged, from, size);
  stream_enqueue(stream, run_copy, copy);
  return SUCCESS;
}

EXPORT int cudaMemsetAsync(void *to, int byte, size_t size, stream_t *stream) {
  copy_t *copy = malloc(sizeof *copy);
  *copy = (copy_t){.to = to, .size = size, .byte = byte};
  stream_enqueue(stream, run_copy, copy);
  return SUCCESS;
}
