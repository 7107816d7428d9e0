// The data calls, and the rules that they must obey.
#include "provider.h"

enum { INJECTS_FOR_EACH_PEER = 256 };

// A call is the arguments that the data calls have in common.
struct call {
	uint64_t caps; // that it needs, which are also its completion's flags
	struct header header;
	const void *buffer;
	void *desc, *context;
};

// While it is lent, each word of an fi_context2 holds its operation's address, inverted.
static void scribble(struct operation *op, bool lent) {
	uintptr_t *words = op->completion.op_context, mark = ~(uintptr_t)op;
	for (size_t i = 0; i < sizeof(struct fi_context2) / sizeof *words; i++) {
		if (lent)
			REQUIRE(words[i] >> 63 == 0, "context %p is posted again before its completion", words);
		else
			REQUIRE(words[i] == mark, "context %p was changed or freed while it was the provider's", words);
		words[i] = lent ? mark : 0x5c5c5c5c5c5c5c5c;
	}
}

void retire(struct operation *op) {
	if (op->slots) {
		--*op->slots;
		if (profile()->context2)
			scribble(op, false);
	}
	drop_region(op->region);
	if (op->owns_buffer)
		free(op->buffer);
	free(op);
}

static void check_call(const struct endpoint *ep, const struct call *c) {
	const struct profile *p = profile();
	const struct header *h = &c->header;
	size_t largest = c->caps & FI_RMA ? p->max_rma : p->max_message;
	REQUIRE(ep->link, "posting to an endpoint that is not enabled");
	REQUIRE((ep->caps & c->caps) == c->caps, "posting without capabilities %#lx", c->caps & ~ep->caps);
	REQUIRE(h->size <= largest, "%lu bytes are more than the largest transfer, %zu", h->size, largest);
	REQUIRE(p->tag_bits == 64 || h->tag >> p->tag_bits == 0, "tag %#lx is longer than %d bits", h->tag, p->tag_bits);
	REQUIRE(p->cq_data == 8 || h->data >> 8 * p->cq_data == 0, "data %#lx is longer than %zu bytes", h->data, p->cq_data);
}

static bool whim(struct endpoint *ep) { return below(&ep->random, 100) < profile()->again_percent; }

// admit checks a call and gives it a place in its queue, or returns NULL for FI_EAGAIN.
static struct operation *admit(struct endpoint *ep, const struct call *c) {
	const struct profile *p = profile();
	bool receive = c->caps & FI_RECV;
	int *slots = receive ? &ep->receives : &ep->transmits;
	check_call(ep, c);
	if ((size_t)*slots >= (receive ? p->rx_size : p->tx_size) || whim(ep))
		return NULL;
	REQUIRE(!p->cq_overruns || (size_t)(ep->receives + ep->transmits) < ep->cq->size,
	        "more operations are outstanding than the CQ's %zu entries", ep->cq->size);

	struct operation *op = allocate(sizeof *op);
	op->header = c->header;
	op->buffer = (char *)c->buffer;
	op->region = hold_region(ep, c->buffer, c->header.size, c->desc, c->caps & (FI_SEND | FI_RECV | FI_READ | FI_WRITE));
	op->completion = (struct fi_cq_data_entry){.op_context = c->context, .flags = c->caps};
	op->slots = slots;
	++*slots;
	if (p->context2) {
		REQUIRE(c->context, "posting without a context, under FI_CONTEXT2");
		scribble(op, true);
	}
	return op;
}

static ssize_t post_receive(struct fid_ep *fid, struct call call) {
	struct endpoint *ep = (struct endpoint *)fid;
	HOLD(&ep->domain->lock);
	struct operation *op = admit(ep, &call);
	if (!op)
		return -FI_EAGAIN;
	receive_posted(ep, op);
	return 0;
}

static ssize_t post_transmit(struct fid_ep *fid, fi_addr_t to, struct call call) {
	struct connection *c = as_connection(fid);
	struct endpoint *ep = c ? c->shared : (struct endpoint *)fid;
	HOLD(&ep->domain->lock);
	call.header.connection = c ? c->id ^ 1 : 0;
	struct operation *op = !c || connection_has_room(c) ? admit(ep, &call) : NULL;
	if (!op)
		return -FI_EAGAIN;
	transmit(ep, peer_at(ep, c ? c->peer : av_route(ep->av, to)), op);
	return 0;
}

