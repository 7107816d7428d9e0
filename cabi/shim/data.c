// The data path. It posts to the domain's mailbox and reads a request's state,
// and enters Go only when a borrowed turn has found work, or to explain a failure.
#include <limits.h>
#include <stdlib.h>

#include "shim.h"

static inline bool can_post(const weft_comm *comm, bool sends) {
  return comm && !core->forked && comm->sends == sends && !comm->failure;
}

__attribute__((cold)) static nccl_result_t why_not(const char *call, const weft_comm *comm, bool sends) {
  if (!comm) return refuse(NCCL_INVALID_ARGUMENT, "%s: the comm is NULL", call);
  if (core->forked) return enter();
  if (comm->sends != sends)
    return refuse(NCCL_INVALID_USAGE, "%s: the comm is for %s", call, comm->sends ? "sending" : "receiving");
  return comm->failure;
}

// A comm has as many slots as it ever had requests pending at once.
__attribute__((cold)) static weft_slot *make_slot(weft_comm *comm) {
  weft_slot *slot = comm->slots < WEFT_PENDING_MAX ? calloc(1, sizeof *slot) : NULL;
  if (!slot) return NULL;
  slot->request.owner = comm;
  slot->request.connection = comm->connection;
  slot->next_made = comm->made;
  comm->made = slot;
  comm->slots++;
  return slot;
}

// Returns NULL when the comm is full.
static inline weft_request *take_request(weft_comm *comm, uint16_t op) {
  weft_slot *slot = comm->spare;
  if (slot) comm->spare = slot->next_spare;
  else if (!(slot = make_slot(comm))) return NULL;
  slot->request.op = op;
  return &slot->request;
}

static inline void recycle(weft_comm *comm, weft_request *request) {
  weft_slot *slot = (weft_slot *)request;
  slot->next_spare = comm->spare;
  comm->spare = slot;
}

static inline nccl_result_t post(weft_comm *comm, weft_request *request, int count, void **posted) {
  request->count = count;
  weft_post(comm->mailbox, request);
  *posted = request;
  return NCCL_SUCCESS;
}

static inline weft_buffer buffer(void *data, size_t size, int tag, const void *region) {
  return (weft_buffer){.data = data, .size = size, .tag = (uint32_t)tag, .region = weft_region_id(region)};
}

static inline bool is_group(int count) { return count >= 1 && count <= WEFT_GROUP_MAX; }

static nccl_result_t bad_group(const char *call, int count) {
  return refuse(NCCL_INVALID_ARGUMENT, "%s: a group of %d buffers; it may have 1 to %d", call, count, WEFT_GROUP_MAX);
}

nccl_result_t net_isend(void *comm, void *data, size_t size, int tag, void *region, void **posted) {
  *posted = NULL;
  if (unlikely(!can_post(comm, true))) return why_not("isend", comm, true);
  if (unlikely(size > INT_MAX))  // test could not report its size
    return refuse(NCCL_INVALID_ARGUMENT, "isend: a message of %zd bytes; it may have 0 to %d", size, INT_MAX);
  weft_request *request = take_request(comm, WEFT_SEND);
  if (unlikely(!request)) return NCCL_SUCCESS;
  request->buffers[0] = buffer(data, size, tag, region);
  return post(comm, request, 1, posted);
}

nccl_result_t net_irecv(void *comm, int count, void **data, size_t *sizes, int *tags, void **regions, void **posted) {
  *posted = NULL;
  if (unlikely(!can_post(comm, false))) return why_not("irecv", comm, false);
  if (unlikely(!is_group(count))) return bad_group("irecv", count);
  for (int i = 0; i < count; i++)
    if (unlikely((ssize_t)sizes[i] < 0)) return refuse(NCCL_INVALID_ARGUMENT, "irecv: a buffer of %zd bytes", sizes[i]);
  weft_request *request = take_request(comm, WEFT_RECV);
  if (unlikely(!request)) return NCCL_SUCCESS;
  for (int i = 0; i < count; i++) request->buffers[i] = buffer(data[i], sizes[i], tags[i], regions ? regions[i] : NULL);
  return post(comm, request, count, posted);
}

// Here a NULL request means "finished", so a full comm cannot ask for a retry.
nccl_result_t net_iflush(void *opaque, int count, void **data, int *sizes, void **regions, void **posted) {
  weft_comm *comm = opaque;
  *posted = NULL;
  if (unlikely(!can_post(comm, false))) return why_not("iflush", comm, false);
  if (unlikely(!is_group(count))) return bad_group("iflush", count);
  weft_request *request = take_request(comm, WEFT_FLUSH);
  if (unlikely(!request)) return refuse(NCCL_INVALID_USAGE, "iflush: %d requests are pending already", comm->slots);
  int filled = 0;
  for (int i = 0; i < count; i++)
    if (sizes[i] > 0 && weft_region_is_gpu(regions[i]))
      request->buffers[filled++] = buffer(data[i], sizes[i], 0, regions[i]);
  if (filled) return post(comm, request, filled, posted);
  recycle(comm, request);
  return NCCL_SUCCESS;
}

// A failed request is not recycled, so testing it again gives the same answer.
__attribute__((cold)) static nccl_result_t fail(weft_comm *comm, uint32_t state) {
  if (!comm->failure) comm->failure = core->explain(comm, state);
  return comm->failure;
}

nccl_result_t net_test(void *opaque, int *done, int *sizes) {
  weft_request *request = opaque;
  *done = 0;
  if (unlikely(!request)) return refuse(NCCL_INVALID_ARGUMENT, "test: the request is NULL");
  if (unlikely(core->forked)) return enter();
  weft_comm *comm = request->owner;

  uint32_t state = weft_state(request);
  if (state == WEFT_PENDING) {
    weft_mailbox *mailbox = comm->mailbox;
    if (!weft_borrow(mailbox, request)) return NCCL_SUCCESS;
    if (weft_find_work(mailbox)) core->turn(comm->engine);
    weft_meet(mailbox, request);
    if ((state = weft_state(request)) == WEFT_PENDING) return NCCL_SUCCESS;
  }
  if (unlikely(state != WEFT_DONE)) return fail(comm, state);

  // NCCL gives a flush no room for sizes.
  if (sizes && request->op != WEFT_FLUSH)
    for (int i = 0; i < request->count; i++) sizes[i] = request->buffers[i].size;
  recycle(comm, request);
  *done = 1;
  return NCCL_SUCCESS;
}
