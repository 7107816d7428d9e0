// A stand-in for GDRCopy. Its mappings fault when touched, so they work only through its copy
// functions. Without the strict fabric, host memory plays the GPU.
#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { GPU_PAGE = 64 << 10, FORCE_PCIE = 1 };

#define REQUIRE(condition, rule) \
	((condition) ? (void)0 : (fputs("STAND-IN GDRCOPY VIOLATION: " rule "\n", stderr), abort()))

struct session {
	atomic_int pins;
};

struct pin {
	struct session *session;
	char *start, *mapping;
	size_t size;
};

static atomic_int sessions;

static bool fails(const char *call) { return !strcmp(getenv("STRICT_GDRCOPY_FAILS") ?: "", call); }

__attribute__((destructor)) static void check_exit(void) { REQUIRE(!sessions, "a session is open at exit"); }

struct session *gdr_open(void) {
	if (fails("open"))
		return NULL;
	sessions++;
	return calloc(1, sizeof(struct session));
}

int gdr_close(struct session *session) {
	REQUIRE(!session->pins, "closing a session that has memory pinned");
	sessions--;
	free(session);
	return 0;
}

int gdr_pin_buffer(struct session *session, char *start, size_t size, uint64_t token, uint32_t space, struct pin **out) {
	REQUIRE(size && (uintptr_t)start % GPU_PAGE == 0 && size % GPU_PAGE == 0, "pinning part of a GPU page");
	if (fails("pin"))
		return ENOMEM;
	*out = malloc(sizeof **out);
	**out = (struct pin){.session = session, .start = start, .size = size};
	session->pins++;
	return 0;
}

#ifndef BEFORE_2_5
int gdr_pin_buffer_v2(struct session *session, char *start, size_t size, uint32_t flags, struct pin **out) {
	return flags & FORCE_PCIE && fails("pcie") ? EINVAL : gdr_pin_buffer(session, start, size, 0, 0, out);
}
#endif

int gdr_unpin_buffer(struct session *session, struct pin *pin) {
	REQUIRE(pin->session == session && !pin->mapping, "unpinning memory that is mapped, or another session's");
	session->pins--;
	free(pin);
	return 0;
}

int gdr_map(struct session *session, struct pin *pin, void **out, size_t size) {
	REQUIRE(pin->session == session && !pin->mapping && size == pin->size, "mapping other memory than was pinned");
	if (fails("map"))
		return EAGAIN;
	*out = pin->mapping = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	return pin->mapping == MAP_FAILED ? errno : 0;
}

int gdr_unmap(struct session *session, struct pin *pin, void *mapping, size_t size) {
	REQUIRE(mapping && mapping == pin->mapping && size == pin->size, "unmapping other memory than was mapped");
	pin->mapping = NULL;
	return munmap(mapping, size);
}

static void *(*device_view)(const void *address);

__attribute__((constructor)) static void find_device(void) { device_view = dlsym(RTLD_DEFAULT, "strict_device_view"); }

static _Atomic uint64_t *word_at(const struct pin *pin, const char *mapped, size_t size) {
	size_t offset = (size_t)(mapped - pin->mapping);
	REQUIRE(pin->mapping && offset < pin->size, "copying outside a mapping");
	REQUIRE(size == sizeof(uint64_t) && offset % size == 0, "copying anything but one aligned word");
	void *word = device_view ? device_view(pin->start + offset) : pin->start + offset;
	REQUIRE(word, "copying device memory that has been freed");
	return word;
}

// A read takes long, as on a bus, so that additions which are not kept apart lose each other's sums.
int gdr_copy_from_mapping(struct pin *pin, uint64_t *to, const void *from, size_t size) {
	*to = *word_at(pin, from, size);
	if (*to % 64 == 0)
		sched_yield();
	return 0;
}

int gdr_copy_to_mapping(struct pin *pin, void *to, const uint64_t *from, size_t size) {
	*word_at(pin, to, size) = *from;
	return 0;
}
