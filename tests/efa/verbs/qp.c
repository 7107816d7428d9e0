// Queue pairs, and the posting of requests to them.
#include "verbs.h"

int post_receives(struct ibv_qp *ibv, struct ibv_recv_wr *list, struct ibv_recv_wr **refused) {
  struct qp *qp = (struct qp *)ibv;
  struct ring *ring = &qp->receives->ring;
  pthread_mutex_lock(&qp->lock);
  for (; list && qp->receives_out < ring->size; list = list->next) {
    struct request *request = ENTRY(qp->receives, ring->tail);
    *request = (struct request){.id = list->wr_id, .span_count = list->num_sge};
    for (int i = 0; i < list->num_sge; i++)
      request->spans[i] = (struct span){list->sg_list[i].addr, list->sg_list[i].length, list->sg_list[i].lkey};
    qp->receives_out++;
    ring->tail++;
  }
  pthread_mutex_unlock(&qp->lock);
  *refused = list;
  return list ? ENOMEM : 0;
}

// A batch begins with wr_start. Each request in it is staged by one call and filled in by the
// next few, and wr_complete hands all of them to the NIC or, after any error, none.

static void wr_start(struct ibv_qp_ex *ibv) {
  struct qp *qp = (struct qp *)ibv;
  pthread_mutex_lock(&qp->lock);
  qp->staged = qp->error = 0;
}

static void wr_abort(struct ibv_qp_ex *ibv) { pthread_mutex_unlock(&((struct qp *)ibv)->lock); }

static int wr_complete(struct ibv_qp_ex *ibv) {
  struct qp *qp = (struct qp *)ibv;
  int error = qp->error;
  if (!error) {
    qp->sends_out += qp->staged;
    qp->sends->ring.tail += qp->staged;
  }
  pthread_mutex_unlock(&qp->lock);
  ring_doorbell();
  return error;
}

static void stage(struct ibv_qp_ex *ibv, struct request request) {
  struct qp *qp = (struct qp *)ibv;
  if (qp->sends_out + qp->staged == qp->sends->ring.size) qp->error = ENOMEM;
  qp->latest = qp->error ? &qp->discarded : ENTRY(qp->sends, qp->sends->ring.tail + qp->staged++);
  *qp->latest = request;
  qp->latest->id = ibv->wr_id;
}

static void wr_send(struct ibv_qp_ex *qp) { stage(qp, (struct request){.operation = OP_SEND}); }

static void wr_send_imm(struct ibv_qp_ex *qp, __be32 immediate) {
  stage(qp, (struct request){.operation = OP_SEND, .has_immediate = true, .immediate = immediate});
}

static void wr_rdma_read(struct ibv_qp_ex *qp, uint32_t key, uint64_t address) {
  stage(qp, (struct request){.operation = OP_READ, .remote_key = key, .remote_address = address});
}

static void wr_rdma_write(struct ibv_qp_ex *qp, uint32_t key, uint64_t address) {
  stage(qp, (struct request){.operation = OP_WRITE, .remote_key = key, .remote_address = address});
}

static void wr_rdma_write_imm(struct ibv_qp_ex *ibv, uint32_t key, uint64_t address, __be32 immediate) {
  wr_rdma_write(ibv, key, address);
  struct request *request = ((struct qp *)ibv)->latest;
  request->has_immediate = true;
  request->immediate = immediate;
}

static void wr_set_ud_addr(struct ibv_qp_ex *ibv, struct ibv_ah *ah, uint32_t qpn, uint32_t qkey) {
  struct request *request = ((struct qp *)ibv)->latest;
  request->ah = ah->handle;
  request->qpn = qpn;
  request->qkey = qkey;
}

static void wr_set_sge_list(struct ibv_qp_ex *ibv, size_t count, const struct ibv_sge *list) {
  struct qp *qp = (struct qp *)ibv;
  if (count > (qp->latest->operation == OP_SEND ? 2u : 1u)) {
    qp->error = EINVAL;
    return;
  }
  qp->latest->span_count = count;
  for (size_t i = 0; i < count; i++) qp->latest->spans[i] = (struct span){list[i].addr, list[i].length, list[i].lkey};
}

static void wr_set_sge(struct ibv_qp_ex *qp, uint32_t key, uint64_t address, uint32_t length) {
  wr_set_sge_list(qp, 1, &(struct ibv_sge){address, length, key});
}

