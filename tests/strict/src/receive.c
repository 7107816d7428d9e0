// What a NIC does with the packets that reach it.
#include "provider.h"

static bool same_route(struct route a, struct route b) { return memcmp(&a, &b, sizeof a) == 0; }

// land copies in rising order and in whole words. memcpy promises neither, and a GPU that polls on
// the end of a line must find the rest of it.
static void land(char *to, const char *from, size_t size) {
	for (size_t at = 0; at < size;) {
		uint64_t word;
		if ((uintptr_t)(to + at) % sizeof word || size - at < sizeof word) {
			__atomic_store_n(to + at, from[at], __ATOMIC_RELEASE);
			at++;
		} else {
			memcpy(&word, from + at, sizeof word);
			__atomic_store_n((uint64_t *)(to + at), word, __ATOMIC_RELEASE);
			at += sizeof word;
		}
	}
}

static struct operation *new_arrival(const struct header *h, size_t size) {
	struct operation *op = allocate(sizeof *op);
	op->header = *h;
	op->buffer = allocate(size);
	op->owns_buffer = true;
	return op;
}

static bool matches(const struct operation *receive, const struct operation *arrival) {
	return (receive->header.kind == TAGGED) == (arrival->header.kind == TAGGED) && receive->header.tag == arrival->header.tag;
}

// Pieces end at delivery on every profile but the cramped one.
bool is_acknowledged(const struct header *h) {
	return h->connection ? h->kind == WRITE : (h->kind == WRITE || h->kind == TAGGED) && (is_efa() || is_cxi());
}

static void acknowledge(struct endpoint *ep, const struct header *h) {
	struct header reply = {.kind = READ_REPLY, .id = h->id, .connection = h->connection ^ (h->connection != 0)};
	transmit(ep, peer_at(ep, h->from), new_arrival(&reply, 0));
}

static void report_write(struct endpoint *ep, struct operation *op, const struct header *write) {
	op->completion.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
	op->completion.data = write->data;
	op->completion.len = strcmp(profile()->provider, "efa") ? 0 : write->size; // only some providers give it
	complete(ep, op, 0);
}

// On a connection a write looks like a message, and its sender waits for an empty reply.
static void acknowledge_write(struct endpoint *ep, struct operation *op, const struct header *h) {
	op->completion.flags = FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA;
	op->completion.data = h->data;
	op->completion.len = h->size;
	complete(ep, op, 0);
	acknowledge(ep, h);
}

// deliver completes a receive or a read with what has arrived for it.
static void deliver(struct endpoint *ep, struct operation *op, struct operation *arrival) {
	const struct header *h = &arrival->header;
	if (h->kind == WRITE && h->connection) {
		acknowledge_write(ep, op, h);
	} else if (h->kind == WRITE) {
		report_write(ep, op, h);
	} else {
		size_t size = h->size < op->header.size ? h->size : op->header.size;
		if (size)
			land(local_memory(op, 0, size), arrival->buffer, size);
		if (size && op->region && op->region->device)
			set_unflushed(ep->domain, true);
		op->completion.len = size;
		complete(ep, op, size < h->size ? FI_ETRUNC : 0);
	}
	retire(arrival);
}

void receive_posted(struct endpoint *ep, struct operation *receive) {
	struct operation *arrival;
	TAILQ_FOREACH(arrival, &ep->unexpected, queue) {
		if (matches(receive, arrival)) {
			TAILQ_REMOVE(&ep->unexpected, arrival, queue);
			deliver(ep, receive, arrival);
			return;
		}
	}
	TAILQ_INSERT_TAIL(&ep->posted, receive, queue);
}

static void match(struct endpoint *ep, struct operation *arrival) {
	bool reply = arrival->header.kind == READ_REPLY;
	struct queue *waiting = reply ? &ep->reads : &ep->posted;
	struct operation *op;
	TAILQ_FOREACH(op, waiting, queue) {
		if (reply ? op->header.id == arrival->header.id : matches(op, arrival)) {
			TAILQ_REMOVE(waiting, op, queue);
			deliver(ep, op, arrival);
			return;
		}
	}
	if (reply)
		retire(arrival);
	else
		TAILQ_INSERT_TAIL(&ep->unexpected, arrival, queue);
}

void packet_arrived(void *endpoint, const void *packet) {
	struct endpoint *ep = endpoint;
	const struct header *h = packet;
	if (!same_route(h->to, ep->route))
		return; // for an endpoint that had this port before
	if (h->connection && !connection_takes(ep, h))
		return;

	if (h->kind == READ) {
		struct operation *reply = new_arrival(h, h->size);
		reply->header.kind = READ_REPLY;
		reply->header.connection ^= h->connection != 0;
		memcpy(reply->buffer, remote_memory(ep, h, FI_REMOTE_READ), h->size);
		transmit(ep, peer_at(ep, h->from), reply);
		return;
	}
	struct operation *op;
	TAILQ_FOREACH(op, &ep->partial, queue)
		if (same_route(op->header.from, h->from) && op->header.id == h->id && op->header.kind == h->kind)
			break;
	if (!op) {
		op = new_arrival(h, h->kind == WRITE ? 0 : h->size);
		TAILQ_INSERT_TAIL(&ep->partial, op, queue);
	}
	char *memory = h->kind == WRITE ? remote_memory(ep, h, FI_REMOTE_WRITE) : op->buffer;
	land(memory + h->offset, (const char *)(h + 1), h->chunk);
	op->moved += h->chunk;
	if (!h->last)
		return;

	TAILQ_REMOVE(&ep->partial, op, queue);
	bool whole = op->moved == h->size;
	if (!whole)
		retire(op); // the link broke, and lost a chunk
	else if (h->kind == WRITE && !(ep->mode & FI_RX_CQ_DATA))
		report_write(ep, op, h);
	else
		match(ep, op);
	if (whole && !h->connection && is_acknowledged(h)) // only now, as the sender may look at the bytes at once
		acknowledge(ep, h);
}
