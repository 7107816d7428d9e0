// The three functions through which a program enters libfabric. Everything else
// is reached through the objects that they return.
#include "provider.h"

#include <dlfcn.h>

// The library is looked up, not linked, so that it loads when the program loads it.
// These are the newest versions of its functions, so every fi_info must be one that it allocated.
static void *real(const char *name) {
	void *library = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
	void *function = library ? dlsym(library, name) : NULL;
	REQUIRE(function, "the program has no libfabric with %s", name);
	return function;
}

static struct {
	__typeof__(fi_version) *version;
	__typeof__(fi_getinfo) *getinfo;
	__typeof__(fi_fabric) *fabric;
	__typeof__(fi_dupinfo) *dupinfo;
	__typeof__(fi_freeinfo) *freeinfo;
} library;

static void resolve(void) {
	library.version = real("fi_version");
	library.getinfo = real("fi_getinfo");
	library.fabric = real("fi_fabric");
	library.dupinfo = real("fi_dupinfo");
	library.freeinfo = real("fi_freeinfo");
}

static pthread_once_t resolved = PTHREAD_ONCE_INIT;
#define REAL(function) (pthread_once(&resolved, resolve), library.function)

// libfabric's layered providers call these functions themselves.
static bool from_libfabric(void *caller) {
	Dl_info from, libfabric;
	return dladdr(caller, &from) && dladdr(REAL(version), &libfabric) && from.dli_fbase == libfabric.dli_fbase;
}

uint32_t real_version(void) { return REAL(version)(); }
struct fi_info *real_dupinfo(const struct fi_info *info) { return REAL(dupinfo)(info); }
void real_freeinfo(struct fi_info *info) { REAL(freeinfo)(info); }
int real_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric) { return REAL(fabric)(attr, fabric, NULL); }

int real_getinfo(const struct fi_info *hints, struct fi_info **list) {
	return REAL(getinfo)(FI_VERSION(1, 15), NULL, NULL, 0, hints, list);
}

STRICT_EXPORT uint32_t fi_version(void) {
	return profile() && !from_libfabric(__builtin_return_address(0)) ? FI_VERSION(2, 6) : real_version();
}

STRICT_EXPORT int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
                             const struct fi_info *hints, struct fi_info **list) {
	bool internal = from_libfabric(__builtin_return_address(0));
	if (!internal && doomed("fi_getinfo"))
		return -FI_EIO;
	if (!internal && profile())
		return profile_getinfo(version, flags, hints, list);
	return REAL(getinfo)(version, node, service, flags, hints, list);
}

STRICT_EXPORT int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
	if (from_libfabric(__builtin_return_address(0)))
		return REAL(fabric)(attr, fabric, context);
	if (doomed("fi_fabric"))
		return -FI_EIO;
	int status = profile() ? open_fabric(attr, fabric) : REAL(fabric)(attr, fabric, context);
	if (status == 0)
		watch_fabric(*fabric);
	return status;
}
