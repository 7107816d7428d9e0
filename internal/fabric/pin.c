// libfabric gives a socket its NIC's address, and leaves the interface to the kernel's
// routes. It has no option for more, so these calls come between it and the kernel.
// They work alike for every provider and type of endpoint. pin.go decides what is pinned.
#include "pin.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

static struct weft_pin *pins;

struct weft_pin *weft_pin(const unsigned char address[16], const char *link) {
	struct weft_pin *pin = pins;
	while (pin && (memcmp(pin->address, address, sizeof pin->address) || strcmp(pin->link, link)))
		pin = pin->next;
	if (!pin) {
		if (!(pin = calloc(1, sizeof *pin)))
			return NULL;
		memcpy(pin->address, address, sizeof pin->address);
		strncpy(pin->link, link, sizeof pin->link - 1);
		pin->next = pins;
		__atomic_store_n(&pins, pin, __ATOMIC_RELEASE);
	}
	__atomic_add_fetch(&pin->users, 1, __ATOMIC_RELAXED);
	return pin;
}

void weft_unpin(struct weft_pin *pin) { __atomic_sub_fetch(&pin->users, 1, __ATOMIC_RELAXED); }

// Returns a socket's own address as IPv6, or zeros if it has none.
static struct sockaddr_in6 local_address(int fd) {
	union {
		struct sockaddr_in four;
		struct sockaddr_in6 six;
	} local = {0};
	struct sockaddr_in6 mapped = {0};
	if (getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof local}))
		return mapped;
	if (local.four.sin_family == AF_INET) {
		memset(&mapped.sin6_addr.s6_addr[10], 0xff, 2);
		memcpy(&mapped.sin6_addr.s6_addr[12], &local.four.sin_addr, 4);
	}
	return local.six.sin6_family == AF_INET6 ? local.six : mapped;
}

// A socket that cannot be pinned still works, by the kernel's routes.
static void apply_pin(int fd, const struct in6_addr *local) {
	for (struct weft_pin *pin = __atomic_load_n(&pins, __ATOMIC_ACQUIRE); pin; pin = pin->next)
		if (__atomic_load_n(&pin->users, __ATOMIC_RELAXED) && !memcmp(pin->address, local, sizeof pin->address))
			setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, pin->link, strlen(pin->link));
}

int weft_connect(int fd, const struct sockaddr *peer, socklen_t size) {
	struct sockaddr_in6 local = local_address(fd), rescoped;
	apply_pin(fd, &local.sin6_addr);
	// A peer's link-local address carries its own host's number for the link, which means nothing
	// here. It is replaced by this socket's.
	if (local.sin6_scope_id && peer->sa_family == AF_INET6 && size == sizeof rescoped) {
		memcpy(&rescoped, peer, size);
		rescoped.sin6_scope_id = local.sin6_scope_id;
		peer = (struct sockaddr *)&rescoped;
	}
	return connect(fd, peer, size);
}

// The sockets that a listener accepts inherit its interface.
int weft_listen(int fd, int backlog) {
	struct sockaddr_in6 local = local_address(fd);
	apply_pin(fd, &local.sin6_addr);
	return listen(fd, backlog);
}
