// What libfabric added after 1.17, the release whose headers weft is built on.
// A test compares these declarations with newer headers.
#ifndef WEFT_FABRIC_NEWER_H
#define WEFT_FABRIC_NEWER_H

#include <stddef.h>
#include <stdint.h>

#define WEFT_MR_DMABUF (1ULL << 40) // 1.20

// Endpoint options.
enum {
	WEFT_OPT_CUDA_API_PERMITTED = 10,      // 1.18
	WEFT_OPT_SHARED_MEMORY_PERMITTED = 11, // 1.19
	WEFT_OPT_MAX_MSG_SIZE = 12,            // 1.21
	WEFT_OPT_MAX_RMA_SIZE = 14,
	WEFT_OPT_INJECT_MSG_SIZE = 16,

	WEFT_OPT_EFA_FIRST = -(0xefa << 16),
	WEFT_OPT_EFA_EMULATED_READ = WEFT_OPT_EFA_FIRST + 1, // 1.18
	WEFT_OPT_EFA_EMULATED_WRITE = WEFT_OPT_EFA_FIRST + 2,
	WEFT_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES = WEFT_OPT_EFA_FIRST + 5,
	WEFT_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES = WEFT_OPT_EFA_FIRST + 6,
};

// Addresses are integers here, since Go must not take them for its own pointers.
struct weft_mr_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	uintptr_t base_addr;
};

struct weft_mr_attr {
	const void *mr_iov; // a struct iovec, or a weft_mr_dmabuf under WEFT_MR_DMABUF
	size_t iov_count;
	uint64_t access;
	uint64_t offset;
	uint64_t requested_key;
	void *context;
	size_t auth_key_size;
	uint8_t *auth_key;
	int iface;
	union {
		uint64_t reserved;
		int index;
	} device;
	void *hmem_data;     // 1.19
	size_t page_size;    // 1.22
	const void *base_mr; // 2.0
	size_t sub_mr_cnt;   // 2.0
};

struct weft_cq_entry {
	uintptr_t op_context;
	uint64_t flags;
	size_t len;
	uintptr_t buf;
	uint64_t data;
};

struct weft_cq_err_entry {
	uintptr_t op_context;
	uint64_t flags;
	size_t len;
	uintptr_t buf;
	uint64_t data;
	uint64_t tag;
	size_t olen;
	int err;
	int prov_errno;
	uintptr_t err_data;
	size_t err_data_size;
	uint64_t src_addr; // 1.20
};

#endif
