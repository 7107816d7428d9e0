// Protection domains, and the regions and address handles in them.
#include "verbs.h"

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
  static _Atomic uint32_t last;
  struct ibv_pd *pd = malloc(sizeof *pd);
  *pd = (struct ibv_pd){.context = context, .handle = ++last};
  return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
  free(pd);
  return 0;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access) {
  bool writes = access & IBV_ACCESS_LOCAL_WRITE, peers_write = access & IBV_ACCESS_REMOTE_WRITE;
  if (!length || (peers_write && !writes)) return fail(EINVAL);
  if (peers_write && model() == P4D) return fail(EOPNOTSUPP);
  // Populating the pages fails wherever pinning them would.
  size_t lead = (uintptr_t)address % getpagesize();
  if (madvise((char *)address - lead, lead + length, writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ)) return fail(EFAULT);

  struct command command = {
      .verb = REGISTER,
      .nic = nic_of(pd->context),
      .pd = pd->handle,
      .access = access,
      .address = (uintptr_t)address,
      .length = length,
  };
  if (ask(&command, NO_DESCRIPTORS)) return fail(command.error);
  struct ibv_mr *mr = malloc(sizeof *mr);
  *mr = (struct ibv_mr){pd->context, pd, address, length, .handle = command.handle, .lkey = command.handle, .rkey = command.handle};
  return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access) {
  return ibv_reg_mr(pd, address, length, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
  return fail(EOPNOTSUPP);
}

int efadv_query_mr(struct ibv_mr *mr, struct efadv_mr_attr *attributes, uint32_t size) { return EOPNOTSUPP; }

int ibv_dereg_mr(struct ibv_mr *mr) {
  ask(&(struct command){.verb = DEREGISTER, .handle = mr->handle}, NO_DESCRIPTORS);
  free(mr);
  return 0;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attributes) {
  struct command command = {.verb = CREATE_AH, .nic = nic_of(pd->context), .pd = pd->handle, .gid = read_gid(&attributes->grh.dgid)};
  if (ask(&command, NO_DESCRIPTORS)) return fail(command.error);
  struct ibv_ah *ah = malloc(sizeof *ah);
  *ah = (struct ibv_ah){pd->context, pd, command.handle};
  return ah;
}

int efadv_query_ah(struct ibv_ah *ah, struct efadv_ah_attr *attributes, uint32_t size) {
  attributes->ahn = ah->handle;
  return 0;
}

int ibv_destroy_ah(struct ibv_ah *ah) {
  ask(&(struct command){.verb = DESTROY_AH, .handle = ah->handle}, NO_DESCRIPTORS);
  free(ah);
  return 0;
}
