// Makes chosen calls fail, on a real provider or on a profile, by giving each
// object a copy of its operations with a few of them replaced.
#include "common.h"

#include <stdatomic.h>

static atomic_long calls, receives, fail_at;
static atomic_size_t registration_limit;
static _Atomic(const char *) failed;

__attribute__((constructor)) static void read_settings(void) {
	fail_at = atol(setting("STRICT_FAIL_AT", "0"));
	registration_limit = strtoull(setting("STRICT_REGISTRATION_LIMIT", "0"), NULL, 0);
}

void strict_fail_call(long n) {
	failed = NULL;
	fail_at = n ? calls + n : 0;
}

const char *strict_failed_call(void) { return failed; }
long strict_calls(void) { return calls; }
long strict_receives(void) { return receives; }
void strict_limit_registrations(size_t bytes) { registration_limit = bytes; }

bool doomed(const char *call) {
	if (++calls != fail_at)
		return false;
	failed = call;
	if (setting("STRICT_FAIL_AT", NULL))
		fprintf(stderr, "strict fabric: failing %s\n", call);
	return true;
}

// Providers keep their operations in static tables, so there are few copies, and they stay.
struct copy {
	const void *original;
	void (*edit)(void *table);
	struct copy *next;
	uintptr_t table[];
};

#define ORIGINAL(ops) ((__typeof__(ops))container_of((void *)(ops), struct copy, table)->original)

static void *edited(const void *original, void (*edit)(void *table)) {
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct copy *copies;
	HOLD(&lock);
	for (struct copy *c = copies; c; c = c->next)
		if (c->original == original && c->edit == edit)
			return c->table;
	size_t size = *(const size_t *)original; // every table begins with its size
	struct copy *c = allocate(sizeof *c + size);
	*c = (struct copy){original, edit, copies};
	memcpy(c->table, original, size);
	edit(c->table);
	copies = c;
	return c->table;
}

static ssize_t post_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from, void *context) {
	receives++;
	return doomed("fi_recv") ? -FI_EIO : ORIGINAL(ep->msg)->recv(ep, buf, len, desc, from, context);
}

static ssize_t post_trecv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from, uint64_t tag,
                          uint64_t ignore, void *context) {
	receives++;
	return doomed("fi_trecv") ? -FI_EIO : ORIGINAL(ep->tagged)->recv(ep, buf, len, desc, from, tag, ignore, context);
}

static void edit_messages(void *table) { ((struct fi_ops_msg *)table)->recv = post_recv; }
static void edit_tagged(void *table) { ((struct fi_ops_tagged *)table)->recv = post_trecv; }

static int bind_object(struct fid *fid, struct fid *to, uint64_t flags) {
	if (doomed(fid->fclass == FI_CLASS_MR ? "fi_mr_bind" : "fi_ep_bind"))
		return -FI_EIO;
	return ORIGINAL(fid->ops)->bind(fid, to, flags);
}

static int control_object(struct fid *fid, int command, void *argument) {
	if (command == FI_ENABLE && doomed(fid->fclass == FI_CLASS_MR ? "fi_mr_enable" : "fi_enable"))
		return -FI_EIO;
	int status = ORIGINAL(fid->ops)->control(fid, command, argument);
	if (status == 0 && command == FI_ENABLE && fid->fclass == FI_CLASS_EP) { // its tables are now final
		struct fid_ep *ep = (struct fid_ep *)fid;
		ep->msg = edited(ep->msg, edit_messages);
		if (ep->tagged) // efa-direct has none
			ep->tagged = edited(ep->tagged, edit_tagged);
	}
	return status;
}

static void edit_object(void *table) {
	struct fi_ops *ops = table;
	ops->bind = bind_object;
	ops->control = control_object;
}

static int insert(struct fid_av *av, const void *name, size_t count, fi_addr_t *addr, uint64_t flags, void *context) {
	return doomed("fi_av_insert") ? -FI_EIO : ORIGINAL(av->ops)->insert(av, name, count, addr, flags, context);
}

static void edit_av(void *table) { ((struct fi_ops_av *)table)->insert = insert; }

