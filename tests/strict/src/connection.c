// Connections, as verbs has them. The shared receive context is an endpoint with
// a link, and a connection is a number that its transfers carry over that link.
#include "provider.h"

#include <netinet/in.h>
#include <sys/random.h>

enum { CM_DATA = 55, CONSUMER_REJECT = 28 };

// A request is a dial that has not been answered.
struct request {
	struct fid fid;
	struct route peer;
	uint64_t id;
};

struct listener {
	struct fid_pep fid;
	struct fabric *fabric;
	struct eq *eq;
};

// A name is a socket address, with the route's nonce in its padding.
static struct sockaddr_in name_of(struct route route) {
	struct sockaddr_in name = {.sin_family = AF_INET, .sin_port = route.port, .sin_addr = {route.ip}};
	memcpy(name.sin_zero, &route.nonce, sizeof route.nonce);
	return name;
}

static struct route route_of(const struct sockaddr_in *name) {
	struct route route = {.ip = name->sin_addr.s_addr, .port = name->sin_port};
	memcpy(&route.nonce, name->sin_zero, sizeof route.nonce);
	return route;
}

// The two ends of a connection have numbers that differ in the lowest bit.
static void tell(struct endpoint *shared, struct route peer, uint64_t own_id, enum kind kind, const void *data, size_t size) {
	struct operation *op = allocate(sizeof *op);
	op->header = (struct header){.kind = kind, .connection = own_id ^ 1, .size = size};
	op->buffer = allocate(size);
	op->owns_buffer = true;
	if (size)
		memcpy(op->buffer, data, size);
	transmit(shared, peer_at(shared, peer), op);
}

static void dialled(struct endpoint *shared, const struct header *h) {
	struct request *r = allocate(sizeof *r);
	*r = (struct request){{.fclass = FI_CLASS_CONNREQ}, h->from, h->connection};
	struct fi_info *info = real_dupinfo(shared->domain->info);
	info->handle = &r->fid;
	info->dest_addr = allocate(info->dest_addrlen = sizeof(struct sockaddr_in));
	*(struct sockaddr_in *)info->dest_addr = name_of(h->from);
	push_event(shared->eq, (struct event){.kind = FI_CONNREQ, .info = info, .size = h->size}, h + 1);
}

bool connection_takes(struct endpoint *shared, const struct header *h) {
	struct connection *c;
	LIST_FOREACH(c, &shared->connections, all)
		if (c->id == h->connection)
			break;
	if (h->kind == DIAL && shared->eq)
		dialled(shared, h);
	if (!c || c->ended)
		return false;
	struct event event = {.fid = &c->fid.fid};
	switch (h->kind) {
	case ACCEPT:
		c->ready = true;
		event.kind = FI_CONNECTED;
		break;
	case REJECT:
		event.error = FI_ECONNREFUSED;
		event.detail = -CONSUMER_REJECT;
		break;
	case HANG_UP:
		event.kind = FI_SHUTDOWN;
		break;
	default:
		return true;
	}
	push_event(c->eq, event, NULL);
	return false;
}

static size_t count_own(const struct connection *c, const struct queue *queue) {
	size_t count = 0;
	struct operation *op;
	TAILQ_FOREACH(op, queue, queue)
		count += op->slots && op->header.connection == (c->id ^ 1);
	return count;
}

bool connection_has_room(struct connection *c) {
	REQUIRE(c->ready && !c->ended, "posting to a connection that is not up");
	return count_own(c, &peer_at(c->shared, c->peer)->outgoing) + count_own(c, &c->shared->reads) < c->depth;
}

// flush takes the transfers with this number off a queue, and returns how many there were.
static size_t flush(struct endpoint *shared, struct queue *queue, uint64_t id) {
	size_t count = 0;
	for (struct operation *op = TAILQ_FIRST(queue), *next; op; op = next) {
		next = TAILQ_NEXT(op, queue);
		if (op->header.connection != id)
			continue;
		TAILQ_REMOVE(queue, op, queue);
		if (count++, op->slots)
			complete(shared, op, FI_ECANCELED);
		else
			retire(op);
	}
	return count;
}

static int shut_down(struct fid_ep *fid, uint64_t flags) {
	struct connection *c = (struct connection *)fid;
	HOLD(&c->domain->lock);
	if (!c->begun || c->ended)
		return 0;
	c->ended = true;
	struct endpoint *shared = c->shared;
	struct peer *peer = peer_at(shared, c->peer);
	peer->queued -= flush(shared, &peer->outgoing, c->id ^ 1);
	flush(shared, &shared->reads, c->id ^ 1);
	flush(shared, &shared->partial, c->id);
	flush(shared, &shared->unexpected, c->id);
	tell(shared, c->peer, c->id, HANG_UP, NULL, 0);
	return 0;
}

static int close_connection(struct fid *fid) {
	struct connection *c = (struct connection *)fid;
	shut_down(&c->fid, 0);
	HOLD(&c->domain->lock);
	if (c->begun)
		LIST_REMOVE(c, all);
	if (c->eq)
		drop_events(c->eq, fid);
	c->domain->children--;
	free(c);
	return 0;
}