static ssize_t inject(struct fid_ep *fid, const void *buffer, size_t size, fi_addr_t to) {
	REQUIRE(!profile()->connections, "an inject on verbs takes a place in the CQ that nobody has counted");
	struct endpoint *ep = (struct endpoint *)fid;
	struct call call = {.caps = FI_MSG | FI_SEND, .header = {.kind = SEND, .size = size}};
	HOLD(&ep->domain->lock);
	check_call(ep, &call);
	REQUIRE(size <= profile()->inject, "injecting %zu bytes, above the limit of %zu", size, profile()->inject);
	REQUIRE(!device_view(buffer, 1), "injecting from device memory");
	struct peer *peer = peer_at(ep, av_route(ep->av, to));
	if (peer->queued >= INJECTS_FOR_EACH_PEER || whim(ep))
		return -FI_EAGAIN;
	struct operation *op = allocate(sizeof *op);
	op->header = call.header;
	op->buffer = memcpy(allocate(size), buffer, size);
	op->owns_buffer = true;
	transmit(ep, peer, op);
	return 0;
}

static ssize_t send_message(struct fid_ep *ep, const void *buffer, size_t size, void *desc, fi_addr_t to, void *context) {
	return post_transmit(ep, to, (struct call){FI_MSG | FI_SEND, {.kind = SEND, .size = size}, buffer, desc, context});
}

static ssize_t receive_message(struct fid_ep *ep, void *buffer, size_t size, void *desc, fi_addr_t from, void *context) {
	REQUIRE(from == FI_ADDR_UNSPEC, "a directed receive needs FI_DIRECTED_RECV");
	return post_receive(ep, (struct call){FI_MSG | FI_RECV, {.kind = SEND, .size = size}, buffer, desc, context});
}

static ssize_t send_tagged(struct fid_ep *ep, const void *buffer, size_t size, void *desc, fi_addr_t to, uint64_t tag,
                           void *context) {
	struct header header = {.kind = TAGGED, .size = size, .tag = tag};
	return post_transmit(ep, to, (struct call){FI_TAGGED | FI_SEND, header, buffer, desc, context});
}

static ssize_t receive_tagged(struct fid_ep *ep, void *buffer, size_t size, void *desc, fi_addr_t from, uint64_t tag,
                              uint64_t ignore, void *context) {
	REQUIRE(from == FI_ADDR_UNSPEC && ignore == 0, "directed and wildcard receives are not implemented");
	struct header header = {.kind = TAGGED, .size = size, .tag = tag};
	return post_receive(ep, (struct call){FI_TAGGED | FI_RECV, header, buffer, desc, context});
}

static ssize_t write_data(struct fid_ep *ep, const void *buffer, size_t size, void *desc, uint64_t data, fi_addr_t to,
                          uint64_t address, uint64_t key, void *context) {
	REQUIRE(!profile()->optional_writes || setting("FI_CXI_ENABLE_WRITEDATA", NULL), "fi_writedata needs FI_CXI_ENABLE_WRITEDATA");
	struct header header = {.kind = WRITE, .size = size, .address = address, .key = key, .data = data};
	return post_transmit(ep, to, (struct call){FI_RMA | FI_WRITE, header, buffer, desc, context});
}

static ssize_t write_message(struct fid_ep *ep, const struct fi_msg_rma *m, uint64_t flags) {
	REQUIRE(flags == (FI_COMPLETION | FI_REMOTE_CQ_DATA) && m->iov_count == 1 && m->rma_iov_count == 1,
	        "a write with flags %#lx, or of several ranges, is not implemented", flags);
	return write_data(ep, m->msg_iov->iov_base, m->msg_iov->iov_len, m->desc[0], m->data, m->addr, m->rma_iov->addr, m->rma_iov->key, m->context);
}

static ssize_t read_remote(struct fid_ep *ep, void *buffer, size_t size, void *desc, fi_addr_t from, uint64_t address,
                           uint64_t key, void *context) {
	struct header header = {.kind = READ, .size = size, .address = address, .key = key};
	return post_transmit(ep, from, (struct call){FI_RMA | FI_READ, header, buffer, desc, context});
}

// weft discards only just before it closes the endpoint, which here drops every message anyway.
static ssize_t discard(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t flags) {
	REQUIRE(flags == (FI_PEEK | FI_DISCARD), "fi_trecvmsg is implemented only to discard");
	return 0;
}

struct fi_ops_msg message_ops = {.size = sizeof message_ops, .send = send_message, .recv = receive_message, .inject = inject};
struct fi_ops_tagged tagged_ops = {.size = sizeof tagged_ops, .send = send_tagged, .recv = receive_tagged, .recvmsg = discard};
struct fi_ops_rma rma_ops = {.size = sizeof rma_ops, .writedata = write_data, .writemsg = write_message, .read = read_remote};
