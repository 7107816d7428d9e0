// Go cannot call through a function pointer, so there is one call here for each
// shape of function in the drivers. Each returns the driver's status: 0 is success.
#ifndef WEFT_GPU_CALLS_H
#define WEFT_GPU_CALLS_H

#include <stddef.h>
#include <stdint.h>

#define WEFT_CALL(f, ...) ((int (*)(__VA_ARGS__))(f))

// Contexts and device addresses are both passed as uintptr_t, which Go leaves alone.
static inline int call_int(void *f, int value) { return WEFT_CALL(f, int)(value); }
static inline int call_word(void *f, uintptr_t value) { return WEFT_CALL(f, uintptr_t)(value); }
static inline int get_int(void *f, int *out) { return WEFT_CALL(f, int *)(out); }
static inline int get_word(void *f, uintptr_t *out) { return WEFT_CALL(f, uintptr_t *)(out); }
static inline int get_int_of(void *f, int *out, int of) { return WEFT_CALL(f, int *, int)(out, of); }
static inline int get_word_of(void *f, uintptr_t *out, int of) { return WEFT_CALL(f, uintptr_t *, int)(out, of); }
static inline int allocate(void *f, uintptr_t *out, size_t size) { return WEFT_CALL(f, uintptr_t *, size_t)(out, size); }

// CUDA and HIP number these alike.
enum { ATTRIBUTE_MEMORY_TYPE = 2, ATTRIBUTE_DEVICE_ORDINAL = 9 };

static inline int cuda_pointer_attributes(void *f, uintptr_t ptr, int *type, int *device) {
	int which[] = {ATTRIBUTE_MEMORY_TYPE, ATTRIBUTE_DEVICE_ORDINAL};
	void *out[] = {type, device};
	return WEFT_CALL(f, unsigned, int *, void **, uintptr_t)(2, which, out, ptr);
}

static inline int cuda_context_active(void *f, int device, int *active) {
	unsigned flags;
	return WEFT_CALL(f, int, unsigned *, int *)(device, &flags, active);
}

static inline int cuda_export(void *f, uintptr_t ptr, size_t size, int *fd) {
	enum { HANDLE_TYPE_DMA_BUF = 1 };
	return WEFT_CALL(f, int *, uintptr_t, size_t, int, unsigned long long)(fd, ptr, size, HANDLE_TYPE_DMA_BUF, 0);
}

static inline const char *cuda_status_name(void *f, int status) {
	const char *name = NULL;
	return f && WEFT_CALL(f, int, const char **)(status, &name) == 0 ? name : NULL;
}

static inline int hip_pointer_device(void *f, uintptr_t ptr, int *device) {
	return WEFT_CALL(f, int *, int, uintptr_t)(device, ATTRIBUTE_DEVICE_ORDINAL, ptr);
}

static inline int hsa_export(void *f, uintptr_t ptr, size_t size, int *fd, uint64_t *offset) {
	return WEFT_CALL(f, uintptr_t, size_t, int *, uint64_t *)(ptr, size, fd, offset);
}

static inline const char *hip_status_name(void *f, int status) {
	return f ? ((const char *(*)(int))f)(status) : NULL;
}

// GDRCopy passes its handles by value, and each is one word.

static inline uintptr_t gdrcopy_open(void *f) { return ((uintptr_t (*)(void))f)(); }
static inline int call_words(void *f, uintptr_t a, uintptr_t b) { return WEFT_CALL(f, uintptr_t, uintptr_t)(a, b); }

static inline int gdrcopy_pin(void *f, uintptr_t session, uintptr_t ptr, size_t size, uintptr_t *pinned) {
	return WEFT_CALL(f, uintptr_t, uintptr_t, size_t, uint64_t, uint32_t, uintptr_t *)(session, ptr, size, 0, 0, pinned);
}

static inline int gdrcopy_pin_over_pcie(void *f, uintptr_t session, uintptr_t ptr, size_t size, uintptr_t *pinned) {
	enum { FORCE_PCIE = 1 };
	return WEFT_CALL(f, uintptr_t, uintptr_t, size_t, uint32_t, uintptr_t *)(session, ptr, size, FORCE_PCIE, pinned);
}

static inline int gdrcopy_map(void *f, uintptr_t session, uintptr_t pinned, uintptr_t *mapped, size_t size) {
	return WEFT_CALL(f, uintptr_t, uintptr_t, uintptr_t *, size_t)(session, pinned, mapped, size);
}

static inline int gdrcopy_unmap(void *f, uintptr_t session, uintptr_t pinned, uintptr_t mapped, size_t size) {
	return WEFT_CALL(f, uintptr_t, uintptr_t, uintptr_t, size_t)(session, pinned, mapped, size);
}

static inline int gdrcopy_add(void *read, void *write, uintptr_t pinned, uintptr_t word, uint64_t value) {
	uint64_t sum;
	int status = WEFT_CALL(read, uintptr_t, uint64_t *, uintptr_t, size_t)(pinned, &sum, word, sizeof sum);
	if (status) return status;
	sum += value;
	return WEFT_CALL(write, uintptr_t, uintptr_t, const uint64_t *, size_t)(pinned, word, &sum, sizeof sum);
}

#endif
