// libfabric opens its sockets without close-on-exec, and does not say which they
// are. Marking them afterwards would miss those that it accepts by itself, and could
// hit one of the host's. So its imports of these calls are bound to versions that ask
// for the flag. No other library's calls change.
#define _GNU_SOURCE
#include "descriptors.h"
#include "pin.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static int latest_errno;
static unsigned calls_made;

unsigned weft_descriptor_calls(void) { return __atomic_load_n(&calls_made, __ATOMIC_ACQUIRE); }

int weft_latest_errno(void) { return __atomic_load_n(&latest_errno, __ATOMIC_RELAXED); }

static int noted(int fd) {
	__atomic_store_n(&latest_errno, fd < 0 ? errno : 0, __ATOMIC_RELAXED);
	__atomic_add_fetch(&calls_made, 1, __ATOMIC_RELEASE);
	return fd;
}

static int own_socket(int family, int type, int protocol) { return noted(socket(family, type | SOCK_CLOEXEC, protocol)); }
static int own_accept(int fd, struct sockaddr *peer, socklen_t *size) { return noted(accept4(fd, peer, size, SOCK_CLOEXEC)); }
static int own_socketpair(int family, int type, int protocol, int fds[2]) { return noted(socketpair(family, type | SOCK_CLOEXEC, protocol, fds)); }
static int own_epoll_create(int size) { return noted(epoll_create1(EPOLL_CLOEXEC)); }
static int own_eventfd(unsigned count, int flags) { return noted(eventfd(count, flags | EFD_CLOEXEC)); }
static int own_pipe(int fds[2]) { return noted(pipe2(fds, O_CLOEXEC)); }

static void *replacement(const char *name) {
	static const struct {
		const char *name;
		void *call;
	} calls[] = {
		{"socket", own_socket},   {"accept", own_accept}, {"socketpair", own_socketpair},
		{"eventfd", own_eventfd}, {"pipe", own_pipe},     {"epoll_create", own_epoll_create},
		{"connect", weft_connect}, {"listen", weft_listen}, // see pin.c
	};
	for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
		if (!strcmp(name, calls[i].name))
			return calls[i].call;
	return NULL;
}

// A library is what the loader has mapped of one file.
struct library {
	ElfW(Addr) base;
	ElfW(Addr) sealed, sealed_end; // the pages that it made read-only after relocating them
	ElfW(Xword) dynamic[DT_NUM];   // the dynamic section, by tag
};

// glibc has added the base to the dynamic section's addresses, and musl has not.
static void *table(const struct library *l, int tag) {
	return (void *)(l->dynamic[tag] < l->base ? l->base + l->dynamic[tag] : l->dynamic[tag]);
}

static void rebind(const struct library *l, const ElfW(Rela) *relocations, size_t bytes) {
	const ElfW(Sym) *symbols = table(l, DT_SYMTAB);
	const char *names = table(l, DT_STRTAB);
	for (const ElfW(Rela) *r = relocations; r < relocations + bytes / sizeof *r; r++) {
		if (!ELF64_R_SYM(r->r_info))
			continue;
		void *call = replacement(names + symbols[ELF64_R_SYM(r->r_info)].st_name);
		ElfW(Addr) slot = l->base + r->r_offset;
		if (!call || *(void **)slot == call)
			continue;
		void *page = (void *)(slot & -(ElfW(Addr))getpagesize());
		bool sealed = slot >= l->sealed && slot < l->sealed_end;
		if (sealed && mprotect(page, 1, PROT_READ | PROT_WRITE))
			continue;
		__atomic_store_n((void **)slot, call, __ATOMIC_RELEASE);
		if (sealed)
			mprotect(page, 1, PROT_READ);
	}
}

static int visit(struct dl_phdr_info *object, size_t size, void *unused) {
	if (!strstr(object->dlpi_name, "libfabric.so") && !strstr(object->dlpi_name, "-fi.so"))
		return 0;
	struct library l = {.base = object->dlpi_addr};
	ElfW(Addr) whole_pages = -(ElfW(Addr))getpagesize();
	for (const ElfW(Phdr) *p = object->dlpi_phdr; p < object->dlpi_phdr + object->dlpi_phnum; p++) {
		ElfW(Addr) start = l.base + p->p_vaddr;
		if (p->p_type == PT_GNU_RELRO)
			l.sealed = start & whole_pages, l.sealed_end = (start + p->p_memsz) & whole_pages;
		for (const ElfW(Dyn) *d = (void *)start; p->p_type == PT_DYNAMIC && d->d_tag != DT_NULL; d++)
			if (d->d_tag < DT_NUM)
				l.dynamic[d->d_tag] = d->d_un.d_val;
	}
	rebind(&l, table(&l, DT_RELA), l.dynamic[DT_RELASZ]);
	rebind(&l, table(&l, DT_JMPREL), l.dynamic[DT_PLTRELSZ]);
	return 0;
}

void weft_redirect_descriptor_calls(void) { dl_iterate_phdr(visit, NULL); }
