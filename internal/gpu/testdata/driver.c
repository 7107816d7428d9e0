// A stand-in for both drivers, with four GPUs, that writes what is done to it
// to the file LOG. Build flags choose the state of the process:
//   CURRENT=n  the thread has a context on GPU n
//   ACTIVE=n   the process has one there
//   GPUS=n, INIT_STATUS=n, ALLOC_STATUS=n, NO_EXPORT
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

#ifndef CURRENT
#define CURRENT -1
#endif
#ifndef ACTIVE
#define ACTIVE -1
#endif
#ifndef GPUS
#define GPUS 4
#endif
#ifndef INIT_STATUS
#define INIT_STATUS 0
#endif
#ifndef ALLOC_STATUS
#define ALLOC_STATUS 0
#endif

enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, GPU_SHIFT = 40, UNALIGNED = 512 };

static _Thread_local int current = CURRENT;
static _Thread_local int capture_mode;

static int note(const char *what, int value) {
	FILE *log = fopen(LOG, "a");
	fprintf(log, "%s %d\n", what, value);
	return fclose(log);
}

// An address names its GPU, and nothing is mapped there.
static int gpu_of(uintptr_t ptr) { return (int)(ptr >> GPU_SHIFT) - 1; }

int cuInit(unsigned flags) { return flags ? INVALID_VALUE : INIT_STATUS; }
int cuGetErrorName(int status, const char **name) { *name = status == 2 ? "OUT_OF_MEMORY" : "NO_DEVICE"; return 0; }
int cuDeviceGetCount(int *count) { *count = GPUS; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuCtxGetCurrent(uintptr_t *context) { *context = current + 1; return 0; }
int cuCtxGetDevice(int *device) { *device = current; return current < 0 ? INVALID_CONTEXT : 0; }
int cuCtxPushCurrent_v2(uintptr_t context) { current = context - 1; return note("push", current); }
int cuCtxPopCurrent_v2(uintptr_t *context) { *context = current + 1; current = CURRENT; return note("pop", *context - 1); }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *flags = 0; *active = device == ACTIVE; return 0; }
int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) { *context = device + 1; return note("retain", device); }
int cuDevicePrimaryCtxRelease_v2(int device) { return note("release", device); }

int cuThreadExchangeStreamCaptureMode(int *mode) {
	int previous = capture_mode;
	capture_mode = *mode;
	*mode = previous;
	return note("capture", capture_mode);
}

int cuMemAlloc_v2(uintptr_t *ptr, size_t size) {
	if (ALLOC_STATUS) return ALLOC_STATUS;
	if (current < 0 || size == 0) return INVALID_CONTEXT;
	*ptr = ((uintptr_t)(current + 1) << GPU_SHIFT) + UNALIGNED;
	return note("alloc", current);
}

int cuMemFree_v2(uintptr_t ptr) { return note((uint32_t)ptr == UNALIGNED ? "free" : "bad free", gpu_of(ptr)); }

int cuPointerGetAttributes(unsigned count, const int *which, int **out, uintptr_t ptr) {
	for (unsigned i = 0; i < count; i++) {
		if (which[i] != 2 && which[i] != 9) return INVALID_VALUE;
		*out[i] = which[i] == 9 ? gpu_of(ptr) : gpu_of(ptr) < 0 ? 0 : 2;
	}
	return 0;
}

int hipGetDeviceCount(int *count) { return cuDeviceGetCount(count); }
int hipGetDevice(int *device) { return cuCtxGetDevice(device); }
int hipMalloc(uintptr_t *ptr, size_t size) { return cuMemAlloc_v2(ptr, size); }
int hipFree(uintptr_t ptr) { return cuMemFree_v2(ptr); }
int hipPointerGetAttribute(int *out, int which, uintptr_t ptr) { *out = gpu_of(ptr); return which == 9 && *out >= 0 ? 0 : INVALID_VALUE; }

#ifndef NO_EXPORT
int cuMemGetHandleForAddressRange(int *fd, uintptr_t ptr, size_t size, int type, unsigned long long flags) {
	if (ptr % 65536 || size % 65536 || type != 1 || flags) return INVALID_VALUE;
	*fd = memfd_create("device", 0);
	return 0;
}

int hsa_amd_portable_export_dmabuf(uintptr_t ptr, size_t size, int *fd, uint64_t *offset) {
	*offset = (uint32_t)ptr;
	return cuMemGetHandleForAddressRange(fd, ptr, size, 1, 0);
}
#endif
