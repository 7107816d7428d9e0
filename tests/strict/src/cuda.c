// A stand-in for the few calls that weft makes to the CUDA driver, with one GPU.
#include "common.h"

#include <stdatomic.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, NO_DEVICE = 100, INVALID_CONTEXT = 201, NOT_SUPPORTED = 801 };
enum { ATTRIBUTE_MEMORY_TYPE = 2, ATTRIBUTE_DEVICE_ORDINAL = 9, MEMORY_TYPE_DEVICE = 2, HANDLE_DMA_BUF = 1 };

static atomic_int primary;  // the primary context, which is its own count of users
static __thread int pushed; // how often this thread has made it current

void strict_set_context(int current) { pushed = current; }

bool cuda_has_context(void) { return pushed > 0; }

STRICT_EXPORT int cuInit(unsigned flags) { return gpu_present() ? SUCCESS : NO_DEVICE; }

STRICT_EXPORT int cuGetErrorName(int status, const char **name) {
	*name = status == NO_DEVICE         ? "CUDA_ERROR_NO_DEVICE"
	        : status == INVALID_CONTEXT ? "CUDA_ERROR_INVALID_CONTEXT"
	        : status == NOT_SUPPORTED   ? "CUDA_ERROR_NOT_SUPPORTED"
	                                    : "CUDA_ERROR_INVALID_VALUE";
	return SUCCESS;
}

STRICT_EXPORT int cuDeviceGetCount(int *count) {
	*count = 1;
	return SUCCESS;
}

STRICT_EXPORT int cuDeviceGet(int *device, int ordinal) {
	*device = 0;
	return ordinal == 0 ? SUCCESS : INVALID_VALUE;
}

STRICT_EXPORT int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
	*flags = 0;
	*active = primary > 0;
	return SUCCESS;
}

STRICT_EXPORT int cuDevicePrimaryCtxRetain(void **context, int device) {
	primary++;
	*context = &primary;
	return SUCCESS;
}

STRICT_EXPORT int cuDevicePrimaryCtxRelease_v2(int device) {
	REQUIRE(primary-- > 0, "releasing a CUDA context that was not retained");
	return SUCCESS;
}

STRICT_EXPORT int cuCtxPushCurrent_v2(void *context) {
	REQUIRE(context == &primary && primary > 0, "pushing a CUDA context that was not retained");
	pushed++;
	return SUCCESS;
}

STRICT_EXPORT int cuCtxPopCurrent_v2(void **context) {
	REQUIRE(pushed-- > 0, "popping a CUDA context on a thread that has none");
	*context = &primary;
	return SUCCESS;
}

STRICT_EXPORT int cuCtxGetCurrent(void **context) {
	*context = pushed ? &primary : NULL;
	return SUCCESS;
}

STRICT_EXPORT int cuCtxGetDevice(int *device) {
	*device = 0;
	return pushed ? SUCCESS : INVALID_CONTEXT;
}

STRICT_EXPORT int cuMemAlloc_v2(void **memory, size_t size) {
	if (!pushed)
		return INVALID_CONTEXT;
	*memory = strict_device_alloc(size);
	return SUCCESS;
}

STRICT_EXPORT int cuMemFree_v2(void *memory) {
	strict_device_free(memory);
	return SUCCESS;
}

// As with the real driver, an unknown address succeeds with a memory type of 0.
STRICT_EXPORT int cuPointerGetAttributes(unsigned count, const int *attributes, void **values, const void *address) {
	for (unsigned i = 0; i < count; i++) {
		if (attributes[i] == ATTRIBUTE_MEMORY_TYPE)
			*(unsigned *)values[i] = strict_device_view(address) ? MEMORY_TYPE_DEVICE : 0;
		else if (attributes[i] == ATTRIBUTE_DEVICE_ORDINAL)
			*(int *)values[i] = 0;
		else
			return INVALID_VALUE;
	}
	return SUCCESS;
}

STRICT_EXPORT int cuMemGetHandleForAddressRange(int *fd, void *start, size_t size, int type, unsigned long long flags) {
	size_t page = (size_t)getpagesize();
	if (lacks("dmabuf"))
		return NOT_SUPPORTED;
	if (type != HANDLE_DMA_BUF || (uintptr_t)start % page || size % page || !device_view(start, size))
		return INVALID_VALUE;
	*fd = export_range(start);
	return *fd >= 0 ? SUCCESS : INVALID_VALUE;
}