static void wr_set_inline_data_list(struct ibv_qp_ex *ibv, size_t count, const struct ibv_data_buf *list) {
  struct qp *qp = (struct qp *)ibv;
  struct request *request = qp->latest;
  for (const struct ibv_data_buf *part = list; part < list + count; part++) {
    if (request->inline_length + part->length > INLINE_MAX) {
      qp->error = EINVAL;
      return;
    }
    memcpy(request->inline_bytes + request->inline_length, part->addr, part->length);
    request->inline_length += part->length;
  }
}

static struct request_ring *new_request_ring(uint32_t entries, int *fd) {
  uint32_t size = ring_size(entries);
  return new_ring(size, RING_BYTES((struct request_ring *)NULL, size), fd);
}

static void free_qp(struct qp *qp) {
  munmap(qp->sends, RING_BYTES(qp->sends, qp->sends->ring.size));
  munmap(qp->receives, RING_BYTES(qp->receives, qp->receives->ring.size));
  free(qp);
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes,
                                  struct efadv_qp_init_attr *efa_attributes, uint32_t efa_size) {
  struct qp *qp = calloc(1, sizeof *qp);
  struct descriptors passed;
  qp->sends = new_request_ring(attributes->cap.max_send_wr, &passed.fds[0]);
  qp->receives = new_request_ring(attributes->cap.max_recv_wr, &passed.fds[1]);
  struct command command = {
      .verb = CREATE_QP,
      .nic = nic_of(context),
      .pd = attributes->pd->handle,
      .send_cq = attributes->send_cq->handle,
      .receive_cq = attributes->recv_cq->handle,
      .unsolicited_writes = efa_attributes->flags & EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV,
      .low_latency = efa_attributes->sl != 0,
  };
  ask(&command, passed);
  close(passed.fds[0]);
  close(passed.fds[1]);
  if (command.error) {
    free_qp(qp);
    return fail(command.error);
  }
  qp->ibv = (struct ibv_qp_ex){
      .qp_base = {.context = context,
                  .qp_context = attributes->qp_context,
                  .pd = attributes->pd,
                  .send_cq = attributes->send_cq,
                  .recv_cq = attributes->recv_cq,
                  .qp_num = command.handle,
                  .qp_type = attributes->qp_type},
      .wr_start = wr_start,
      .wr_complete = wr_complete,
      .wr_abort = wr_abort,
      .wr_send = wr_send,
      .wr_send_imm = wr_send_imm,
      .wr_rdma_read = wr_rdma_read,
      .wr_rdma_write = wr_rdma_write,
      .wr_rdma_write_imm = wr_rdma_write_imm,
      .wr_set_ud_addr = wr_set_ud_addr,
      .wr_set_sge = wr_set_sge,
      .wr_set_sge_list = wr_set_sge_list,
      .wr_set_inline_data_list = wr_set_inline_data_list,
  };
  qp->serial = command.serial;
  ((struct context *)context)->qps[command.handle] = qp;
  return &qp->ibv.qp_base;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return (struct ibv_qp_ex *)qp; }

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attributes, int mask) {
  struct qp *qp = (struct qp *)ibv;
  if (mask & IBV_QP_QKEY) qp->qkey = attributes->qkey;
  ibv->state = attributes->qp_state;
  if (ibv->state != IBV_QPS_RTS) return 0;
  struct command command = {
      .verb = START_QP,
      .handle = ibv->qp_num,
      .nic = nic_of(ibv->context),
      .qkey = qp->qkey,
      .rnr_retry = mask & IBV_QP_RNR_RETRY ? attributes->rnr_retry : RETRY_FOREVER,
  };
  return ask(&command, NO_DESCRIPTORS);
}

int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode operation, uint32_t flags) {
  return setting("EFA_STANDIN_ORDER_128", 0, 0, 1) ? IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES : 0;
}

int ibv_destroy_qp(struct ibv_qp *ibv) {
  ask(&(struct command){.verb = DESTROY_QP, .handle = ibv->qp_num, .nic = nic_of(ibv->context)}, NO_DESCRIPTORS);
  ((struct context *)ibv->context)->qps[ibv->qp_num] = NULL;
  free_qp((struct qp *)ibv);
  return 0;
}
