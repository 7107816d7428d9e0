// The floor on an RDMA NIC: the receiver writes an offer into the sender's memory, and the
// sender writes the message into the offered buffer, one piece for each rail. Both ends of a
// connection are in one thread. It has no handshake, checks, liveness or clean-up, and its
// offer could tear, so it is no model for a real plugin. A put is one fi_write to this process itself.
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "../../cabi/shim/nccl_rma.h"

enum { RAILS_MAX = 4, CONNECTIONS_MAX = 64, DEPTH = 8, STRIPE = 128 << 10 };

struct region {
  struct fid_mr *on[RAILS_MAX];
};

struct offer {
  uint64_t address;
  uint32_t keys[RAILS_MAX];
  volatile uint32_t number;  // from 1; the sender polls it
};

struct request {
  struct operation {
    struct fi_context2 context;
    struct request *request;
  } operations[RAILS_MAX];
  int awaited;  // completions
  int size;
};

static struct connection {
  struct offer outbox[DEPTH], inbox[DEPTH];
  struct request sends[DEPTH], receives[DEPTH];
  uint32_t sent, offered;
} connections[CONNECTIONS_MAX];

static struct rail {
  struct fid_domain *domain;
  struct fid_cq *cq;
  struct fid_ep *ep;
  fi_addr_t self;
} rails[RAILS_MAX];

static int rail_count, connection_count;
static struct region *offers;  // covers connections

static nccl_result_t register_memory(void *comm, void *data, size_t size, int type, void **out) {
  struct region *region = *out = malloc(sizeof *region);
  for (int r = 0; r < rail_count; r++)
    if (fi_mr_reg(rails[r].domain, data, size, FI_WRITE | FI_REMOTE_WRITE, 0, 0, 0, &region->on[r], NULL))
      return NCCL_SYSTEM_ERROR;
  return NCCL_SUCCESS;
}

