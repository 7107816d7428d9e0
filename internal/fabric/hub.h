// Wrappers for connected endpoints, in the manner of calls.h.
#ifndef WEFT_FABRIC_HUB_H
#define WEFT_FABRIC_HUB_H

#include <string.h>

#include "calls.h"

// A connected endpoint ignores the address of a post.
static inline ssize_t weft_write_with(uintptr_t ep, uintptr_t context, uintptr_t buf, size_t len, uintptr_t desc,
                                      uint64_t remote, uint64_t key, uint64_t data, uint64_t flags) {
	struct iovec local = {(void *)buf, len};
	struct fi_rma_iov target = {remote, len, key};
	struct fi_msg_rma write = {&local, (void **)&desc, 1, 0, &target, 1, (void *)context, data};
	return fi_writemsg((struct fid_ep *)ep, &write, flags | FI_REMOTE_CQ_DATA);
}

static inline ssize_t weft_tsend_with(uintptr_t ep, uintptr_t context, uintptr_t buf, size_t len, uintptr_t desc,
                                      uint64_t tag, uint64_t flags) {
	struct iovec local = {(void *)buf, len};
	struct fi_msg_tagged send = {&local, (void **)&desc, len > 0, 0, tag, 0, (void *)context, 0};
	return fi_tsendmsg((struct fid_ep *)ep, &send, flags);
}

static inline ssize_t weft_send_nothing(uintptr_t ep, uintptr_t context, uint64_t flags) {
	struct fi_msg send = {.context = (void *)context};
	return fi_sendmsg((struct fid_ep *)ep, &send, flags);
}

enum { WEFT_CM_DATA = 256 }; // the most that any provider passes with a dial or its answer

struct weft_event {
	ssize_t status; // negative: there is no event
	uint32_t kind;
	bool failed;
	int err, prov_errno;
	uintptr_t fid;
	struct fi_info *info;
	size_t size;
	uint8_t data[WEFT_CM_DATA];
};

// weft_eq_read takes one event or failure off a queue.
static inline void weft_eq_read(struct fid_eq *eq, struct weft_event *event) {
	union {
		struct fi_eq_cm_entry head;
		uint8_t bytes[sizeof(struct fi_eq_cm_entry) + WEFT_CM_DATA];
	} entry;
	errno = 0; // before 2.2, tcp takes a stale value for the cause of a hang-up
	event->status = fi_eq_read(eq, &event->kind, &entry, sizeof entry, 0);
	event->failed = event->status == -FI_EAVAIL;
	if (event->failed) {
		struct fi_eq_err_entry failure = {0};
		event->status = fi_eq_readerr(eq, &failure, 0);
		event->fid = (uintptr_t)failure.fid;
		event->err = failure.err;
		event->prov_errno = failure.prov_errno;
		event->size = failure.err_data_size;
	} else if (event->status >= (ssize_t)sizeof entry.head) {
		event->fid = (uintptr_t)entry.head.fid;
		event->info = entry.head.info;
		event->size = (size_t)event->status - sizeof entry.head;
		memcpy(event->data, entry.head.data, event->size);
	}
}

#endif
