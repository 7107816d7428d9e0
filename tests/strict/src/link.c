#include "link.h"

#include <dirent.h>
#include <netinet/in.h>
#include <sys/random.h>
#include <sys/stat.h>

enum { RECEIVES = 8 };

struct packet {
	struct fi_context2 context;
	LIST_ENTRY(packet) all;
	size_t *unsent; // NULL in a receive buffer
	size_t size;
	uint64_t bytes[];
};

struct link {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_wait *wait;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct sockaddr_in name;
	int fd;
	LIST_HEAD(, packet) packets;
};

static struct fi_info *interfaces;

// An interface is wanted if the first of these variables that is set names a prefix of it.
static bool wanted(const char *interface) {
	const char *list = setting("FI_TCP_IFACE", setting("NCCL_SOCKET_IFNAME", setting("WEFT_RAILS", "lo")));
	for (size_t size; *(list += strspn(list, "=,; ")); list += size)
		if (size = strcspn(list, "=,; "), strncmp(interface, list, size) == 0)
			return true;
	return false;
}

static struct fi_info *find_interface(const char *name) {
	struct fi_info *info = interfaces;
	while (info && strcmp(info->domain_attr->name, name) != 0)
		info = info->next;
	return info;
}

static void find_interfaces(void) {
	struct fi_info *hints = real_dupinfo(NULL), *list = NULL;
	const char *provider = real_version() >= FI_VERSION(1, 18) ? "tcp" : "net";
	hints->caps = FI_MSG;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup(provider);
	REQUIRE(real_getinfo(hints, &list) == 0, "profiles run over libfabric's %s provider: use 1.17 or newer, without FI_PROVIDER",
	        provider);
	for (struct fi_info *info = list; info; info = info->next) {
		const char *name = info->domain_attr->name;
		if (strcmp(info->fabric_attr->prov_name, provider) == 0 && info->addr_format == FI_SOCKADDR_IN && wanted(name) &&
		    !find_interface(name)) {
			struct fi_info *copy = real_dupinfo(info);
			copy->next = interfaces;
			interfaces = copy;
		}
	}
	real_freeinfo(list);
	real_freeinfo(hints);
}

const struct fi_info *link_interfaces(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, find_interfaces);
	return interfaces;
}

static struct packet *new_packet(struct link *link, size_t size, size_t *unsent) {
	struct packet *p = malloc(sizeof *p + size);
	REQUIRE(p, "no memory for a packet");
	p->size = size;
	p->unsent = unsent;
	LIST_INSERT_HEAD(&link->packets, p, all);
	return p;
}

static void free_packet(struct packet *p) {
	LIST_REMOVE(p, all);
	free(p);
}

static void post(struct link *link, struct packet *p) {
	REQUIRE(fi_recv(link->ep, p->bytes, p->size, NULL, FI_ADDR_UNSPEC, p) == 0, "the real provider refused a receive");
}

static int open_objects(struct link *link, struct fi_info *info) {
	struct fi_av_attr av = {.type = FI_AV_TABLE};
	struct fi_wait_attr wait = {.wait_obj = FI_WAIT_FD};
	struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_SET};
	size_t size = sizeof link->name;
	int status;
	(void)((status = real_fabric(info->fabric_attr, &link->fabric)) ||
	       (status = fi_domain(link->fabric, info, &link->domain, NULL)) ||
	       (status = fi_wait_open(link->fabric, &wait, &link->wait)) ||
	       (status = fi_control(&link->wait->fid, FI_GETWAIT, &link->fd)) ||
	       (cq.wait_set = link->wait, status = fi_cq_open(link->domain, &cq, &link->cq, NULL)) ||
	       (status = fi_av_open(link->domain, &av, &link->av, NULL)) ||
	       (status = fi_endpoint(link->domain, info, &link->ep, NULL)) ||
	       (status = fi_ep_bind(link->ep, &link->av->fid, 0)) ||
	       (status = fi_ep_bind(link->ep, &link->cq->fid, FI_TRANSMIT | FI_RECV)) || (status = fi_enable(link->ep)) ||
	       (status = fi_getname(&link->ep->fid, &link->name, &size)));
	return status;
}