static int bind_connection(struct fid *fid, struct fid *to, uint64_t flags) {
	struct connection *c = (struct connection *)fid;
	if (to->fclass == FI_CLASS_EQ)
		c->eq = (struct eq *)to;
	else if (to->fclass == FI_CLASS_SRX_CTX)
		c->shared = (struct endpoint *)to;
	else
		c->cq = (struct cq *)to;
	return 0;
}

static int enable_connection(struct fid *fid, int command, void *argument) {
	struct connection *c = (struct connection *)fid;
	REQUIRE(command == FI_ENABLE && c->eq && c->shared && c->cq == c->shared->cq,
	        "a connection needs an EQ, shared receives and their CQ");
	c->enabled = true;
	return 0;
}

static void begin(struct connection *c, enum kind kind, const void *data, size_t size) {
	REQUIRE(c->enabled && !c->begun, "connecting twice, or before fi_enable");
	REQUIRE(size <= CM_DATA, "%zu bytes of connection data are more than %d", size, CM_DATA);
	c->begun = true;
	LIST_INSERT_HEAD(&c->shared->connections, c, all);
	tell(c->shared, c->peer, c->id, kind, data, size);
}

static int dial(struct fid_ep *fid, const void *name, const void *data, size_t size) {
	struct connection *c = (struct connection *)fid;
	HOLD(&c->domain->lock);
	REQUIRE(getrandom(&c->id, sizeof c->id, 0) == sizeof c->id, "getrandom: %m");
	c->id |= 2; // 0 means no connection
	c->peer = route_of(name);
	begin(c, DIAL, data, size);
	return 0;
}

static int accept_dial(struct fid_ep *fid, const void *data, size_t size) {
	struct connection *c = (struct connection *)fid;
	HOLD(&c->domain->lock);
	REQUIRE(c->request, "accepting on an endpoint that was opened for no request");
	c->id = c->request->id;
	c->peer = c->request->peer;
	free(c->request);
	begin(c, ACCEPT, data, size);
	c->ready = true;
	push_event(c->eq, (struct event){.kind = FI_CONNECTED, .fid = &fid->fid}, NULL);
	return 0;
}

// verbs never calls CUDA to move data, and only checks that there is a GPU.
static int set_option(fid_t fid, int level, int option, const void *value, size_t size) {
	if (option != WEFT_OPT_CUDA_API_PERMITTED || lacks("cuda-option"))
		return -FI_ENOPROTOOPT;
	return gpu_present() ? 0 : -FI_EINVAL;
}

struct connection *as_connection(struct fid_ep *fid) {
	return profile()->connections && fid->fid.fclass == FI_CLASS_EP ? (struct connection *)fid : NULL;
}

int open_connection(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened, void *context) {
	static struct fi_ops base = {.size = sizeof base, .close = close_connection, .bind = bind_connection, .control = enable_connection};
	static struct fi_ops_ep ops = {.size = sizeof ops, .setopt = set_option};
	static struct fi_ops_cm cm = {.size = sizeof cm, .connect = dial, .accept = accept_dial, .shutdown = shut_down};
	struct connection *c = allocate(sizeof *c);
	c->fid = (struct fid_ep){.fid = {FI_CLASS_EP, context, &base}, .ops = &ops, .cm = &cm, .msg = &message_ops, .rma = &rma_ops};
	c->domain = (struct domain *)domain;
	c->request = (struct request *)info->handle;
	c->depth = info->tx_attr->size;
	HOLD(&c->domain->lock);
	c->domain->children++;
	*opened = &c->fid;
	return 0;
}

static int get_name(fid_t fid, void *name, size_t *size) {
	REQUIRE(*size >= sizeof(struct sockaddr_in), "a name needs more than %zu bytes", *size);
	*(struct sockaddr_in *)name = name_of(((struct listener *)fid)->fabric->shared->route);
	*size = sizeof(struct sockaddr_in);
	return 0;
}

static int listen_for_dials(struct fid_pep *fid) {
	struct listener *l = (struct listener *)fid;
	REQUIRE(l->eq && l->fabric->shared, "listening without an EQ, or before the receives are shared, is not implemented");
	l->fabric->shared->eq = l->eq;
	return 0;
}

static int reject(struct fid_pep *fid, fid_t handle, const void *data, size_t size) {
	struct endpoint *shared = ((struct listener *)fid)->fabric->shared;
	struct request *r = (struct request *)handle;
	if (shared) {
		HOLD(&shared->domain->lock);
		tell(shared, r->peer, r->id, REJECT, NULL, 0);
	}
	free(r);
	return 0;
}

static int bind_listener(struct fid *fid, struct fid *to, uint64_t flags) {
	(((struct listener *)fid)->eq = (struct eq *)to)->bound = true;
	return 0;
}

static int close_listener(struct fid *fid) {
	struct listener *l = (struct listener *)fid;
	if (l->eq)
		l->eq->bound = false;
	free(l);
	return 0;
}

int open_listener(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **opened, void *context) {
	static struct fi_ops base = {.size = sizeof base, .close = close_listener, .bind = bind_listener};
	static struct fi_ops_cm cm = {.size = sizeof cm, .getname = get_name, .listen = listen_for_dials, .reject = reject};
	struct listener *l = allocate(sizeof *l);
	*l = (struct listener){.fid = {.fid = {FI_CLASS_PEP, context, &base}, .cm = &cm}, .fabric = (struct fabric *)fabric};
	*opened = &l->fid;
	return 0;
}
