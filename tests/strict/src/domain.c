#include "provider.h"

#include <stdatomic.h>

static atomic_int unflushed_domains;

void set_unflushed(struct domain *d, bool unflushed) {
	unflushed_domains += unflushed - d->unflushed;
	d->unflushed = unflushed;
}

int strict_unflushed(void) { return unflushed_domains; }

static int close_domain(struct fid *fid) {
	struct domain *d = (struct domain *)fid;
	REQUIRE(d->children == 0, "closing a domain with %d objects open in it", d->children);
	set_unflushed(d, false);
	d->fabric->domains--;
	real_freeinfo(d->info);
	free(d);
	return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
	static struct fi_ops base = {.size = sizeof base, .close = close_domain};
	static struct fi_ops_domain ops = {.size = sizeof ops, .av_open = open_av, .cq_open = open_cq, .endpoint = open_endpoint};
	static struct fi_ops_domain connected = {.size = sizeof ops, .cq_open = open_cq, .endpoint = open_connection, .srx_ctx = open_shared_receives};
	static struct fi_ops_mr mr = {.size = sizeof mr, .regattr = open_region};
	struct domain *d = allocate(sizeof *d);
	d->fid = (struct fid_domain){.fid = {FI_CLASS_DOMAIN, context, &base}, .ops = profile()->connections ? &connected : &ops, .mr = &mr};
	d->fabric = (struct fabric *)fabric;
	d->fabric->domains++;
	d->info = real_dupinfo(info);
	d->salt = new_generator() << 32 | 1ull << 62;
	pthread_mutex_init(&d->lock, NULL);
	*domain = &d->fid;
	return 0;
}

static int close_fabric(struct fid *fid) {
	struct fabric *f = (struct fabric *)fid;
	REQUIRE(f->domains == 0, "closing a fabric with %d domains open", f->domains);
	free(f);
	return 0;
}

int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric) {
	static struct fi_ops base = {.size = sizeof base, .close = close_fabric};
	static struct fi_ops_fabric ops = {.size = sizeof ops, .domain = open_domain, .passive_ep = open_listener, .eq_open = open_eq, .trywait = try_wait};
	struct fabric *f = allocate(sizeof *f);
	f->fid = (struct fid_fabric){.fid = {FI_CLASS_FABRIC, NULL, &base}, .ops = &ops, .api_version = attr->api_version};
	*fabric = &f->fid;
	return 0;
}
