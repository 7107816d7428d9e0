#ifndef WEFT_FABRIC_PIN_H
#define WEFT_FABRIC_PIN_H

#include <net/if.h>
#include <sys/socket.h>

// A pin ties libfabric's sockets with one local address to an interface. It never
// changes or goes once it is added, but for its count.
struct weft_pin {
	unsigned char address[16]; // IPv4 is mapped into IPv6
	char link[IF_NAMESIZE];
	int users; // it applies while there are any
	struct weft_pin *next;
};

// Returns the pin for an address and a link, with one more user, or NULL without memory.
// One thread at a time may call it.
__attribute__((visibility("hidden"))) struct weft_pin *weft_pin(const unsigned char address[16], const char *link);
__attribute__((visibility("hidden"))) void weft_unpin(struct weft_pin *pin);

// What libfabric calls in place of connect and listen; see descriptors.c.
__attribute__((visibility("hidden"))) int weft_connect(int fd, const struct sockaddr *peer, socklen_t size);
__attribute__((visibility("hidden"))) int weft_listen(int fd, int backlog);

#endif
