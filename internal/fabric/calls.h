// Wrappers for the libfabric calls that Go cannot make cheaply by itself.
//
// Handles and buffers cross as integers. None of them is the Go collector's
// business, and so cgo spends nothing on checking them.
#ifndef WEFT_FABRIC_CALLS_H
#define WEFT_FABRIC_CALLS_H

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/uio.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "newer.h"

static inline ssize_t weft_inject(uintptr_t ep, const char *packet, size_t len, fi_addr_t to) {
	return fi_inject((struct fid_ep *)ep, packet, len, to);
}

static inline ssize_t weft_send(uintptr_t ep, uintptr_t context, uintptr_t buf, size_t len, uintptr_t desc,
                                fi_addr_t to) {
	return fi_send((struct fid_ep *)ep, (void *)buf, len, (void *)desc, to, (void *)context);
}

static inline ssize_t weft_recv(uintptr_t ep, uintptr_t context, uintptr_t buf, size_t len, uintptr_t desc) {
	return fi_recv((struct fid_ep *)ep, (void *)buf, len, (void *)desc, FI_ADDR_UNSPEC, (void *)context);
}

struct weft_posted {
	size_t count;
	ssize_t status;
};

// weft_recv_each posts a receive for each operation, into the (op - first)th buffer of len bytes.
static inline struct weft_posted weft_recv_each(uintptr_t ep, uintptr_t contexts, const int32_t *ops, size_t count, int32_t first,
                                                uintptr_t buffers, size_t len, uintptr_t desc) {
	struct weft_posted posted = {0};
	for (; posted.count < count; posted.count++) {
		int32_t op = ops[posted.count];
		if ((posted.status = weft_recv(ep, contexts + op * sizeof(struct fi_context2), buffers + (op - first) * len, len, desc)))
			break;
	}
	return posted;
}

static inline ssize_t weft_tsend(uintptr_t ep, uintptr_t context, uintptr_t buf, size_t len, uintptr_t desc,
                                 fi_addr_t to, uint64_t tag) {
	return fi_tsend((struct fid_ep *)ep, (void *)buf, len, (void *)desc, to, tag, (void *)context);
}

static inline ssize_t weft_trecv(uintptr_t ep, uintptr_t context, uintptr_t buf, size_t len, uintptr_t desc,
                                 uint64_t tag) {
	return fi_trecv((struct fid_ep *)ep, (void *)buf, len, (void *)desc, FI_ADDR_UNSPEC, tag, 0, (void *)context);
}

static inline ssize_t weft_write(uintptr_t ep, uintptr_t context, uintptr_t buf, size_t len, uintptr_t desc,
                                 fi_addr_t to, uint64_t remote, uint64_t key, uint64_t data) {
	return fi_writedata((struct fid_ep *)ep, (void *)buf, len, (void *)desc, data, to, remote, key, (void *)context);
}

static inline ssize_t weft_read(uintptr_t ep, uintptr_t context, uintptr_t buf, size_t len, uintptr_t desc,
                                fi_addr_t from, uint64_t remote, uint64_t key) {
	return fi_read((struct fid_ep *)ep, (void *)buf, len, (void *)desc, from, remote, key, (void *)context);
}

static inline void weft_cancel(uintptr_t ep, uintptr_t context) {
	fi_cancel(&((struct fid_ep *)ep)->fid, (void *)context);
}

// weft_farewell sends an empty message with a tag that no receive has; see efa_closing.go. With
// FI_INJECT, efa ends it once the far NIC has acknowledged it, so a frozen peer does not delay it.
static inline ssize_t weft_farewell(uintptr_t ep, uintptr_t context, fi_addr_t to) {
	struct fi_msg_tagged empty = {.addr = to, .tag = UINT64_MAX, .context = (void *)context};
	return fi_tsendmsg((struct fid_ep *)ep, &empty, FI_INJECT | FI_COMPLETION);
}

// weft_discard drops one tagged message that has met no receive, if there is one.
static inline void weft_discard(uintptr_t ep, uintptr_t context) {
	struct fi_msg_tagged any = {.addr = FI_ADDR_UNSPEC, .ignore = UINT64_MAX, .context = (void *)context};
	fi_trecvmsg((struct fid_ep *)ep, &any, FI_PEEK | FI_DISCARD);
}

enum { WEFT_CQ_BATCH = 64 };

struct weft_cq_batch {
	struct weft_cq_entry entries[WEFT_CQ_BATCH];
	struct weft_cq_err_entry failure;
};

// weft_cq_read returns the number of entries read, or -FI_EAVAIL once it has
// taken a failed operation off the queue into batch->failure.
static inline ssize_t weft_cq_read(uintptr_t queue, struct weft_cq_batch *batch) {
	struct fid_cq *cq = (struct fid_cq *)queue;
	errno = 0; // before 2.2, tcp takes a stale EAGAIN for the outcome of a hang-up, and leaks the socket
	ssize_t n = fi_cq_read(cq, batch->entries, WEFT_CQ_BATCH);
	if (n != -FI_EAVAIL)
		return n;
	batch->failure = (struct weft_cq_err_entry){0};
	n = fi_cq_readerr(cq, (struct fi_cq_err_entry *)&batch->failure, 0);
	return n > 0 ? -FI_EAVAIL : n;
}

struct weft_eq_failure {
	bool found;
	int err, prov_errno;
};

static inline struct weft_eq_failure weft_eq_failure(struct fid_eq *eq) {
	struct fi_eq_err_entry entry = {0};
	bool found = fi_eq_readerr(eq, &entry, 0) > 0;
	return (struct weft_eq_failure){found, entry.err, entry.prov_errno};
}

static inline int weft_trywait(uintptr_t fabric, uintptr_t cq) {
	struct fid *fid = (struct fid *)cq;
	return fi_trywait((struct fid_fabric *)fabric, &fid, 1);
}

struct weft_region {
	uintptr_t start;
	size_t size;
	uint64_t access, key, flags, dmabuf_offset;
	int iface, device, dmabuf_fd;
};

static inline int weft_register(struct fid_domain *domain, struct weft_region r, struct fid_mr **mr) {
	struct iovec iov = {(void *)r.start, r.size};
	struct weft_mr_dmabuf dmabuf = {r.dmabuf_fd, r.dmabuf_offset, r.size, r.start - r.dmabuf_offset};
	struct weft_mr_attr attr = {.iov_count = 1, .access = r.access, .requested_key = r.key, .iface = r.iface};
	attr.mr_iov = r.flags & WEFT_MR_DMABUF ? (void *)&dmabuf : (void *)&iov;
	attr.device.index = r.device;
	return fi_mr_regattr(domain, (struct fi_mr_attr *)&attr, r.flags, mr);
}

// A descriptor is opaque, and on some providers no pointer at all.
static inline uintptr_t weft_mr_desc(struct fid_mr *mr) { return (uintptr_t)fi_mr_desc(mr); }

#endif