int link_open(const char *interface, struct link **opened, struct route *route) {
	struct link *link = allocate(sizeof *link);
	int status = open_objects(link, find_interface(interface));
	if (status) {
		link_close(link);
		return status;
	}
	for (int i = 0; i < RECEIVES; i++)
		post(link, new_packet(link, LINK_PACKET, NULL));
	*route = (struct route){.ip = link->name.sin_addr.s_addr, .port = link->name.sin_port};
	REQUIRE(getrandom(&route->nonce, sizeof route->nonce, 0) > 0, "getrandom: %m");
	*opened = link;
	return 0;
}

static ino_t inode_of(int fd) {
	struct stat file;
	return fstat(fd, &file) == 0 ? file.st_ino : 0;
}

// The real provider forgets the sockets that it has accepted but not yet heard
// from. Left open, they would look like the program's leak.
static void close_endpoint(struct link *link) {
	struct {
		int fd;
		ino_t inode;
	} accepted[256];
	size_t count = 0;
	DIR *fds = opendir("/proc/self/fd");
	for (struct dirent *entry; fds && count < count_of(accepted) && (entry = readdir(fds));) {
		struct sockaddr_in local;
		socklen_t size = sizeof local;
		int fd = atoi(entry->d_name);
		ino_t inode = inode_of(fd);
		if (getsockname(fd, &local, &size) == 0 && local.sin_family == AF_INET &&
		    local.sin_port == link->name.sin_port && local.sin_addr.s_addr == link->name.sin_addr.s_addr) {
			accepted[count].fd = fd;
			accepted[count++].inode = inode;
		}
	}
	if (fds)
		closedir(fds);
	fi_close(&link->ep->fid);
	while (count--)
		if (inode_of(accepted[count].fd) == accepted[count].inode)
			close(accepted[count].fd);
}

void link_close(struct link *link) {
	if (link->ep)
		close_endpoint(link);
	void *rest[] = {link->av, link->cq, link->wait, link->domain, link->fabric};
	for (size_t i = 0; i < count_of(rest); i++)
		if (rest[i])
			fi_close(rest[i]);
	while (!LIST_EMPTY(&link->packets))
		free_packet(LIST_FIRST(&link->packets));
	free(link);
}

fi_addr_t link_address(struct link *link, struct route route) {
	struct sockaddr_in name = {.sin_family = AF_INET, .sin_port = route.port, .sin_addr = {route.ip}};
	fi_addr_t addr;
	return fi_av_insert(link->av, &name, 1, &addr, 0, NULL) == 1 ? addr : FI_ADDR_NOTAVAIL;
}

bool link_send(struct link *link, fi_addr_t to, const void *head, size_t head_size, const void *body, size_t body_size,
               size_t *unsent) {
	struct packet *p = new_packet(link, head_size + body_size, unsent);
	memcpy(p->bytes, head, head_size);
	if (body_size)
		memcpy((char *)p->bytes + head_size, body, body_size);
	if (to == FI_ADDR_NOTAVAIL || fi_send(link->ep, p->bytes, p->size, NULL, to, p) != 0) {
		free_packet(p);
		return false;
	}
	*unsent += p->size;
	return true;
}

void link_poll(struct link *link, void (*arrived)(void *owner, const void *packet), void *owner) {
	struct fi_cq_entry entries[64];
	struct fi_cq_err_entry failure = {0};
	ssize_t count = fi_cq_read(link->cq, entries, count_of(entries));
	bool failed = count == -FI_EAVAIL; // a broken connection, whose packets are simply lost
	if (failed) {
		count = fi_cq_readerr(link->cq, &failure, 0);
		entries[0].op_context = failure.op_context;
	}
	for (ssize_t i = 0; i < count; i++) {
		struct packet *p = entries[i].op_context;
		if (p && p->unsent) {
			*p->unsent -= p->size;
			free_packet(p);
		} else if (p) {
			if (!failed)
				arrived(owner, p->bytes);
			post(link, p);
		}
	}
}

int link_fd(const struct link *link) { return link->fd; }
bool link_may_wait(struct link *link) { return fi_wait(link->wait, 0) == -FI_ETIMEDOUT; }
