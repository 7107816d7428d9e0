// A stand-in GPU, good enough for NCCL's host code. ../README.md describes it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

#define INSIST(condition, format, ...)                              \
  do {                                                              \
    if (condition) break;                                           \
    fprintf(stderr, "STAND-IN GPU: " format "\n", ##__VA_ARGS__);   \
    abort();                                                        \
  } while (0)

// CUDA's runtime and driver agree on these, and NVML on the first.
enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_READY = 600, NOT_SUPPORTED = 801 };

// Defines a function that has nothing to do here. It ignores its arguments.
#define ALWAYS_RETURNS(status, name) \
  EXPORT int name(void) { return status; }

static inline long setting(const char *name, long fallback) {
  const char *text = getenv(name);
  return text ? strtol(text, NULL, 0) : fallback;
}

static inline int gpu_count(void) { return setting("STANDIN_GPUS", 1); }
static inline int gpu_generation(void) { return setting("STANDIN_SM", 8); }
static inline int gpu_bus(int gpu) { return 0x47 + 0x10 * gpu; }
static inline int hosts_in_rack(void) { return setting("STANDIN_RACK", 0); }

// The job names its hosts host0, host1 and so on.
static inline int host_number(void) {
  int number = 0;
  sscanf(getenv("NCCL_HOSTID") ?: "", "host%d", &number);
  return number;
}

// redirect.c: what libnccl's symbol table tells

extern struct libnccl {
  const char *start, *end;     // its functions lie between these
  int release;                 // 32 for 2.32
  bool has_cuda_12;            // its runtime is that new, or newer
  const int *function_of_row;  // its numbering of the functions that a kernel can run
  size_t rows;
} libnccl;

// runtime.c

int cudaGetDevice(int *gpu);
int cudaDeviceGetAttribute(int *value, int attribute, int gpu);
const char *cudaGetErrorString(int status);

// memory.c

typedef struct {
  char *start;
  size_t size;
  bool on_device;
} allocation_t;

void *memory_new(size_t size, bool on_device);
void memory_free(void *start);
bool memory_find(const void *address, allocation_t *found);
void *view(const void *address);  // where the CPU can reach a byte, which may be on the device

// stream.c

typedef struct stream stream_t;
void stream_enqueue(stream_t *stream, void (*run)(void *), void *argument);

// words.c

struct word_operation;
int enqueue_word_operations(stream_t *stream, unsigned count, const struct word_operation *operations);

// kernel.c

void kernel_launch(stream_t *stream, const void *arguments, size_t size);
