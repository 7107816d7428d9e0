// The profiles, and what fi_getinfo says of them.
#include "provider.h"

enum { BASIC_MR = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY };

static const struct profile profiles[] = {
	{
		.name = "efa", .provider = "efa", .fabric = "efa",
		.address_format = FI_ADDR_EFA, .address_size = 32,
		.mr_mode = BASIC_MR | FI_MR_LOCAL, .key_size = 4,
		.max_message = SIZE_MAX, .max_rma = SIZE_MAX, .inject = 3928, .cq_data = 4, .tag_bits = 64,
		.tx_size = 4096, .rx_size = 8192,
		.ordered_sends = true, .cq_overruns = true,
	},
	{
		.name = "efa-direct", .provider = "efa", .fabric = "efa-direct",
		.address_format = FI_ADDR_EFA, .address_size = 32,
		.mr_mode = BASIC_MR | FI_MR_LOCAL, .key_size = 4,
		.max_message = 8928, .max_rma = 1 << 30, .inject = 32, .cq_data = 4,
		.tx_size = 4096, .rx_size = 8192,
		.context2 = true, .cq_overruns = true,
	},
	{
		.name = "cxi", .provider = "cxi", .fabric = "cxi",
		.address_format = FI_ADDR_CXI, .address_size = 8,
		.mr_mode = FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY, .key_size = 8,
		.max_message = UINT32_MAX, .max_rma = UINT32_MAX, .inject = 192, .cq_data = 8, .tag_bits = 48,
		.tx_size = 1024, .rx_size = 1024,
		.ordered_sends = true, .optional_writes = true,
	},
	{
		.name = "verbs", .provider = "verbs", .fabric = "IB-0xfe80000000000000",
		.address_format = FI_SOCKADDR_IN, .address_size = 16,
		.mr_mode = BASIC_MR | FI_MR_LOCAL, .key_size = 4,
		.max_message = 1 << 30, .max_rma = 1 << 30, .inject = 192, .cq_data = 4,
		.tx_size = 8192, .rx_size = 8192,
		.connections = true, .rx_cq_data = true, .ordered_sends = true, .cq_overruns = true,
	},
	{
		// No real provider is this awkward. It borrows the name of one that weft looks for.
		.name = "cramped", .provider = "opx", .fabric = "cramped",
		.address_format = FI_ADDR_OPX, .address_size = 32,
		.mr_mode = FI_MR_LOCAL | FI_MR_ENDPOINT, .key_size = 3,
		.max_message = 4096, .max_rma = 4096, .inject = 16, .cq_data = 4, .tag_bits = 24,
		.tx_size = 16, .rx_size = 16,
		.context2 = true, .rx_cq_data = true, .cq_overruns = true, .again_percent = 10,
	},
};

static const struct profile *chosen;

static void choose(void) {
	const char *name = setting("STRICT_PROFILE", NULL);
	for (size_t i = 0; name && i < count_of(profiles); i++)
		if (strcmp(name, profiles[i].name) == 0)
			chosen = &profiles[i];
	REQUIRE(chosen || !name, "the profiles are efa, efa-direct, cxi, verbs and cramped");
}

const struct profile *profile(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, choose);
	return chosen;
}

bool is_efa(void) { return strcmp(profile()->provider, "efa") == 0; }

bool is_cxi(void) { return strcmp(profile()->provider, "cxi") == 0; }

static uint64_t mode_needed(const struct profile *p, uint64_t caps) {
	return (p->context2 ? FI_CONTEXT2 : 0) | (p->rx_cq_data && caps & FI_REMOTE_WRITE ? FI_RX_CQ_DATA : 0);
}

static int mr_mode_needed(const struct profile *p, uint64_t caps) {
	return p->mr_mode | (caps & FI_HMEM && (is_efa() || p->connections) ? FI_MR_HMEM : 0);
}

static enum fi_ep_type endpoint_type(const struct profile *p) { return p->connections ? FI_EP_MSG : FI_EP_RDM; }

