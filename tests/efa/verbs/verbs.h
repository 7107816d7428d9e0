// A library that is preloaded in place of those parts of libibverbs and libefa which libfabric's
// efa provider calls. It turns them into commands and ring entries for the NIC.
#pragma once

#include <infiniband/efadv.h>
#include <pthread.h>
#include <stddef.h>

#include "../bus.h"

// rdma-core's header wraps these in macros, and this library defines the functions themselves.
#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr

// Each structure begins with the one that libfabric sees, so a cast leads from one to the other.

struct context {
  struct ibv_context ibv;
  uint32_t nic;
  struct qp *qps[QPS_MAX];
};

struct qp {
  struct ibv_qp_ex ibv;
  pthread_mutex_t lock;
  struct request_ring *sends, *receives;
  uint32_t serial, qkey;
  _Atomic uint32_t sends_out, receives_out;  // a slot is taken until its completion has been polled

  // What has been built since wr_start.
  uint32_t staged;
  int error;
  struct request *latest, discarded;
};

static inline uint32_t nic_of(struct ibv_context *context) { return ((struct context *)context)->nic; }

static inline void *fail(int error) {
  errno = error;
  return NULL;
}

// driver.c: the way to the NIC

int ask(struct command *command, struct descriptors passed);  // returns an errno
void ring_doorbell(void);
uint32_t ring_size(uint32_t entries);
void *new_ring(uint32_t size, size_t bytes, int *fd);

// devices.c: what the NICs say about themselves

enum model { P4D, P5, P5EN };
enum model model(void);
union ibv_gid spell_gid(struct gid gid);
struct gid read_gid(const union ibv_gid *spelt);

// cq.c and qp.c: calls that libibverbs makes through the context

int arm_cq(struct ibv_cq *cq, int solicited_only);
int post_receives(struct ibv_qp *qp, struct ibv_recv_wr *list, struct ibv_recv_wr **refused);
