// A link is the wire under one strict endpoint: an endpoint of the real TCP
// provider, in a fabric and domain of its own, that carries packets in order.
#ifndef STRICT_LINK_H
#define STRICT_LINK_H

#include "common.h"

enum { LINK_PACKET = 33 << 10 };

// A route is a link's address. The nonce tells it from an earlier one on the same port.
struct route {
	uint32_t ip;
	uint16_t port, nonce;
};

struct link;

// link_interfaces lists the interfaces that links can use. The list is never freed.
const struct fi_info *link_interfaces(void);

int link_open(const char *interface, struct link **link, struct route *route);
void link_close(struct link *link);

// link_address returns how the link reaches a route, which may be new to it.
fi_addr_t link_address(struct link *link, struct route route);

// link_send copies a packet of two parts and sends it. *unsent, which must
// outlive the link, counts the bytes that have yet to leave.
bool link_send(struct link *link, fi_addr_t to, const void *head, size_t head_size, const void *body, size_t body_size,
               size_t *unsent);

// link_poll drives the link, and passes on the packets that have come.
void link_poll(struct link *link, void (*arrived)(void *owner, const void *packet), void *owner);

int link_fd(const struct link *link);
bool link_may_wait(struct link *link);

#endif
