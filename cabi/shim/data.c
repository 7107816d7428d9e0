// The data path. It posts to the domain's mailbox (weft_post in progress/mailbox.h) and reads a
// request's state. It enters Go only when a borrowed turn has found work (look_at in requests.h),
// or to explain a failure.
#include <limits.h>

#include "requests.h"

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

// Returns NULL when the comm is full. isend and irecv then succeed with no request, which tells
// NCCL to try again.
static inline weft_request *take_request(weft_comm *comm, uint16_t op) {
  weft_slot *slot = take_slot(&comm->slots, WEFT_PENDING_MAX, comm);
  if (unlikely(!slot)) return NULL;
  slot->request.connection = comm->connection;
  slot->request.op = op;
  return &slot->request;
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

// To NCCL, a flush that returns no request has finished. So a full comm is an error here, and not a
// reason to try again.
nccl_result_t net_iflush(void *opaque, int count, void **data, int *sizes, void **regions, void **posted) {
  weft_comm *comm = opaque;
  *posted = NULL;
  if (unlikely(!can_post(comm, false))) return why_not("iflush", comm, false);
  if (unlikely(!is_group(count))) return bad_group("iflush", count);
  weft_request *request = take_request(comm, WEFT_FLUSH);
  if (unlikely(!request))
    return refuse(NCCL_INVALID_USAGE, "iflush: %d requests are pending already", comm->slots.count);
  int filled = 0;
  for (int i = 0; i < count; i++)
    if (sizes[i] > 0 && weft_region_is_gpu(regions[i]))
      request->buffers[filled++] = buffer(data[i], sizes[i], 0, regions[i]);
  if (filled) return post(comm, request, filled, posted);
  recycle(&comm->slots, request);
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

  uint32_t state = look_at(request, comm->mailbox, comm->engine);
  if (state == WEFT_PENDING) return NCCL_SUCCESS;
  if (unlikely(state != WEFT_DONE)) return fail(comm, state);

  // NCCL gives a flush no room for sizes.
  if (sizes && request->op != WEFT_FLUSH)
    for (int i = 0; i < request->count; i++) sizes[i] = request->buffers[i].size;
  recycle(&comm->slots, request);
  *done = 1;
  return NCCL_SUCCESS;
}
