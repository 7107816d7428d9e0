#include "provider.h"

#include <sys/epoll.h>

static bool is_efa_rdm(void) { return strcmp(profile()->name, "efa") == 0; }

static int get_option(fid_t fid, int level, int option, void *value, size_t *size) {
	const struct profile *p = profile();
	if (!is_efa())
		return -FI_ENOPROTOOPT;
	if (option == WEFT_OPT_EFA_EMULATED_WRITE || option == WEFT_OPT_EFA_EMULATED_READ) {
		REQUIRE(*size == sizeof(bool), "option %d is a bool", option);
		*(bool *)value = false;
		return 0;
	}
	if (option != WEFT_OPT_MAX_MSG_SIZE && option != WEFT_OPT_MAX_RMA_SIZE && option != WEFT_OPT_INJECT_MSG_SIZE)
		return -FI_ENOPROTOOPT;
	REQUIRE(*size == sizeof(size_t), "option %d is a size_t", option);
	*(size_t *)value = option == WEFT_OPT_MAX_MSG_SIZE ? p->max_message : option == WEFT_OPT_MAX_RMA_SIZE ? p->max_rma : p->inject;
	return 0;
}

static int set_option(fid_t fid, int level, int option, const void *value, size_t size) {
	struct endpoint *ep = (struct endpoint *)fid;
	REQUIRE(!ep->link && size == sizeof(bool), "option %d is a bool, to be set before fi_enable", option);
	bool on = *(const bool *)value;
	if (option == WEFT_OPT_CUDA_API_PERMITTED) {
		if (lacks("cuda-option"))
			return -FI_ENOPROTOOPT;
		if (!gpu_present() || lacks("cuda-free-path"))
			return gpu_present() ? -FI_EOPNOTSUPP : -FI_EINVAL;
		ep->cuda_permitted = on;
		return 0;
	}
	if (!is_efa())
		return -FI_ENOPROTOOPT;
	switch (option) {
	case WEFT_OPT_SHARED_MEMORY_PERMITTED:
		ep->shm_permitted = on;
		return 0;
	case WEFT_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES:
		return on && lacks("order-128") ? -FI_EOPNOTSUPP : 0;
	case WEFT_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES:
		return on && (is_efa_rdm() || lacks("order-128")) ? -FI_EOPNOTSUPP : 0;
	default:
		return -FI_ENOPROTOOPT;
	}
}

static int get_name(fid_t fid, void *name, size_t *size) {
	struct endpoint *ep = (struct endpoint *)fid;
	REQUIRE(ep->link, "an endpoint has no name before fi_enable");
	size_t room = *size;
	*size = profile()->address_size;
	if (room < *size)
		return -FI_ETOOSMALL;
	write_name(ep->route, name);
	return 0;
}

static int bind_endpoint(struct fid *fid, struct fid *to, uint64_t flags) {
	struct endpoint *ep = (struct endpoint *)fid;
	HOLD(&ep->domain->lock);
	if (to->fclass == FI_CLASS_AV) {
		REQUIRE(!ep->av && ((struct av *)to)->domain == ep->domain, "binding a second AV, or another domain's");
		ep->av = (struct av *)to;
		ep->av->endpoints++;
		return 0;
	}
	if (to->fclass == FI_CLASS_EQ) {
		ep->eq = (struct eq *)to;
		ep->eq->bound = true;
		return 0;
	}
	struct cq *cq = (struct cq *)to;
	REQUIRE(to->fclass == FI_CLASS_CQ && flags == (FI_TRANSMIT | FI_RECV) && !ep->cq && !cq->endpoint && cq->domain == ep->domain,
	        "an endpoint needs one CQ of its own domain, all to itself");
	ep->cq = cq;
	cq->endpoint = ep;
	return 0;
}

static int control_endpoint(struct fid *fid, int command, void *argument) {
	struct endpoint *ep = (struct endpoint *)fid;
	HOLD(&ep->domain->lock);
	if (command != FI_ENABLE)
		return -FI_ENOSYS;
	REQUIRE((ep->av || profile()->connections) && ep->cq && !ep->link, "enabling an endpoint twice, or without an AV and a CQ");
	REQUIRE(!ep->shm_permitted, "enabling an EFA endpoint with shared memory still permitted");
	REQUIRE(ep->eq || !is_efa(), "enabling an EFA endpoint without an EQ");
	int status = is_cxi() ? take_pid(ep) : 0;
	if (status == 0)
		status = link_open(ep->domain->info->domain_attr->name, &ep->link, &ep->route);
	if (is_cxi()) // so that a test can read the PID in the name
		ep->route.nonce = (ep->route.nonce & ~PID_ANY) | ep->pid;
	if (status == 0)
		REQUIRE(epoll_ctl(ep->cq->epoll, EPOLL_CTL_ADD, link_fd(ep->link), &(struct epoll_event){.events = EPOLLIN}) == 0, "epoll: %m");
	return status;
}

