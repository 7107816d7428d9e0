// The list of NICs, and what each says about itself.
#include "verbs.h"

static struct ibv_device devices[NICS_MAX];

enum model model(void) {
  const char *name = getenv("EFA_STANDIN_MODEL") ?: "p5en";
  if (!strcmp(name, "p4d")) return P4D;
  if (!strcmp(name, "p5")) return P5;
  if (!strcmp(name, "p5en")) return P5EN;
  die("EFA_STANDIN_MODEL is \"%s\", not p4d, p5 or p5en", name);
}

struct ibv_device **ibv_get_device_list(int *count) {
  int nics = nic_count();
  struct ibv_device **list = calloc(nics + 1, sizeof *list);
  for (int i = 0; i < nics; i++) {
    list[i] = &devices[i];
    snprintf(list[i]->name, sizeof list[i]->name, "efa_%d", i);
    snprintf(list[i]->ibdev_path, sizeof list[i]->ibdev_path, "%s/sys/class/infiniband/efa_%d", folder(), i);
  }
  if (count) *count = nics;
  return list;
}

void ibv_free_device_list(struct ibv_device **list) { free(list); }

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }

int ibv_fork_init(void) { return 0; }

enum ibv_fork_status ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }

struct ibv_context *ibv_open_device(struct ibv_device *device) {
  struct context *context = calloc(1, sizeof *context);
  context->nic = device - devices;
  context->ibv.device = device;
  context->ibv.num_comp_vectors = 32;
  context->ibv.ops.post_recv = post_receives;
  context->ibv.ops.req_notify_cq = arm_cq;
  return &context->ibv;
}

int ibv_close_device(struct ibv_context *context) {
  free(context);
  return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes) {
  *attributes = (struct ibv_device_attr){
      .fw_ver = "0.0.0.0",
      .vendor_id = 0x1d0f,
      .vendor_part_id = 0xefa0 + model(),
      .max_mr_size = 96ull << 30,
      .max_qp = QPS_MAX,
      .max_qp_wr = 4096,
      .max_sge = 2,
      .max_sge_rd = 1,
      .max_cq = CQS_MAX,
      .max_cqe = 1 << 20,
      .max_mr = REGIONS_MAX,
      .max_pd = 256,
      .phys_port_cnt = 1,
  };
  return 0;
}

// The caller's structure is as large as the rdma-core that it was built with had it.
int efadv_query_device(struct ibv_context *context, struct efadv_device_attr *attributes, uint32_t size) {
  struct efadv_device_attr all = {
      .max_sq_wr = 4096,
      .max_rq_wr = 32768,
      .max_sq_sge = 2,
      .max_rq_sge = SPANS_MAX,
      .inline_buf_size = INLINE_MAX,
      .max_rdma_size = 1 << 30,
      .device_caps = EFADV_DEVICE_ATTR_CAPS_RDMA_READ | EFADV_DEVICE_ATTR_CAPS_RNR_RETRY | EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID,
  };
  if (model() >= P5) all.device_caps |= EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE;
  if (model() >= P5EN) all.device_caps |= EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV;
  memset(attributes, 0, size);
  memcpy(attributes, &all, size < sizeof all ? size : sizeof all);
  return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *compatible) {
  struct ibv_port_attr *attributes = (struct ibv_port_attr *)compatible;
  attributes->state = IBV_PORT_ACTIVE;
  attributes->max_mtu = attributes->active_mtu = IBV_MTU_4096;
  attributes->max_msg_sz = MTU;
  attributes->gid_tbl_len = attributes->pkey_tbl_len = 1;
  attributes->active_width = 2;   // four lanes
  attributes->active_speed = 32;  // of 25 Gbit/s
  return 0;
}

// A GID is a link-local IPv6 address, whose second half is free.
union ibv_gid spell_gid(struct gid gid) {
  union ibv_gid spelt = {.raw = {0xfe, 0x80}};
  memcpy(spelt.raw + 8, &gid, sizeof gid);
  return spelt;
}

struct gid read_gid(const union ibv_gid *spelt) {
  struct gid gid;
  memcpy(&gid, spelt->raw + 8, sizeof gid);
  return gid;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
  *gid = spell_gid((struct gid){getpid(), this_host(), nic_of(context)});
  return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
  *key = 0xffff;
  return 0;
}
