// Registered memory. Every byte that the provider moves is reached through here.
#include "provider.h"

#include <search.h>
#include <stdatomic.h>
#include <sys/mman.h>

static const uint64_t BYPASS_CACHE = 1ull << 60;

static bool needs(int mode) { return profile()->mr_mode & mode; }

static int compare(const void *left, const void *right) {
	const struct region *a = left, *b = right;
	return (a->key > b->key) - (a->key < b->key);
}

static struct region *with_key(struct domain *d, uint64_t key) {
	struct region **found = tfind(&(struct region){.key = key}, &d->regions, compare);
	return found ? *found : NULL;
}

static bool covers(const struct region *r, uint64_t offset, size_t size) {
	return offset <= r->size && size <= r->size - offset;
}

static void check_use(const struct region *r, const struct endpoint *ep, uint64_t access) {
	REQUIRE(r->enabled, "using a region that is not enabled");
	REQUIRE(!needs(FI_MR_ENDPOINT) || r->endpoint == ep, "using a region that is bound to another endpoint");
	REQUIRE(r->access & access, "using a region that lacks access %#lx", access);
	REQUIRE(!r->device || !ep->cuda_permitted, "moving GPU memory with FI_OPT_CUDA_API_PERMITTED still on");
}

static char *reach(const struct region *r, char *start, size_t size) {
	if (!r || !r->device || size == 0)
		return start;
	char *view = device_view(start, size);
	REQUIRE(view, "touching device memory at %p, which has been freed", start);
	return view;
}

struct region *hold_region(struct endpoint *ep, const void *buffer, size_t size, void *desc, uint64_t access) {
	if (!desc) {
		REQUIRE(size == 0 || !needs(FI_MR_LOCAL), "a buffer of %zu bytes has no descriptor, under FI_MR_LOCAL", size);
		REQUIRE(size == 0 || !device_view(buffer, 1), "a buffer in device memory has no descriptor");
		return NULL;
	}
	struct region *r = with_key(ep->domain, (uintptr_t)desc ^ ep->domain->salt);
	REQUIRE(r, "descriptor %p is of no open region in this domain", desc);
	REQUIRE(size == 0 || covers(r, (uintptr_t)buffer - (uintptr_t)r->start, size),
	        "%zu bytes at %p lie outside their descriptor's %zu at %p", size, buffer, r->size, r->start);
	check_use(r, ep, access);
	r->operations++;
	return r;
}

void drop_region(struct region *r) {
	if (r && --r->operations == 0 && r->closed)
		free(r);
}

char *local_memory(const struct operation *op, size_t offset, size_t size) {
	REQUIRE(!op->region || !op->region->closed, "an operation went on after its region was closed");
	return reach(op->region, op->buffer + offset, size);
}

char *remote_memory(struct endpoint *ep, const struct header *h, uint64_t access) {
	struct region *r = with_key(ep->domain, h->key);
	REQUIRE(ep->caps & access, "a peer's write or read reached an endpoint without that capability");
	REQUIRE(r, "a peer used key %#lx, which is of no open region in this domain", h->key);
	uint64_t offset = h->address - (needs(FI_MR_VIRT_ADDR) ? (uintptr_t)r->start : 0);
	REQUIRE(covers(r, offset, h->size), "a peer's %lu bytes at %#lx lie outside the key's %zu at %p", h->size, h->address,
	        r->size, r->start);
	check_use(r, ep, access);
	if (r->device)
		set_unflushed(r->domain, access == FI_REMOTE_WRITE);
	return reach(r, r->start + offset, h->size);
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags) {
	struct region *r = (struct region *)fid;
	struct endpoint *ep = (struct endpoint *)to;
	HOLD(&r->domain->lock);
	REQUIRE(needs(FI_MR_ENDPOINT) && !r->endpoint, "binding a region twice, or without FI_MR_ENDPOINT");
	REQUIRE(to->fclass == FI_CLASS_EP && ep->domain == r->domain && ep->link, "binding a region to anything but an enabled endpoint of its domain");
	r->endpoint = ep;
	ep->regions++;
	return 0;
}

static int control_region(struct fid *fid, int command, void *argument) {
	struct region *r = (struct region *)fid;
	HOLD(&r->domain->lock);
	if (command != FI_ENABLE)
		return -FI_ENOSYS;
	REQUIRE(r->endpoint, "enabling a region that is not bound");
	r->enabled = true;
	r->fid.key = r->key;
	return 0;
}

