// An event queue in which nothing ever happens. EFA aborts the process if it needs one and has none.
#include "provider.h"

static ssize_t read_error(struct fid_eq *eq, struct fi_eq_err_entry *entry, uint64_t flags) { return -FI_EAGAIN; }

static int close_eq(struct fid *fid) {
	struct eq *eq = (struct eq *)fid;
	REQUIRE(!eq->bound, "closing an EQ before its endpoint");
	free(eq);
	return 0;
}

int open_eq(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened, void *context) {
	static struct fi_ops base = {.size = sizeof base, .close = close_eq};
	static struct fi_ops_eq ops = {.size = sizeof ops, .readerr = read_error};
	if (doomed("fi_eq_open"))
		return -FI_EIO;
	struct eq *eq = allocate(sizeof *eq);
	eq->fid = (struct fid_eq){.fid = {FI_CLASS_EQ, context, &base}, .ops = &ops};
	*opened = &eq->fid;
	return 0;
}