static bool meets(const struct profile *p, const struct fi_info *hints) {
	uint64_t caps = FI_MSG | FI_SEND | FI_RECV | FI_RMA | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE |
	                FI_LOCAL_COMM | FI_REMOTE_COMM | (p->tag_bits ? FI_TAGGED : 0) | (lacks("hmem") ? 0 : FI_HMEM);
	uint64_t order = p->ordered_sends ? FI_ORDER_SAS : 0;
	const char *provider = hints->fabric_attr->prov_name, *fabric = hints->fabric_attr->name;
	return (!provider || (strcspn(provider, ";") == strlen(p->provider) && !strncmp(provider, p->provider, strlen(p->provider)))) &&
	       (!fabric || strcmp(fabric, p->fabric) == 0) && hints->ep_attr->type == endpoint_type(p) && !(hints->caps & ~caps) &&
	       !(mode_needed(p, hints->caps) & ~hints->mode) &&
	       !(mr_mode_needed(p, hints->caps) & ~hints->domain_attr->mr_mode) &&
	       !((hints->tx_attr->msg_order | hints->rx_attr->msg_order) & ~order) &&
	       hints->domain_attr->cq_data_size <= p->cq_data && hints->domain_attr->mr_key_size <= p->key_size &&
	       hints->tx_attr->size <= p->tx_size && hints->rx_attr->size <= p->rx_size;
}

static struct fi_info *describe(const struct profile *p, uint32_t version, const struct fi_info *hints, const char *nic) {
	struct fi_info *info = real_dupinfo(NULL);
	info->caps = info->tx_attr->caps = info->rx_attr->caps = hints->caps;
	info->mode = info->tx_attr->mode = info->rx_attr->mode = mode_needed(p, hints->caps);
	info->addr_format = p->address_format;
	info->src_addr = allocate(info->src_addrlen = p->address_size);
	if (is_cxi())
		*(uint32_t *)info->src_addr = PID_ANY;

	info->tx_attr->inject_size = p->inject;
	info->tx_attr->size = p->tx_size;
	info->rx_attr->size = p->rx_size;
	info->ep_attr->type = endpoint_type(p);
	info->ep_attr->max_msg_size = hints->caps & FI_RMA ? p->max_rma : p->max_message; // as efa-direct has it
	info->ep_attr->mem_tag_format = p->tag_bits ? 0xaaaaaaaaaaaaaaaau >> (64 - p->tag_bits) : 0;

	info->domain_attr->name = strdup(nic);
	info->domain_attr->threading = FI_THREAD_SAFE;
	info->domain_attr->control_progress = info->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	info->domain_attr->mr_mode = mr_mode_needed(p, hints->caps);
	info->domain_attr->mr_key_size = p->key_size;
	info->domain_attr->cq_data_size = p->cq_data;

	info->fabric_attr->name = strdup(p->fabric);
	info->fabric_attr->prov_name = strdup(p->provider);
	info->fabric_attr->api_version = version;
	return info;
}

int profile_getinfo(uint32_t version, uint64_t flags, const struct fi_info *hints, struct fi_info **list) {
	const struct profile *p = profile();
	*list = NULL;
	if (flags == FI_PROV_ATTR_ONLY) {
		*list = real_dupinfo(NULL);
		(*list)->fabric_attr->prov_name = strdup(p->provider);
		return 0;
	}
	REQUIRE(hints, "fi_getinfo without hints offers no modes");
	if (!meets(p, hints))
		return -FI_ENODATA;
	for (int repeat = 0; repeat < 2; repeat++) { // real providers list a NIC more than once
		for (const struct fi_info *interface = link_interfaces(); interface; interface = interface->next) {
			struct fi_info *info = describe(p, version, hints, interface->domain_attr->name);
			info->next = *list;
			*list = info;
		}
	}
	return *list ? 0 : -FI_ENODATA;
}
