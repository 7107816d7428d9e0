// Device memory is a memory file mapped twice: with no access at the address
// that the program knows, and readable at another, which plays the PCI bus.
#include "common.h"

#include <fcntl.h>
#include <search.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct allocation {
	const char *start;
	size_t size;
	char *view;
	int fd;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *allocations; // a tsearch tree

bool gpu_present(void) { return strcmp(setting("STRICT_GPU", "0"), "0") != 0; }

// Ranges that overlap compare equal.
static int compare(const void *left, const void *right) {
	const struct allocation *a = left, *b = right;
	return a->start + a->size <= b->start ? -1 : b->start + b->size <= a->start;
}

static struct allocation *around(const void *address) {
	struct allocation **found = tfind(&(struct allocation){.start = address, .size = 1}, &allocations, compare);
	return found ? *found : NULL;
}

void *strict_device_alloc(size_t size) {
	size_t page = (size_t)getpagesize();
	struct allocation *a = allocate(sizeof *a);
	a->size = size ? (size + page - 1) / page * page : page;
	a->fd = memfd_create("strict device memory", MFD_CLOEXEC);
	REQUIRE(a->fd >= 0 && ftruncate(a->fd, (off_t)a->size) == 0, "no file for %zu bytes of device memory: %m", size);
	a->start = mmap(NULL, a->size, PROT_NONE, MAP_SHARED, a->fd, 0);
	a->view = mmap(NULL, a->size, PROT_READ | PROT_WRITE, MAP_SHARED, a->fd, 0);
	REQUIRE(a->start != MAP_FAILED && a->view != MAP_FAILED, "cannot map %zu bytes of device memory: %m", size);
	HOLD(&lock);
	tsearch(a, &allocations, compare);
	return (void *)a->start;
}

void strict_device_free(void *memory) {
	HOLD(&lock);
	struct allocation *a = around(memory);
	REQUIRE(a && a->start == memory, "freeing %p, which is no allocation of device memory", memory);
	tdelete(a, &allocations, compare);
	munmap(memory, a->size);
	munmap(a->view, a->size);
	close(a->fd);
	free(a);
}

void *device_view(const void *start, size_t size) {
	HOLD(&lock);
	struct allocation *a = around(start);
	if (!a)
		return NULL;
	size_t offset = (size_t)((const char *)start - a->start);
	return size <= a->size - offset ? a->view + offset : NULL;
}

void *strict_device_view(const void *address) { return device_view(address, 1); }

int strict_device_dmabuf(const void *address, uint64_t *offset) {
	HOLD(&lock);
	struct allocation *a = around(address);
	if (!a)
		return -1;
	*offset = (uint64_t)((const char *)address - a->start);
	return fcntl(a->fd, F_DUPFD_CLOEXEC, 0);
}

// A descriptor's file position holds the offset in the allocation at which its DMA-BUF starts.
int export_range(const void *start) {
	HOLD(&lock);
	struct allocation *a = around(start);
	if (!a)
		return -1;
	char path[32];
	snprintf(path, sizeof path, "/proc/self/fd/%d", a->fd);
	int fd = open(path, O_RDWR | O_CLOEXEC); // unlike a dup, it has a position of its own
	if (fd >= 0)
		lseek(fd, (const char *)start - a->start, SEEK_SET);
	return fd;
}

bool device_is_dmabuf(const void *address, int fd, uint64_t offset) {
	HOLD(&lock);
	struct allocation *a = around(address);
	struct stat ours, theirs;
	return a && fstat(a->fd, &ours) == 0 && fstat(fd, &theirs) == 0 && ours.st_dev == theirs.st_dev &&
	       ours.st_ino == theirs.st_ino && a->start + lseek(fd, 0, SEEK_CUR) + offset == address;
}