static int close_region(struct fid *fid) {
	struct region *r = (struct region *)fid;
	HOLD(&r->domain->lock);
	// Under FI_MR_ENDPOINT it has to close before the endpoint can take its operations back.
	REQUIRE(r->operations == 0 || needs(FI_MR_ENDPOINT), "closing a region with %d operations outstanding", r->operations);
	tdelete(r, &r->domain->regions, compare);
	r->domain->children--;
	if (r->endpoint)
		r->endpoint->regions--;
	r->closed = true;
	if (r->operations == 0)
		free(r);
	return 0;
}

static bool mapped(const char *start, size_t size) {
	size_t into_page = (uintptr_t)start % (size_t)getpagesize();
	return msync((void *)(start - into_page), size + into_page, MS_ASYNC) == 0;
}

// pin finds the memory that a registration means, and refuses as a NIC's driver would.
static int pin(struct region *r, const struct weft_mr_attr *attr, uint64_t flags) {
	const struct weft_mr_dmabuf *dmabuf = flags & WEFT_MR_DMABUF ? attr->mr_iov : NULL;
	const struct iovec *iov = attr->mr_iov;
	r->start = dmabuf ? (char *)dmabuf->base_addr + dmabuf->offset : iov->iov_base;
	r->size = dmabuf ? dmabuf->len : iov->iov_len;
	r->device = attr->iface != FI_HMEM_SYSTEM;
	if (r->size == 0)
		return -FI_EINVAL;
	if (!r->device)
		return !dmabuf && !device_view(r->start, 1) && mapped(r->start, r->size) ? 0 : -FI_EFAULT;
	REQUIRE(r->domain->info->caps & FI_HMEM, "registering device memory without FI_HMEM");
	if (attr->iface != FI_HMEM_CUDA || !gpu_present() || lacks(dmabuf ? "dmabuf" : "peer-memory"))
		return -FI_ENOSYS;
	if (is_cxi() && !cuda_has_context()) // it asks CUDA for the allocation's range
		return -FI_EIO;
	if (attr->device.index != 0 || !device_view(r->start, r->size))
		return -FI_EFAULT;
	return !dmabuf || device_is_dmabuf(r->start, dmabuf->fd, dmabuf->offset) ? 0 : -FI_EBADF;
}

static int choose_key(struct region *r, uint64_t requested) {
	static atomic_uint_fast64_t made;
	uint64_t top = 1ull << (8 * profile()->key_size - 1);
	if (needs(FI_MR_PROV_KEY)) {
		r->key = top | ++made; // so that a key which was cut short is noticed
		return 0;
	}
	REQUIRE(requested / 2 < top, "key %#lx is longer than %zu bytes", requested, profile()->key_size);
	r->key = requested;
	return with_key(r->domain, requested) ? -FI_ENOKEY : 0;
}

int open_region(struct fid *domain, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr) {
	static struct fi_ops base = {.size = sizeof base, .close = close_region, .bind = bind_region, .control = control_region};
	if (profile()->connections) {
		REQUIRE(flags & BYPASS_CACHE, "verbs would cache this region, and keep it open to peers after its close");
		flags &= ~BYPASS_CACHE;
	}
	REQUIRE(attr->iov_count == 1 && attr->offset == 0 && !(flags & ~WEFT_MR_DMABUF), "a registration has flags %#lx, an offset or several ranges", flags);
	struct region *r = allocate(sizeof *r);
	r->domain = (struct domain *)domain;
	HOLD(&r->domain->lock);
	int status;
	if ((status = pin(r, (const struct weft_mr_attr *)attr, flags)) || (status = choose_key(r, attr->requested_key))) {
		free(r);
		return status;
	}
	r->access = attr->access;
	r->enabled = !needs(FI_MR_ENDPOINT);
	r->fid = (struct fid_mr){
		.fid = {FI_CLASS_MR, attr->context, &base},
		.mem_desc = (void *)(r->key ^ r->domain->salt),
		.key = r->enabled ? r->key : FI_KEY_NOTAVAIL,
	};
	tsearch(r, &r->domain->regions, compare);
	r->domain->children++;
	*mr = &r->fid;
	return 0;
}
