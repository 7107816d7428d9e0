// Transfers leave in chunks, and in as little order as the profile promises:
// they overtake each other, and half of them are sent from their end.
#include "provider.h"

#include <time.h>

enum {
	CHUNK = 32 << 10,
	LINE = 128,         // aligned bytes that land in order
	WINDOW = 256 << 10, // bytes that the link may hold for one peer
	OVERTAKERS = 4,     // a chunk comes from one of the oldest so many transfers
};
_Static_assert(sizeof(struct header) + CHUNK <= LINK_PACKET, "a chunk fits a packet");

static const int64_t RETRY_AFTER = 200000, UNREACHABLE_AFTER = 3000000000; // nanoseconds

static int64_t now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000 + t.tv_nsec;
}

struct peer *peer_at(struct endpoint *ep, struct route route) {
	struct peer *peer;
	SLIST_FOREACH(peer, &ep->peers, all)
		if (memcmp(&peer->route, &route, sizeof route) == 0)
			return peer;
	peer = allocate(sizeof *peer);
	peer->route = route;
	peer->link_address = link_address(ep->link, route);
	TAILQ_INIT(&peer->outgoing);
	SLIST_INSERT_HEAD(&ep->peers, peer, all);
	return peer;
}

static bool keeps_its_place(const struct operation *op) {
	return profile()->ordered_sends && (op->header.kind == SEND || op->header.kind == TAGGED);
}

static struct operation *pick(struct endpoint *ep, struct peer *peer) {
	struct operation *op = TAILQ_FIRST(&peer->outgoing), *next;
	for (unsigned skips = below(&ep->random, OVERTAKERS); skips && (next = TAILQ_NEXT(op, queue)); skips--) {
		if (keeps_its_place(next))
			break;
		op = next;
	}
	return op;
}

// Unless a reply is awaited, a completion says that the buffer is free, not that the data arrived.
static void finish(struct endpoint *ep, struct peer *peer, struct operation *op, int error) {
	TAILQ_REMOVE(&peer->outgoing, op, queue);
	peer->queued--;
	if (!op->slots)
		retire(op);
	else if ((op->header.kind == READ || is_acknowledged(&op->header)) && !error)
		TAILQ_INSERT_TAIL(&ep->reads, op, queue);
	else
		complete(ep, op, error);
}

static bool send_chunk(struct endpoint *ep, struct peer *peer, struct operation *op) {
	struct header h = op->header;
	size_t left = h.kind == READ ? 0 : h.size - op->moved;
	h.chunk = left < CHUNK ? left : CHUNK;
	if (op->backwards && h.chunk < left) // a line that was cut in two would land end first
		h.chunk -= -(h.address + left - h.chunk) % LINE;
	h.offset = op->backwards ? left - h.chunk : op->moved;
	h.last = h.chunk == left;
	if (!link_send(ep->link, peer->link_address, &h, sizeof h, local_memory(op, h.offset, h.chunk), h.chunk, &peer->unsent))
		return false;
	op->moved += h.chunk;
	if (h.last)
		finish(ep, peer, op, 0);
	return true;
}

// The link refuses packets while it dials. The program sees none of that: as on
// a NIC, its operations wait, and fail in the end if nobody answers.
static void blocked(struct endpoint *ep, struct peer *peer) {
	int64_t time = now();
	peer->retry_at = time + RETRY_AFTER;
	if (!peer->blocked_since)
		peer->blocked_since = time;
	if (time - peer->blocked_since < UNREACHABLE_AFTER)
		return;
	peer->blocked_since = 0;
	while (peer->queued)
		finish(ep, peer, TAILQ_FIRST(&peer->outgoing), FI_EHOSTUNREACH);
}

static void flush(struct endpoint *ep, struct peer *peer) {
	if (peer->blocked_since && now() < peer->retry_at)
		return;
	while (peer->queued && peer->unsent < WINDOW) {
		if (!send_chunk(ep, peer, pick(ep, peer))) {
			blocked(ep, peer);
			return;
		}
		peer->blocked_since = 0;
	}
}

void flush_peers(struct endpoint *ep) {
	struct peer *peer;
	SLIST_FOREACH(peer, &ep->peers, all)
		flush(ep, peer);
}

void transmit(struct endpoint *ep, struct peer *peer, struct operation *op) {
	op->header.from = ep->route;
	op->header.to = peer->route;
	if (op->header.kind != READ_REPLY)
		op->header.id = ++ep->transfers;
	op->backwards = below(&ep->random, 2);
	TAILQ_INSERT_TAIL(&peer->outgoing, op, queue);
	peer->queued++;
	flush(ep, peer);
}
