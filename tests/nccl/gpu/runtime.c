// What CUDA's runtime says about the GPUs.
#include "gpu.h"

enum { CUDA_VERSION = 13000 };

enum attribute {
  MULTIPROCESSORS = 16,
  COMPUTE_CAPABILITY_MAJOR = 75,
  SHARED_MEMORY_OF_BLOCK = 97,
  VIRTUAL_MEMORY = 102,
  GPUDIRECT_WITH_VIRTUAL_MEMORY = 110,
  GPUDIRECT = 116,
  DMA_BUF = 124,
  FABRIC_HANDLES = 128,
};

static __thread int current_gpu;

static int value_of(enum attribute attribute) {
  switch (attribute) {
    case MULTIPROCESSORS: return 108;
    case COMPUTE_CAPABILITY_MAJOR: return gpu_generation();
    case SHARED_MEMORY_OF_BLOCK: return 227 << 10;
    case VIRTUAL_MEMORY:
    case GPUDIRECT_WITH_VIRTUAL_MEMORY: return setting("STANDIN_VMM", 1);
    case GPUDIRECT: return true;
    case DMA_BUF: return setting("STANDIN_DMABUF", 1);
    case FABRIC_HANDLES: return hosts_in_rack() > 0;
  }
  return 0;
}

static int answer(int *out, int value) {
  *out = value;
  return SUCCESS;
}

EXPORT int cudaDeviceGetAttribute(int *value, int attribute, int gpu) { return answer(value, value_of(attribute)); }
EXPORT int cudaGetDevice(int *gpu) { return answer(gpu, current_gpu); }
EXPORT int cudaSetDevice(int gpu) { return answer(&current_gpu, gpu); }
EXPORT int cudaGetDeviceCount(int *count) { return answer(count, gpu_count()); }
EXPORT int cudaDriverGetVersion(int *version) { return answer(version, CUDA_VERSION); }
EXPORT int cudaRuntimeGetVersion(int *version) { return answer(version, CUDA_VERSION); }
EXPORT int cudaDeviceCanAccessPeer(int *can, int gpu, int peer) { return answer(can, false); }
EXPORT const char *cudaGetErrorString(int status) { return "an error of the stand-in GPU"; }

EXPORT int cudaDeviceGetPCIBusId(char *address, int room, int gpu) {
  snprintf(address, room, "0000:%02x:00.0", gpu_bus(gpu));
  return SUCCESS;
}

// No longer than the shortest form that CUDA has given it.
typedef struct {
  char name[256], identity[32];
  size_t memory;
  char rest[424];
} properties_t;

EXPORT int cudaGetDeviceProperties(properties_t *properties, int gpu) {
  *properties = (properties_t){.name = "stand-in", .memory = 80ul << 30};
  return SUCCESS;
}

EXPORT int cudaGetDeviceProperties_v2(properties_t *properties, int gpu) {
  return cudaGetDeviceProperties(properties, gpu);
}

EXPORT int cudaGetFuncBySymbol(const void **function, const void *symbol) {
  *function = symbol;
  return SUCCESS;
}

ALWAYS_RETURNS(SUCCESS, cudaGetLastError)
ALWAYS_RETURNS(SUCCESS, cudaDeviceSetLimit)
ALWAYS_RETURNS(SUCCESS, cudaDeviceEnablePeerAccess)
ALWAYS_RETURNS(SUCCESS, cudaFuncGetAttributes)
ALWAYS_RETURNS(SUCCESS, cudaFuncSetAttribute)