static bool open_rail(struct fid_fabric *fabric, struct fi_info *info, struct rail *rail) {
  struct fid_av *av;
  char name[64];
  return !(fi_domain(fabric, info, &rail->domain, NULL) || fi_av_open(rail->domain, &(struct fi_av_attr){0}, &av, NULL) ||
           fi_cq_open(rail->domain, &(struct fi_cq_attr){.size = 4096, .format = FI_CQ_FORMAT_DATA}, &rail->cq, NULL) ||
           fi_endpoint(rail->domain, info, &rail->ep, NULL) || fi_ep_bind(rail->ep, &av->fid, 0) ||
           fi_ep_bind(rail->ep, &rail->cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(rail->ep) ||
           fi_getname(&rail->ep->fid, name, &(size_t){sizeof name}) || fi_av_insert(av, name, 1, &rail->self, 0, NULL) != 1);
}

// Like weft, it opens as many rails on the one NIC as OFI_NCCL_FORCE_NUM_RAILS says.
static nccl_result_t init(void **context, uint64_t id, nccl_net_comm_config_t *config, nccl_debug_logger_t logger,
                          nccl_profiler_callback_t profiler) {
  rail_count = atoi(getenv("OFI_NCCL_FORCE_NUM_RAILS") ?: "1");
  if (rail_count < 1 || rail_count > RAILS_MAX) return NCCL_INVALID_ARGUMENT;
  struct fi_info *hints = fi_allocinfo(), *info;
  struct fid_fabric *fabric;
  hints->caps = FI_MSG | FI_RMA, hints->mode = FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->cq_data_size = 4;
  if (fi_getinfo(FI_VERSION(1, 18), NULL, NULL, 0, hints, &info) || fi_fabric(info->fabric_attr, &fabric, NULL))
    return NCCL_SYSTEM_ERROR;
  for (int r = 0; r < rail_count; r++)
    if (!open_rail(fabric, info, &rails[r])) return NCCL_SYSTEM_ERROR;
  return register_memory(NULL, connections, sizeof connections, NCCL_PTR_HOST, (void **)&offers);
}

static nccl_result_t devices(int *count) { return *count = 1, NCCL_SUCCESS; }

// The handle, the listener and both comms are the connection's address.
static nccl_result_t listen_on(void *context, int device, void *handle, void **listener) {
  if (connection_count == CONNECTIONS_MAX) return NCCL_INVALID_USAGE;
  *listener = &connections[connection_count++];
  memcpy(handle, listener, sizeof *listener);
  return NCCL_SUCCESS;
}

static nccl_result_t connect_to(void *context, int device, void *handle, void **comm, nccl_net_device_handle_t **offload) {
  return memcpy(comm, handle, sizeof *comm), NCCL_SUCCESS;
}

static nccl_result_t accept_from(void *listener, void **comm, nccl_net_device_handle_t **offload) {
  return *comm = listener, NCCL_SUCCESS;
}

static nccl_result_t irecv(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions,
                           void **profiles, void **out) {
  struct connection *c = comm;
  struct region *region = *regions;
  uint32_t slot = c->offered++ % DEPTH;
  struct offer *offer = &c->outbox[slot];
  *offer = (struct offer){.address = (uintptr_t)*data, .number = c->offered};
  for (int r = 0; r < rail_count; r++) offer->keys[r] = fi_mr_key(region->on[r]);
  struct request *request = *out = &c->receives[slot];
  request->awaited = 2;  // the offer's write, and the first piece
  request->size = 0, request->operations->request = request;
  ssize_t failed = fi_write(rails->ep, offer, sizeof *offer, fi_mr_desc(offers->on[0]), rails->self,
                            (uintptr_t)&c->inbox[slot], fi_mr_key(offers->on[0]), request->operations);
  return failed ? NCCL_SYSTEM_ERROR : NCCL_SUCCESS;
}

// A piece's completion data has the connection, and then a byte each for the slot and the number of pieces.
static nccl_result_t isend(void *comm, void *data, size_t size, int tag, void *handle, void *profile, void **out) {
  struct connection *c = comm;
  struct region *region = handle;
  uint32_t slot = c->sent % DEPTH, pieces = size >= (size_t)rail_count * STRIPE ? rail_count : 1;
  struct offer *offer = &c->inbox[slot];
  if (offer->number != c->sent + 1) return *out = NULL, NCCL_SUCCESS;
  struct request *request = *out = &c->sends[slot];
  request->awaited = pieces, request->size = size, c->sent++;
  for (uint32_t i = 0, r = c->sent % rail_count; i < pieces; i++, r = (r + 1) % rail_count) {
    size_t from = size * i / pieces, to = size * (i + 1) / pieces;
    request->operations[i].request = request;
    if (fi_writedata(rails[r].ep, (char *)data + from, to - from, fi_mr_desc(region->on[r]),
                     (c - connections) << 16 | slot << 8 | pieces, rails[r].self, offer->address + from, offer->keys[r],
                     &request->operations[i]))
      return NCCL_SYSTEM_ERROR;
  }
  return NCCL_SUCCESS;
}

static void complete(const struct fi_cq_data_entry *entry) {
  if (!(entry->flags & FI_REMOTE_CQ_DATA && entry->flags & FI_REMOTE_WRITE)) {
    ((struct operation *)entry->op_context)->request->awaited--;
    return;
  }
  struct request *request = &connections[entry->data >> 16].receives[entry->data >> 8 & 0xff];
  if (!request->size) request->awaited += (entry->data & 0xff) - 1;  // the first piece tells of the others
  request->awaited--;
  request->size += entry->len;
}

static nccl_result_t test(void *pending, int *done, int *size) {
  struct request *request = pending;
  struct fi_cq_data_entry entries[64];
  for (int r = 0; r < rail_count && request->awaited; r++) {
    ssize_t count = fi_cq_read(rails[r].cq, entries, 64);
    if (count < 0 && count != -FI_EAGAIN) return NCCL_SYSTEM_ERROR;
    for (ssize_t i = 0; i < count; i++) complete(&entries[i]);
  }
  if ((*done = !request->awaited) && size) *size = request->size;
  return NCCL_SUCCESS;
}

static nccl_result_t skip_deregister(void *comm, void *region) { return NCCL_SUCCESS; }
static nccl_result_t skip_close(void *object) { return NCCL_SUCCESS; }

const nccl_net_v11_t ncclNetPlugin_v11 = {
    .name = "floor", .init = init, .devices = devices, .listen = listen_on, .connect = connect_to,
    .accept = accept_from, .reg_mr = register_memory, .dereg_mr = skip_deregister, .isend = isend, .irecv = irecv,
    .test = test, .close_send = skip_close, .close_recv = skip_close, .close_listen = skip_close,
    .finalize = skip_close,
};

struct window {
  char *start;
  struct region *region;
};

static nccl_result_t init_puts(void **context, uint64_t id, nccl_debug_logger_t logger) { return NCCL_SUCCESS; }

static nccl_result_t connect_mesh(void *context, void **handles, int ranks, int rank, void *listener, void **mesh) {
  return ranks == 1 ? NCCL_SUCCESS : NCCL_INVALID_ARGUMENT;
}

static nccl_result_t create_context(void *mesh, nccl_rma_config_v14_t *config, void **context) { return NCCL_SUCCESS; }

static nccl_result_t register_window(void *mesh, void *data, size_t size, int type, uint64_t flags, void **out) {
  struct window *window = *out = malloc(sizeof *window);
  window->start = data;
  return register_memory(NULL, data, size, type, (void **)&window->region);
}

static nccl_result_t iput(void *context, int index, NCCL_RMA_SPAN, void **out) {
  static struct request puts[NCCL_NET_MAX_REQUESTS];
  static uint32_t posted;
  struct window *here = source, *there = target;
  struct request *request = *out = &puts[posted++ % NCCL_NET_MAX_REQUESTS];
  request->awaited = 1, request->operations->request = request;
  ssize_t failed = fi_write(rails->ep, here->start + from, size, fi_mr_desc(here->region->on[0]), rails->self,
                            (uintptr_t)there->start + to, fi_mr_key(there->region->on[0]), request->operations);
  return failed ? NCCL_SYSTEM_ERROR : NCCL_SUCCESS;
}

static nccl_result_t test_put(void *mesh, void *request, int *done) { return test(request, done, NULL); }

const nccl_rma_v14_t ncclRmaPlugin_v14 = {
    .name = "floor", .init = init_puts, .listen = listen_on, .connect = connect_mesh, .create_context = create_context,
    .reg_mr_sym = register_window, .iput = iput, .test = test_put, .close_coll = skip_close, .finalize = skip_close,
};
