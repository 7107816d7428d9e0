// Only verbs orders its completions. Elsewhere some are held back for a few reads.
#include "provider.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

void complete(struct endpoint *ep, struct operation *op, int error) {
	op->error = error;
	op->delay = profile()->connections || below(&ep->random, 4) ? 0 : 1 + below(&ep->random, 6);
	TAILQ_INSERT_TAIL(&ep->cq->completions, op, queue);
}

static void drive(struct endpoint *ep) {
	if (ep && ep->link) {
		link_poll(ep->link, packet_arrived, ep);
		flush_peers(ep);
	}
}

static ssize_t read_entries(struct fid_cq *fid, void *buffer, size_t room) {
	struct cq *cq = (struct cq *)fid;
	struct fi_cq_data_entry *entries = buffer;
	HOLD(&cq->domain->lock);
	drive(cq->endpoint);
	size_t count = 0;
	for (struct operation *op = TAILQ_FIRST(&cq->completions), *next; op && count < room; op = next) {
		next = TAILQ_NEXT(op, queue);
		if (op->delay) {
			op->delay--;
			continue;
		}
		TAILQ_REMOVE(&cq->completions, op, queue);
		if (op->error) { // it blocks the queue until fi_cq_readerr takes it
			TAILQ_INSERT_HEAD(&cq->completions, op, queue);
			return count ? (ssize_t)count : -FI_EAVAIL;
		}
		entries[count++] = op->completion;
		retire(op);
	}
	return count ? (ssize_t)count : -FI_EAGAIN;
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags) {
	struct cq *cq = (struct cq *)fid;
	HOLD(&cq->domain->lock);
	struct operation *op = TAILQ_FIRST(&cq->completions);
	if (!op || !op->error)
		return -FI_EAGAIN;
	REQUIRE(!entry->err_data && !entry->err_data_size, "fi_cq_readerr was given an entry that is not zeroed");
	*(struct weft_cq_err_entry *)entry = (struct weft_cq_err_entry){
		.op_context = (uintptr_t)op->completion.op_context,
		.flags = op->completion.flags,
		.len = op->completion.len,
		.err = op->error,
		.src_addr = FI_ADDR_NOTAVAIL,
	};
	TAILQ_REMOVE(&cq->completions, op, queue);
	retire(op);
	return 1;
}

int try_wait(struct fid_fabric *fabric, struct fid **fids, int count) {
	if (count == 1 && fids[0]->fclass == FI_CLASS_EQ)
		return eq_may_wait((struct eq *)fids[0]) ? 0 : -FI_EAGAIN;
	REQUIRE(count == 1 && fids[0]->fclass == FI_CLASS_CQ, "fi_trywait on anything but one queue is not implemented");
	struct cq *cq = (struct cq *)fids[0];
	struct endpoint *ep = cq->endpoint;
	HOLD(&cq->domain->lock);
	if (!ep || !ep->link)
		return 0;
	if (!TAILQ_EMPTY(&cq->completions) || !link_may_wait(ep->link))
		return -FI_EAGAIN;

	// A NIC would send by itself what is queued here, so a timer has the program call again.
	struct itimerspec soon = {0};
	struct peer *peer;
	SLIST_FOREACH(peer, &ep->peers, all)
		if (peer->queued)
			soon.it_value.tv_nsec = 1000000;
	timerfd_settime(cq->timer, 0, &soon, NULL);
	return 0;
}

static int control_cq(struct fid *fid, int command, void *argument) {
	if (command != FI_GETWAIT)
		return -FI_ENOSYS;
	*(int *)argument = ((struct cq *)fid)->epoll;
	return 0;
}

static int close_cq(struct fid *fid) {
	struct cq *cq = (struct cq *)fid;
	HOLD(&cq->domain->lock);
	REQUIRE(!cq->endpoint, "closing a CQ before its endpoint");
	cq->domain->children--;
	close(cq->timer);
	close(cq->epoll);
	free(cq);
	return 0;
}

int open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened, void *context) {
	static struct fi_ops base = {.size = sizeof base, .close = close_cq, .control = control_cq};
	static struct fi_ops_cq ops = {.size = sizeof ops, .read = read_entries, .readerr = read_error};
	bool can_wait = attr->wait_obj == FI_WAIT_FD && !lacks("wait-fd");
	if (attr->format != FI_CQ_FORMAT_DATA || (attr->wait_obj != FI_WAIT_NONE && !can_wait))
		return -FI_ENOSYS;
	struct cq *cq = allocate(sizeof *cq);
	cq->fid = (struct fid_cq){.fid = {FI_CLASS_CQ, context, &base}, .ops = &ops};
	cq->domain = (struct domain *)domain;
	cq->size = attr->size ? attr->size : 1024;
	cq->epoll = epoll_create1(EPOLL_CLOEXEC);
	cq->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	REQUIRE(epoll_ctl(cq->epoll, EPOLL_CTL_ADD, cq->timer, &(struct epoll_event){.events = EPOLLIN}) == 0, "epoll: %m");
	TAILQ_INIT(&cq->completions);
	HOLD(&cq->domain->lock);
	cq->domain->children++;
	cq->domain->latest_cq = cq;
	*opened = &cq->fid;
	return 0;
}
