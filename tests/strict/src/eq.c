// An event queue. Only connections have events, but EFA aborts the process if it needs a queue and has none.
#include "provider.h"

#include <sys/eventfd.h>

void push_event(struct eq *eq, struct event event, const void *data) {
	struct event *e = allocate(sizeof *e + event.size);
	*e = event;
	if (event.size)
		memcpy(e + 1, data, event.size);
	TAILQ_INSERT_TAIL(&eq->events, e, queue);
	eventfd_write(eq->signal, 1);
}

static void drop(struct eq *eq, struct event *e) {
	TAILQ_REMOVE(&eq->events, e, queue);
	free(e);
}

void drop_events(struct eq *eq, const struct fid *of) {
	for (struct event *e = TAILQ_FIRST(&eq->events), *next; e; e = next)
		if (next = TAILQ_NEXT(e, queue), e->fid == of)
			drop(eq, e);
}

bool eq_may_wait(struct eq *eq) {
	eventfd_read(eq->signal, &(eventfd_t){0});
	return TAILQ_EMPTY(&eq->events);
}

static ssize_t read_event(struct fid_eq *fid, uint32_t *kind, void *buffer, size_t room, uint64_t flags) {
	struct eq *eq = (struct eq *)fid;
	struct event *e = TAILQ_FIRST(&eq->events);
	if (!e || e->error)
		return e ? -FI_EAVAIL : -FI_EAGAIN;
	struct fi_eq_cm_entry *entry = buffer;
	size_t size = sizeof *entry + e->size;
	REQUIRE(size <= room, "an event of %zu bytes was read into %zu", size, room);
	*kind = e->kind;
	entry->fid = e->fid;
	entry->info = e->info;
	memcpy(entry->data, e + 1, e->size);
	drop(eq, e);
	return (ssize_t)size;
}

static ssize_t read_error(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags) {
	struct eq *eq = (struct eq *)fid;
	struct event *e = TAILQ_FIRST(&eq->events);
	if (!e || !e->error)
		return -FI_EAGAIN;
	*entry = (struct fi_eq_err_entry){.fid = e->fid, .err = e->error, .prov_errno = e->detail};
	drop(eq, e);
	return sizeof *entry;
}

static int control_eq(struct fid *fid, int command, void *argument) {
	if (command != FI_GETWAIT)
		return -FI_ENOSYS;
	*(int *)argument = ((struct eq *)fid)->signal;
	return 0;
}

static int close_eq(struct fid *fid) {
	struct eq *eq = (struct eq *)fid;
	REQUIRE(!eq->bound, "closing an EQ before its endpoint");
	REQUIRE(TAILQ_EMPTY(&eq->events), "closing an EQ with a dial unanswered, which leaks it");
	if (eq->signal >= 0)
		close(eq->signal);
	free(eq);
	return 0;
}

int open_eq(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened, void *context) {
	static struct fi_ops base = {.size = sizeof base, .close = close_eq, .control = control_eq};
	static struct fi_ops_eq ops = {.size = sizeof ops, .read = read_event, .readerr = read_error};
	struct eq *eq = allocate(sizeof *eq);
	eq->fid = (struct fid_eq){.fid = {FI_CLASS_EQ, context, &base}, .ops = &ops};
	eq->signal = attr->wait_obj == FI_WAIT_FD ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : -1;
	TAILQ_INIT(&eq->events);
	*opened = &eq->fid;
	return 0;
}
