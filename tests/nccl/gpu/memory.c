// Device memory is host memory or, when the strict fabric is loaded with a GPU, its unreadable kind.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu.h"

enum { PAGE = 4096 };

typedef struct block {
  allocation_t allocation;
  struct block *next;
} block_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block_t *live, *watched;

static struct {
  void *(*alloc)(size_t size);
  void *(*view)(const void *address);
  void (*free)(void *start);
} strict;

__attribute__((constructor)) static void find_strict_fabric(void) {
  if (!setting("STRICT_GPU", 0)) return;
  strict.alloc = dlsym(RTLD_DEFAULT, "strict_device_alloc");
  strict.view = dlsym(RTLD_DEFAULT, "strict_device_view");
  strict.free = dlsym(RTLD_DEFAULT, "strict_device_free");
}

void *view(const void *address) { return (strict.view ? strict.view(address) : NULL) ?: (void *)address; }

void *memory_new(size_t size, bool on_device) {
  size = size ? (size + PAGE - 1) / PAGE * PAGE : PAGE;
  void *start = on_device && strict.alloc
                    ? strict.alloc(size)
                    : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  INSIST(start != MAP_FAILED, "no memory for %zu bytes", size);
  madvise(start, size, MADV_HUGEPAGE);  // NCCL clears large buffers, and page faults would take most of a test's time
  block_t *block = malloc(sizeof *block);
  pthread_mutex_lock(&lock);
  *block = (block_t){{start, size, on_device}, live};
  live = block;
  pthread_mutex_unlock(&lock);
  return start;
}

// Watched memory stays mapped but loses its pages, so that any later touch brings one back.
static void watch(block_t *block) {
  madvise(block->allocation.start, block->allocation.size, MADV_NOHUGEPAGE);
  madvise(block->allocation.start, block->allocation.size, MADV_DONTNEED);
  block->next = watched;
  watched = block;
}

static void release(block_t *block) {
  bool is_strict = block->allocation.on_device && strict.free;
  if (!is_strict && setting("STANDIN_WATCH", 0)) return watch(block);
  if (is_strict) strict.free(block->allocation.start);
  else munmap(block->allocation.start, block->allocation.size);
  free(block);
}

void memory_free(void *start) {
  if (!start) return;
  pthread_mutex_lock(&lock);
  block_t **link = &live;
  while (*link && (*link)->allocation.start != start) link = &(*link)->next;
  block_t *block = *link;
  INSIST(block, "freeing %p, which is not allocated", start);
  *link = block->next;
  release(block);
  pthread_mutex_unlock(&lock);
}

__attribute__((destructor)) static void check_watched_memory(void) {
  long touched = 0;
  pthread_mutex_lock(&lock);
  for (block_t *block = watched; block; block = block->next) {
    size_t pages = block->allocation.size / PAGE;
    unsigned char *present = malloc(pages);
    INSIST(!mincore(block->allocation.start, block->allocation.size, present), "mincore: %m");
    for (size_t i = 0; i < pages; i++) touched += present[i] & 1;
    free(present);
  }
  pthread_mutex_unlock(&lock);
  INSIST(!touched, "%ld pages were touched after they were freed", touched);
}

bool memory_find(const void *address, allocation_t *found) {
  pthread_mutex_lock(&lock);
  block_t *block = live;
  while (block && (uintptr_t)address - (uintptr_t)block->allocation.start >= block->allocation.size) block = block->next;
  if (block) *found = block->allocation;
  pthread_mutex_unlock(&lock);
  return block;
}

static int allocate(void **start, size_t size, bool on_device) {
  *start = memory_new(size, on_device);
  return SUCCESS;
}

EXPORT int cudaMalloc(void **start, size_t size) { return allocate(start, size, true); }
EXPORT int cudaMallocAsync(void **start, size_t size) { return allocate(start, size, true); }
EXPORT int cudaMallocFromPoolAsync(void **start, size_t size) { return allocate(start, size, true); }
EXPORT int cudaHostAlloc(void **start, size_t size) { return allocate(start, size, false); }

EXPORT int cudaFree(void *start) {
  memory_free(start);
  return SUCCESS;
}

EXPORT int cudaFreeHost(void *start) { return cudaFree(start); }

EXPORT int cudaFreeAsync(void *start, stream_t *stream) {
  stream_enqueue(stream, memory_free, start);
  return SUCCESS;
}

EXPORT int cudaHostGetDevicePointer(void **on_device, void *on_host) {
  *on_device = on_host;
  return SUCCESS;
}

EXPORT int cudaMemPoolCreate(void **pool) {
  *pool = &live;  // anything but NULL
  return SUCCESS;
}

typedef struct {
  enum { UNREGISTERED, HOST, DEVICE } type;
  int gpu;
  const void *on_device, *on_host;
} pointer_attributes_t;

EXPORT int cudaPointerGetAttributes(pointer_attributes_t *attributes, const void *address) {
  allocation_t found;
  *attributes = (pointer_attributes_t){.on_device = address};
  if (memory_find(address, &found)) attributes->type = found.on_device ? DEVICE : HOST;
  if (attributes->type != DEVICE) attributes->on_host = address;
  return SUCCESS;
}

ALWAYS_RETURNS(SUCCESS, cudaMemPoolSetAttribute)
ALWAYS_RETURNS(SUCCESS, cudaMemPoolDestroy)
ALWAYS_RETURNS(SUCCESS, cudaHostRegister)
ALWAYS_RETURNS(SUCCESS, cudaHostUnregister)
ALWAYS_RETURNS(SUCCESS, cudaIpcGetMemHandle)
ALWAYS_RETURNS(SUCCESS, cudaIpcCloseMemHandle)
