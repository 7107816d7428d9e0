#include "provider.h"

// A name is its route over and over, so that one which was cut short is noticed.
void write_name(struct route route, void *name) {
	for (size_t at = 0; at < profile()->address_size; at += sizeof route)
		memcpy((char *)name + at, &route, sizeof route);
}

struct route av_route(const struct av *av, fi_addr_t addr) {
	REQUIRE(addr < av->count && av->routes[addr].port, "address %lu is not in the AV, or was removed", addr);
	return av->routes[addr];
}

// As on EFA, a name that is inserted twice has one entry, and one removal ends it.
static int insert(struct fid_av *fid, const void *name, size_t count, fi_addr_t *addr, uint64_t flags, void *context) {
	struct av *av = (struct av *)fid;
	HOLD(&av->domain->lock);
	REQUIRE(count == 1, "inserting %zu names at once is not implemented", count);
	struct route route;
	char whole[32];
	memcpy(&route, name, sizeof route);
	write_name(route, whole);
	*addr = FI_ADDR_NOTAVAIL;
	if (!route.port || memcmp(name, whole, profile()->address_size) != 0)
		return 0;
	for (*addr = 0; *addr < av->count; ++*addr)
		if (memcmp(&av->routes[*addr], &route, sizeof route) == 0)
			return 1;
	av->routes = realloc(av->routes, ++av->count * sizeof route);
	REQUIRE(av->routes, "no memory for an address");
	av->routes[*addr] = route;
	return 1;
}

static int remove_addresses(struct fid_av *fid, fi_addr_t *addrs, size_t count, uint64_t flags) {
	struct av *av = (struct av *)fid;
	HOLD(&av->domain->lock);
	for (size_t i = 0; i < count; i++) {
		av_route(av, addrs[i]);
		av->routes[addrs[i]] = (struct route){0};
	}
	return 0;
}

static int close_av(struct fid *fid) {
	struct av *av = (struct av *)fid;
	HOLD(&av->domain->lock);
	REQUIRE(av->endpoints == 0, "closing an AV before its endpoint");
	av->domain->children--;
	free(av->routes);
	free(av);
	return 0;
}

int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened, void *context) {
	static struct fi_ops base = {.size = sizeof base, .close = close_av};
	static struct fi_ops_av ops = {.size = sizeof ops, .insert = insert, .remove = remove_addresses};
	struct av *av = allocate(sizeof *av);
	av->fid = (struct fid_av){.fid = {FI_CLASS_AV, context, &base}, .ops = &ops};
	av->domain = (struct domain *)domain;
	HOLD(&av->domain->lock);
	av->domain->children++;
	*opened = &av->fid;
	return 0;
}
