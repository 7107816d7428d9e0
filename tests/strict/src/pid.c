// cxi's PIDs, which tell apart the endpoints of one NIC. An endpoint holds its own
// as the name of a socket, so that all processes of a machine see it taken.
#include "provider.h"

#include <sys/socket.h>
#include <sys/un.h>

// As the driver does, this gives the lowest free PID to an endpoint that asks for any.
int take_pid(struct endpoint *ep) {
	ep->pid_holder = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (ep->pid_holder < 0)
		return -errno;
	unsigned first = ep->pid == PID_ANY ? 0 : ep->pid, last = ep->pid == PID_ANY ? PID_ANY - 1 : ep->pid;
	for (ep->pid = first; ep->pid <= last; ep->pid++) {
		struct sockaddr_un name = {.sun_family = AF_UNIX};
		snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "strict cxi %s %u", ep->domain->info->domain_attr->name, ep->pid);
		if (bind(ep->pid_holder, (struct sockaddr *)&name, sizeof name) == 0)
			return 0;
	}
	return -FI_ENOSPC;
}
