// The provider that a profile describes. It implements the calls that weft
// makes, over a link; any other call jumps through a null pointer.
#ifndef STRICT_PROVIDER_H
#define STRICT_PROVIDER_H

#include "link.h"

struct profile {
	const char *name, *provider, *fabric;
	uint32_t address_format;
	size_t address_size;
	int mr_mode;
	size_t max_message, max_rma, inject, cq_data, key_size, tx_size, rx_size;
	int tag_bits;           // 0: no tagged messages
	bool context2;          // it needs FI_CONTEXT2
	bool rx_cq_data;        // writes need FI_RX_CQ_DATA
	bool ordered_sends;     // sends to one peer are matched in order
	bool connections;       // it has FI_EP_MSG with shared receives, in place of FI_EP_RDM
	bool cq_overruns;       // nothing guards its CQs
	bool optional_writes;   // fi_writedata needs FI_CXI_ENABLE_WRITEDATA
	unsigned again_percent; // of posts that are refused for no reason
};

const struct profile *profile(void); // NULL when none is chosen
bool is_efa(void);
bool is_cxi(void);
int profile_getinfo(uint32_t version, uint64_t flags, const struct fi_info *hints, struct fi_info **list);

struct fabric {
	struct fid_fabric fid;
	_Atomic int domains;
	struct endpoint *shared; // the receives that its connections share
};

struct domain {
	struct fid_domain fid;
	struct fabric *fabric;
	struct fi_info *info;
	uint64_t salt; // a region's descriptor is its key, scrambled with this

	pthread_mutex_t lock; // guards the domain and everything in it
	int children;
	bool unflushed; // see strict_unflushed
	struct cq *latest_cq;
	void *regions; // a tsearch tree, by key
};

struct av {
	struct fid_av fid;
	struct domain *domain;
	int endpoints;
	struct route *routes; // by fi_addr_t; all zero once removed
	size_t count;
};

struct region {
	struct fid_mr fid;
	struct domain *domain;
	uint64_t key, access;
	char *start;
	size_t size;
	bool device, enabled, closed;
	struct endpoint *endpoint; // under FI_MR_ENDPOINT
	int operations;            // that are outstanding on it, and keep this struct alive
};

enum kind { SEND, TAGGED, WRITE, READ, READ_REPLY, DIAL, ACCEPT, REJECT, HANG_UP };

// A header describes a transfer, and on the wire one chunk of it.
struct header {
	struct route from, to;
	enum kind kind;
	bool last;   // no chunk follows, though this need not be the transfer's end
	uint64_t id; // among its sender's transfers; in a reply, the read's
	uint64_t size, offset, chunk;
	uint64_t connection; // its number at the receiving end, or 0
	uint64_t tag, address, key, data;
};

// An operation is in one queue at a time, from its post until its completion is read.
struct operation {
	TAILQ_ENTRY(operation) queue;
	struct header header;
	char *buffer;
	struct region *region; // where the buffer has a descriptor
	bool owns_buffer;
	int *slots;     // the count of the transmit or receive queue that it is in, if any
	size_t moved;   // bytes
	bool backwards; // its chunks leave last first
	unsigned delay; // reads of the CQ until its completion shows
	struct fi_cq_data_entry completion;
	int error;
};
TAILQ_HEAD(queue, operation);

struct peer {
	SLIST_ENTRY(peer) all;
	struct route route;
	fi_addr_t link_address;
	struct queue outgoing;
	size_t queued, unsent;
	int64_t blocked_since, retry_at; // nanoseconds, while the link refuses packets
};

struct cq {
	struct fid_cq fid;
	struct domain *domain;
	struct endpoint *endpoint;
	size_t size;
	int epoll, timer;
	struct queue completions;
};

// An event is followed in memory by its data.
struct event {
	TAILQ_ENTRY(event) queue;
	uint32_t kind;
	int error, detail;
	struct fid *fid;
	struct fi_info *info;
	size_t size;
};

struct eq {
	struct fid_eq fid;
	bool bound;
	int signal; // an eventfd, or -1
	TAILQ_HEAD(, event) events;
};

struct connection {
	struct fid_ep fid;
	LIST_ENTRY(connection) all;
	struct domain *domain;
	struct endpoint *shared;
	struct cq *cq;
	struct eq *eq;
	struct request *request; // that it is to accept
	struct route peer;
	uint64_t id;
	size_t depth;
	bool enabled, begun, ready, ended;
};

enum { PID_ANY = 511 }; // also the mask of a PID, in the first word of cxi's src_addr

struct endpoint {
	struct fid_ep fid;
	struct domain *domain;
	struct av *av;
	struct cq *cq;
	struct eq *eq;
	unsigned pid;   // under cxi
	int pid_holder; // a descriptor, or -1
	uint64_t caps, mode, random, transfers;
	bool cuda_permitted, shm_permitted;
	int regions, transmits, receives;

	struct link *link; // once enabled
	struct route route;
	SLIST_HEAD(, peer) peers;
	LIST_HEAD(, connection) connections;
	struct queue posted;     // receives
	struct queue reads;      // that await their replies
	struct queue partial;    // messages that are still arriving
	struct queue unexpected; // messages and writes that await a receive
};

// domain.c
void set_unflushed(struct domain *d, bool unflushed);
int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric);

// av.c
int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av, void *context);
void write_name(struct route route, void *name);
struct route av_route(const struct av *av, fi_addr_t addr);

// region.c
int open_region(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr);
struct region *hold_region(struct endpoint *ep, const void *buffer, size_t size, void *desc, uint64_t access);
void drop_region(struct region *region);
char *local_memory(const struct operation *op, size_t offset, size_t size);
char *remote_memory(struct endpoint *ep, const struct header *header, uint64_t access);

// cq.c
int open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context);
int try_wait(struct fid_fabric *fabric, struct fid **fids, int count);
void complete(struct endpoint *ep, struct operation *op, int error);

// eq.c
int open_eq(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq, void *context);
void push_event(struct eq *eq, struct event event, const void *data);
void drop_events(struct eq *eq, const struct fid *of);
bool eq_may_wait(struct eq *eq);

// connection.c
int open_listener(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **listener, void *context);
int open_connection(struct fid_domain *domain, struct fi_info *info, struct fid_ep **connection, void *context);
struct connection *as_connection(struct fid_ep *ep); // or NULL
bool connection_has_room(struct connection *c);
bool connection_takes(struct endpoint *shared, const struct header *h); // or has dealt with it, or dropped it

// pid.c
int take_pid(struct endpoint *ep);

// endpoint.c
int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context);
int open_shared_receives(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **ep, void *context);

// post.c
extern struct fi_ops_msg message_ops;
extern struct fi_ops_tagged tagged_ops;
extern struct fi_ops_rma rma_ops;
void retire(struct operation *op);

// transmit.c
struct peer *peer_at(struct endpoint *ep, struct route route);
void transmit(struct endpoint *ep, struct peer *peer, struct operation *op);
void flush_peers(struct endpoint *ep);

// receive.c
bool is_acknowledged(const struct header *h);
void packet_arrived(void *endpoint, const void *packet);
void receive_posted(struct endpoint *ep, struct operation *receive);

#endif