static void discard(struct queue *queue) {
	for (struct operation *op; (op = TAILQ_FIRST(queue));) {
		TAILQ_REMOVE(queue, op, queue);
		retire(op);
	}
}

static int close_endpoint(struct fid *fid) {
	struct endpoint *ep = (struct endpoint *)fid;
	HOLD(&ep->domain->lock);
	REQUIRE(ep->regions == 0, "closing an endpoint with %d regions bound to it", ep->regions);
	REQUIRE(LIST_EMPTY(&ep->connections), "closing shared receives before their connections");
	if (profile()->connections)
		ep->domain->fabric->shared = NULL;
	if (ep->link) {
		epoll_ctl(ep->cq->epoll, EPOLL_CTL_DEL, link_fd(ep->link), NULL);
		link_close(ep->link);
	}
	for (struct peer *peer; (peer = SLIST_FIRST(&ep->peers)); free(peer)) {
		SLIST_REMOVE_HEAD(&ep->peers, all);
		discard(&peer->outgoing);
	}
	discard(&ep->posted);
	discard(&ep->reads);
	discard(&ep->partial);
	discard(&ep->unexpected);
	if (ep->cq) {
		discard(&ep->cq->completions);
		ep->cq->endpoint = NULL;
	}
	if (ep->eq && !profile()->connections)
		ep->eq->bound = false;
	if (ep->pid_holder >= 0)
		close(ep->pid_holder);
	if (ep->av)
		ep->av->endpoints--;
	ep->domain->children--;
	free(ep);
	return 0;
}

int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened, void *context) {
	static struct fi_ops base = {.size = sizeof base, .close = close_endpoint, .bind = bind_endpoint, .control = control_endpoint};
	static struct fi_ops_ep ops = {.size = sizeof ops, .getopt = get_option, .setopt = set_option};
	static struct fi_ops_cm cm = {.size = sizeof cm, .getname = get_name};
	struct endpoint *ep = allocate(sizeof *ep);
	ep->fid = (struct fid_ep){
		.fid = {FI_CLASS_EP, context, &base}, .ops = &ops, .cm = &cm,
		.msg = &message_ops, .tagged = &tagged_ops, .rma = &rma_ops,
	};
	ep->domain = (struct domain *)domain;
	ep->caps = info->caps;
	ep->mode = info->mode;
	ep->random = new_generator();
	ep->pid = *(uint32_t *)info->src_addr & PID_ANY;
	ep->pid_holder = -1;
	ep->cuda_permitted = !(lacks("cuda-option") && setting("FI_CXI_DISABLE_NON_INJECT_MSG_IDC", NULL));
	ep->shm_permitted = is_efa_rdm();
	TAILQ_INIT(&ep->posted);
	TAILQ_INIT(&ep->reads);
	TAILQ_INIT(&ep->partial);
	TAILQ_INIT(&ep->unexpected);
	HOLD(&ep->domain->lock);
	ep->domain->children++;
	*opened = &ep->fid;
	return 0;
}

// verbs binds no CQ to shared receives, so they take the one that their connections will.
int open_shared_receives(struct fid_domain *fid, struct fi_rx_attr *attr, struct fid_ep **opened, void *context) {
	struct domain *domain = (struct domain *)fid;
	REQUIRE(domain->latest_cq && !domain->fabric->shared, "sharing receives twice, or before opening a CQ, is not implemented");
	open_endpoint(fid, domain->info, opened, context);
	struct endpoint *ep = domain->fabric->shared = (struct endpoint *)*opened;
	ep->fid.fid.fclass = FI_CLASS_SRX_CTX;
	ep->cuda_permitted = false;
	bind_endpoint(&ep->fid.fid, &domain->latest_cq->fid.fid, FI_TRANSMIT | FI_RECV);
	int status = control_endpoint(&ep->fid.fid, FI_ENABLE, NULL);
	if (status != 0)
		close_endpoint(&ep->fid.fid);
	return status;
}
