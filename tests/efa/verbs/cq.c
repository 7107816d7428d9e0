// Completion queues, and the channels on which a thread can sleep for them.
#include <sys/eventfd.h>

#include "verbs.h"

struct cq {
  struct ibv_cq_ex ibv;
  struct efadv_cq efa;
  pthread_mutex_t lock;  // held from start_poll to end_poll
  struct completion_ring *completions;
  struct completion current;
  uint32_t events, acknowledged;
};

// libfabric gives each CQ a channel of its own.
struct channel {
  struct ibv_comp_channel ibv;
  struct cq *cq;
};

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
  struct channel *channel = calloc(1, sizeof *channel);
  channel->ibv.context = context;
  channel->ibv.fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
  return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
  if (channel->refcnt) return EBUSY;
  close(channel->fd);
  free(channel);
  return 0;
}

int arm_cq(struct ibv_cq *cq, int solicited_only) {
  ((struct cq *)cq)->completions->armed = true;
  return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **source, void **context) {
  if (eventfd_read(channel->fd, &(eventfd_t){0})) return -1;
  struct cq *cq = ((struct channel *)channel)->cq;
  cq->events++;
  *source = (struct ibv_cq *)cq;
  *context = cq->ibv.cq_context;
  return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) { ((struct cq *)cq)->acknowledged += count; }

static int next_poll(struct ibv_cq_ex *ibv) {
  struct cq *cq = (struct cq *)ibv;
  struct ring *ring = &cq->completions->ring;
  if (ring->head == ring->tail) return ENOENT;
  struct completion *c = &cq->current;
  *c = *ENTRY(cq->completions, ring->head);
  ring->head++;

  struct qp *qp = ((struct context *)ibv->context)->qps[c->qpn];
  if (!qp || qp->serial != c->qp_serial) return EINVAL;  // libefa's answer for a queue pair that has gone
  if (c->operation < OP_RECEIVED) qp->sends_out--;
  else if (!c->unsolicited) qp->receives_out--;
  ibv->wr_id = c->id;
  if (c->status == STATUS_NOT_READY) ibv->status = IBV_WC_RNR_RETRY_EXC_ERR;
  else ibv->status = c->status ? IBV_WC_GENERAL_ERR : IBV_WC_SUCCESS;
  return 0;
}

static void end_poll(struct ibv_cq_ex *ibv) { pthread_mutex_unlock(&((struct cq *)ibv)->lock); }

static int start_poll(struct ibv_cq_ex *ibv, struct ibv_poll_cq_attr *attributes) {
  pthread_mutex_lock(&((struct cq *)ibv)->lock);
  int error = next_poll(ibv);
  if (error) end_poll(ibv);
  return error;
}

static struct completion *current(struct ibv_cq_ex *ibv) { return &((struct cq *)ibv)->current; }

static struct completion *current_of_efa(struct efadv_cq *efa) {
  return &((struct cq *)((char *)efa - offsetof(struct cq, efa)))->current;
}

static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq) {
  static const enum ibv_wc_opcode opcodes[] = {
      [OP_SEND] = IBV_WC_SEND,     [OP_WRITE] = IBV_WC_RDMA_WRITE,          [OP_READ] = IBV_WC_RDMA_READ,
      [OP_RECEIVED] = IBV_WC_RECV, [OP_LANDED] = IBV_WC_RECV_RDMA_WITH_IMM,
  };
  return opcodes[current(cq)->operation];
}

static uint32_t read_vendor_err(struct ibv_cq_ex *cq) { return current(cq)->status; }
static uint32_t read_byte_len(struct ibv_cq_ex *cq) { return current(cq)->length; }
static uint32_t read_imm_data(struct ibv_cq_ex *cq) { return current(cq)->immediate; }
static uint32_t read_qp_num(struct ibv_cq_ex *cq) { return current(cq)->qpn; }
static uint32_t read_src_qp(struct ibv_cq_ex *cq) { return current(cq)->from_qpn; }
static uint32_t read_slid(struct ibv_cq_ex *cq) { return current(cq)->from_ah; }
static unsigned read_wc_flags(struct ibv_cq_ex *cq) { return current(cq)->has_immediate ? IBV_WC_WITH_IMM : 0; }
static bool is_unsolicited(struct efadv_cq *cq) { return current_of_efa(cq)->unsolicited; }

// The NIC gives a sender's address only if the receiver has no handle for it.
static int read_sgid(struct efadv_cq *cq, union ibv_gid *gid) {
  if (current_of_efa(cq)->from_ah != NO_AH) return -ENOENT;
  *gid = spell_gid(current_of_efa(cq)->from);
  return 0;
}

static void free_cq(struct cq *cq) {
  munmap(cq->completions, RING_BYTES(cq->completions, cq->completions->ring.size));
  free(cq);
}

struct ibv_cq_ex *efadv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attributes,
                                  struct efadv_cq_init_attr *efa_attributes, uint32_t efa_size) {
  struct channel *channel = (struct channel *)attributes->channel;
  struct cq *cq = calloc(1, sizeof *cq);
  struct descriptors passed = {{-1, channel ? channel->ibv.fd : -1}};
  uint32_t size = ring_size(attributes->cqe < 32 ? 32 : attributes->cqe);
  cq->completions = new_ring(size, RING_BYTES(cq->completions, size), &passed.fds[0]);
  struct command command = {.verb = CREATE_CQ, .nic = nic_of(context)};
  ask(&command, passed);
  close(passed.fds[0]);
  if (command.error) {
    free_cq(cq);
    return fail(command.error);
  }
  cq->ibv = (struct ibv_cq_ex){
      .context = context,
      .channel = attributes->channel,
      .cq_context = attributes->cq_context,
      .handle = command.handle,
      .cqe = size,
      .start_poll = start_poll,
      .next_poll = next_poll,
      .end_poll = end_poll,
      .read_opcode = read_opcode,
      .read_vendor_err = read_vendor_err,
      .read_byte_len = read_byte_len,
      .read_imm_data = read_imm_data,
      .read_qp_num = read_qp_num,
      .read_src_qp = read_src_qp,
      .read_wc_flags = read_wc_flags,
      .read_slid = read_slid,
  };
  cq->efa = (struct efadv_cq){.wc_read_sgid = read_sgid, .wc_is_unsolicited = is_unsolicited};
  if (channel) {
    channel->ibv.refcnt++;
    channel->cq = cq;
  }
  return &cq->ibv;
}

struct efadv_cq *efadv_cq_from_ibv_cq_ex(struct ibv_cq_ex *cq) { return &((struct cq *)cq)->efa; }

// Refusing this keeps libfabric from reading the hardware's rings itself, whose layout these lack.
int efadv_query_cq(struct ibv_cq *cq, struct efadv_cq_attr *attributes, uint32_t size) { return EOPNOTSUPP; }

int ibv_destroy_cq(struct ibv_cq *ibv) {
  struct cq *cq = (struct cq *)ibv;
  if (cq->events != cq->acknowledged)
    die("libibverbs would hang: a CQ is destroyed with %u of %u events acknowledged", cq->acknowledged, cq->events);
  int error = ask(&(struct command){.verb = DESTROY_CQ, .handle = ibv->handle}, NO_DESCRIPTORS);
  if (error) return error;
  if (ibv->channel) ibv->channel->refcnt--;
  free_cq(cq);
  return 0;
}
