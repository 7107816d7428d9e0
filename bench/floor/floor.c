// The floor: the least that a net plugin can cost. isend is one fi_tsend and irecv one
// fi_trecv, with no handshake, locks, checks or clean-up. It exists only to be timed,
// with one thread and one peer, and is no model for a real plugin.
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "../../cabi/shim/nccl.h"

struct request {
  struct fi_context2 context;
  int done, size;
  struct request *next;
};

struct handle {
  uint64_t tag;
  char address[NCCL_NET_HANDLE_MAXSIZE - sizeof(uint64_t)];
};

struct comm {
  uint64_t tag;
  fi_addr_t peer;
};

static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *ep;
static struct request *spare;

static nccl_result_t result_of(bool failed) { return failed ? NCCL_SYSTEM_ERROR : NCCL_SUCCESS; }

static struct request *take(int size) {
  struct request *request = spare ? spare : calloc(1, sizeof *request);
  spare = request->next;
  request->done = 0, request->size = size;
  return request;
}

static void give(struct request *request) { request->next = spare, spare = request; }

static nccl_result_t poll_cq(void) {
  struct fi_cq_tagged_entry entries[64];
  ssize_t count = fi_cq_read(cq, entries, 64);
  for (ssize_t i = 0; i < count; i++) {
    struct request *request = entries[i].op_context;
    if (entries[i].flags & FI_RECV) request->size = entries[i].len;
    request->done = 1;
  }
  return result_of(count < 0 && count != -FI_EAGAIN);
}

static nccl_result_t posted(ssize_t status, struct request *request, void **out) {
  *out = status ? NULL : request;
  if (!status) return NCCL_SUCCESS;
  give(request);
  return status == -FI_EAGAIN ? poll_cq() : NCCL_SYSTEM_ERROR;
}

// shm names an endpoint after its process, and fails where an earlier one has left that file.
static int name_endpoint(const struct fi_info *info) {
  if (strcmp(info->fabric_attr->prov_name, "shm") != 0) return 0;
  unsigned long long number;
  if (getrandom(&number, sizeof number, 0) != sizeof number) return -1;
  char name[32];
  return fi_setname(&ep->fid, name, snprintf(name, sizeof name, "fi_ns://floor-%016llx", number) + 1);
}

static nccl_result_t init(void **context, uint64_t id, nccl_net_comm_config_t *config, nccl_debug_logger_t logger,
                          nccl_profiler_callback_t profiler) {
  struct fi_info *hints = fi_allocinfo(), *info;
  struct fid_fabric *fabric;
  struct fid_domain *domain;
  hints->caps = FI_TAGGED, hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR;
  return result_of(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) ||
                   fi_fabric(info->fabric_attr, &fabric, NULL) || fi_domain(fabric, info, &domain, NULL) ||
                   fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL) ||
                   fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED, .size = 4096}, &cq, NULL) ||
                   fi_endpoint(domain, info, &ep, NULL) || fi_ep_bind(ep, &av->fid, 0) ||
                   fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV) || name_endpoint(info) || fi_enable(ep));
}

static nccl_result_t devices(int *count) { return *count = 1, NCCL_SUCCESS; }

static nccl_result_t listen_on(void *context, int device, void *bytes, void **listener) {
  static uint64_t last_tag;
  struct handle *handle = bytes;
  struct comm *comm = *listener = calloc(1, sizeof *comm);
  handle->tag = comm->tag = ++last_tag;
  return result_of(fi_getname(&ep->fid, handle->address, &(size_t){sizeof handle->address}));
}

static nccl_result_t connect_to(void *context, int device, void *bytes, void **out, nccl_net_device_handle_t **offload) {
  static fi_addr_t peer = FI_ADDR_NOTAVAIL;
  struct handle *handle = bytes;
  if (peer == FI_ADDR_NOTAVAIL && fi_av_insert(av, handle->address, 1, &peer, 0, NULL) != 1) return NCCL_SYSTEM_ERROR;
  struct comm *comm = *out = malloc(sizeof *comm);
  *comm = (struct comm){handle->tag, peer};
  return NCCL_SUCCESS;
}

static nccl_result_t accept_from(void *listener, void **comm, nccl_net_device_handle_t **offload) {
  return *comm = listener, NCCL_SUCCESS;
}

static nccl_result_t isend(void *to, void *data, size_t size, int tag, void *region, void *profile, void **out) {
  struct comm *comm = to;
  struct request *request = take(size);
  return posted(fi_tsend(ep, data, size, NULL, comm->peer, comm->tag, request), request, out);
}

static nccl_result_t irecv(void *from, int count, void **data, size_t *sizes, int *tags, void **regions,
                           void **profiles, void **out) {
  struct comm *comm = from;
  struct request *request = take(0);
  return posted(fi_trecv(ep, *data, *sizes, NULL, FI_ADDR_UNSPEC, comm->tag, 0, request), request, out);
}

static nccl_result_t test(void *pending, int *done, int *size) {
  struct request *request = pending;
  nccl_result_t result = request->done ? NCCL_SUCCESS : poll_cq();
  if ((*done = request->done)) {
    if (size) *size = request->size;
    give(request);
  }
  return result;
}

static nccl_result_t skip_register(void *comm, void *data, size_t size, int type, void **region) { return NCCL_SUCCESS; }
static nccl_result_t skip_deregister(void *comm, void *region) { return NCCL_SUCCESS; }
static nccl_result_t skip_close(void *object) { return NCCL_SUCCESS; }

// shm keeps a file for each endpoint until it is closed.
static nccl_result_t finalize(void *context) { return result_of(fi_close(&ep->fid)); }

const nccl_net_v11_t ncclNetPlugin_v11 = {
    .name = "floor", .init = init, .devices = devices, .listen = listen_on, .connect = connect_to,
    .accept = accept_from, .reg_mr = skip_register, .dereg_mr = skip_deregister, .isend = isend, .irecv = irecv,
    .test = test, .close_send = skip_close, .close_recv = skip_close, .close_listen = skip_close,
    .finalize = finalize,
};
