// The functions of CUDA's driver, which NCCL asks the runtime for by name.
#include <dlfcn.h>

#include "gpu.h"

static int succeed(void) { return SUCCESS; }
static int refuse(void) { return NOT_SUPPORTED; }

static int describe_error(int status, const char **text) {
  *text = cudaGetErrorString(status);
  return SUCCESS;
}

static int get_device(int *gpu, int ordinal) {
  *gpu = ordinal;
  return SUCCESS;
}

static int get_context(uintptr_t *context) {
  int gpu;
  cudaGetDevice(&gpu);
  *context = 0x1000 + gpu;
  return SUCCESS;
}

static int get_uuid(int uuid[4], int gpu) {
  memcpy(uuid, (int[4]){1 + gpu, host_number()}, sizeof(int[4]));
  return SUCCESS;
}

static int get_address_range(void **start, size_t *size, void *address) {
  allocation_t found;
  if (!memory_find(address, &found)) return INVALID_VALUE;
  if (start) *start = found.start;
  if (size) *size = found.size;
  return SUCCESS;
}

static int get_pointer_attribute(void *value, int attribute, void *address) {
  enum { MEMORY_TYPE = 2, LEGACY_IPC_CAPABLE = 10 };
  allocation_t found;
  if (!memory_find(address, &found)) return INVALID_VALUE;
  if (attribute == LEGACY_IPC_CAPABLE) *(bool *)value = true;
  else *(int *)value = attribute == MEMORY_TYPE ? 1 + found.on_device : 0;
  return SUCCESS;
}

// NCCL creates virtual memory, reserves addresses for it and maps it, in that order and on one
// thread. Here reserving does it all. For windows it also reserves one vast range to map memory
// into a second time. That range is device memory of its own, which is enough across hosts.

enum { PINNED = 1, ON_DEVICE = 1 };

typedef struct {
  int type, handle_types, location, location_id;
  char rest[16];
} memory_properties_t;

static __thread bool created_on_host;

static int get_handle(uint64_t *handle) {
  *handle = 1;
  return SUCCESS;
}

static int create_memory(uint64_t *handle, size_t size, const memory_properties_t *properties) {
  created_on_host = properties->location != ON_DEVICE;
  return get_handle(handle);
}

static int reserve_addresses(void **start, size_t size) {
  *start = memory_new(size, !created_on_host);
  created_on_host = false;
  return SUCCESS;
}

static int free_addresses(void *start) {
  memory_free(start);
  return SUCCESS;
}

static int get_granularity(size_t *size) {
  *size = 2 << 20;
  return SUCCESS;
}

static int get_memory_properties(memory_properties_t *properties) {
  *properties = (memory_properties_t){.type = PINNED, .location = ON_DEVICE};
  return SUCCESS;
}

typedef struct {
  unsigned grid[3], block[3], shared_memory;
  stream_t *stream;
} launch_config_t;

// NCCL passes a kernel's arguments as one buffer, in a list of keys and values.
typedef struct {
  uintptr_t buffer_key;
  void *buffer;
  uintptr_t size_key;
  size_t *size;
} launch_extra_t;

static int launch(const launch_config_t *config, void *function, void **arguments, const launch_extra_t *extra) {
  INSIST(extra && extra->buffer_key == 1 && extra->size_key == 2, "a kernel that is not NCCL's usual one");
  kernel_launch(config->stream, extra->buffer, *extra->size);
  return SUCCESS;
}

static const struct {
  const char *name;
  void *function;
} functions[] = {
    {"cuCtxGetCurrent", get_context},
    {"cuCtxGetDevice", cudaGetDevice},
    {"cuCtxSetCurrent", succeed},
    {"cuDeviceGet", get_device},
    {"cuDeviceGetAttribute", cudaDeviceGetAttribute},
    {"cuDeviceGetUuid", get_uuid},
    {"cuGetErrorName", describe_error},
    {"cuGetErrorString", describe_error},
    {"cuLaunchKernelEx", launch},
    {"cuMemAddressFree", free_addresses},
    {"cuMemAddressReserve", reserve_addresses},
    {"cuMemCreate", create_memory},
    {"cuMemExportToShareableHandle", succeed},
    {"cuMemGetAddressRange", get_address_range},
    {"cuMemGetAllocationGranularity", get_granularity},
    {"cuMemGetAllocationPropertiesFromHandle", get_memory_properties},
    {"cuMemImportFromShareableHandle", succeed},
    {"cuMemMap", succeed},
    {"cuMemRelease", succeed},
    {"cuMemRetainAllocationHandle", get_handle},
    {"cuMemSetAccess", succeed},
    {"cuMemUnmap", succeed},
    {"cuPointerGetAttribute", get_pointer_attribute},
    {"cuStreamBatchMemOp", enqueue_word_operations},
};

static void *find_function(const char *name) {
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
    if (!strcmp(name, functions[i].name)) return functions[i].function;
  // Only the strict fabric has DMA-BUFs.
  if (!strcmp(name, "cuMemGetHandleForAddressRange")) return dlsym(RTLD_DEFAULT, name) ?: refuse;
  return refuse;
}

EXPORT int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, uint64_t flags,
                                            int *status) {
  *function = find_function(name);
  if (status) *status = SUCCESS;
  return SUCCESS;
}

// Before CUDA 12 there was no last argument.
EXPORT int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *status) {
  return cudaGetDriverEntryPointByVersion(name, function, 0, flags, libnccl.has_cuda_12 ? status : NULL);
}