static int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av, void *context) {
	int status = doomed("fi_av_open") ? -FI_EIO : ORIGINAL(domain->ops)->av_open(domain, attr, av, context);
	if (status == 0)
		(*av)->ops = edited((*av)->ops, edit_av);
	return status;
}

static int open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context) {
	return doomed("fi_cq_open") ? -FI_EIO : ORIGINAL(domain->ops)->cq_open(domain, attr, cq, context);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context) {
	if (info->ep_attr->type != FI_EP_RDM) // a connection, whose failure is only a lost packet
		return ORIGINAL(domain->ops)->endpoint(domain, info, ep, context);
	int status = doomed("fi_endpoint") ? -FI_EIO : ORIGINAL(domain->ops)->endpoint(domain, info, ep, context);
	if (status == 0)
		(*ep)->fid.ops = edited((*ep)->fid.ops, edit_object);
	return status;
}

static int share_receives(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **ep, void *context) {
	int status = doomed("fi_srx_context") ? -FI_EIO : ORIGINAL(domain->ops)->srx_ctx(domain, attr, ep, context);
	if (status == 0) {
		(*ep)->fid.ops = edited((*ep)->fid.ops, edit_object);
		(*ep)->msg = edited((*ep)->msg, edit_messages);
	}
	return status;
}

static void edit_domain(void *table) {
	struct fi_ops_domain *ops = table;
	ops->srx_ctx = share_receives;
	ops->av_open = open_av;
	ops->cq_open = open_cq;
	ops->endpoint = open_endpoint;
}

static int register_memory(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags, struct fid_mr **mr) {
	size_t size = flags & WEFT_MR_DMABUF ? ((const struct weft_mr_dmabuf *)attr->mr_iov)->len : attr->mr_iov->iov_len;
	if (doomed("fi_mr_regattr"))
		return -FI_EIO;
	if (registration_limit && size > registration_limit)
		return -FI_ENOMEM;
	int status = ORIGINAL(((struct fid_domain *)fid)->mr)->regattr(fid, attr, flags, mr);
	if (status == 0)
		(*mr)->fid.ops = edited((*mr)->fid.ops, edit_object);
	return status;
}

static void edit_registration(void *table) { ((struct fi_ops_mr *)table)->regattr = register_memory; }

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
	int status = doomed("fi_domain") ? -FI_EIO : ORIGINAL(fabric->ops)->domain(fabric, info, domain, context);
	if (status == 0) {
		(*domain)->ops = edited((*domain)->ops, edit_domain);
		(*domain)->mr = edited((*domain)->mr, edit_registration);
	}
	return status;
}

static int open_wait(struct fid_fabric *fabric, struct fi_wait_attr *attr, struct fid_wait **wait) {
	return doomed("fi_wait_open") ? -FI_EIO : ORIGINAL(fabric->ops)->wait_open(fabric, attr, wait);
}

static int open_events(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq, void *context) {
	return doomed("fi_eq_open") ? -FI_EIO : ORIGINAL(fabric->ops)->eq_open(fabric, attr, eq, context);
}

static int start_listening(struct fid_pep *pep) { return doomed("fi_listen") ? -FI_EIO : ORIGINAL(pep->cm)->listen(pep); }

static void edit_listener(void *table) { ((struct fi_ops_cm *)table)->listen = start_listening; }

static int open_passive(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep, void *context) {
	int status = doomed("fi_passive_ep") ? -FI_EIO : ORIGINAL(fabric->ops)->passive_ep(fabric, info, pep, context);
	if (status == 0) {
		(*pep)->fid.ops = edited((*pep)->fid.ops, edit_object);
		(*pep)->cm = edited((*pep)->cm, edit_listener);
	}
	return status;
}

static void edit_fabric(void *table) {
	struct fi_ops_fabric *ops = table;
	ops->eq_open = open_events;
	ops->passive_ep = open_passive;
	ops->domain = open_domain;
	ops->wait_open = open_wait;
}

void watch_fabric(struct fid_fabric *fabric) { fabric->ops = edited(fabric->ops, edit_fabric); }
