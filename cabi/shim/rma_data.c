// The data path of the one-sided tables. Like data.c, it posts to the domain's mailbox and reads
// a request's state. The engine checks offsets and sizes, so a bad one fails at test.
#include "requests.h"

// So many calls of rma_progress pass between two checks for a lost peer.
enum { CALLS_FOR_EACH_CHECK = 1024 };

static inline nccl_result_t failure_of(const weft_mesh *mesh, uint32_t rank) {
  return __atomic_load_n(&mesh->peers[rank].failure, __ATOMIC_RELAXED);
}

static inline nccl_result_t check_rank(const char *call, const weft_mesh *mesh, uint32_t rank) {
  if (unlikely(!mesh)) return refuse(NCCL_INVALID_ARGUMENT, "%s: the context is NULL", call);
  if (unlikely(core->forked)) return enter();
  if (unlikely(rank >= mesh->ranks))
    return refuse(NCCL_INVALID_ARGUMENT, "%s: rank %u does not exist: there are %u", call, rank, mesh->ranks);
  return failure_of(mesh, rank);
}

static inline nccl_result_t check_window(const char *call, const weft_mesh *mesh, const weft_window *window) {
  if (window && window->mesh == mesh) return NCCL_SUCCESS;
  return refuse(NCCL_INVALID_ARGUMENT, "%s: a memory handle is %s", call,
                window ? "not registered with this collComm" : "NULL");
}

// An empty transfer needs no memory, so its handles are not checked.
static inline nccl_result_t check_span(const char *call, const weft_mesh *mesh, uint32_t rank, size_t size,
                                       const weft_window *source, const weft_window *target) {
  nccl_result_t result = check_rank(call, mesh, rank);
  return result || !size ? result : check_window(call, mesh, source) ?: check_window(call, mesh, target);
}

// There is no way to tell NCCL to try again, so a mesh has no limit of its own.
static inline weft_request *take_request(weft_mesh *mesh, uint16_t op, uint32_t rank) {
  pthread_mutex_lock(&mesh->lock);
  weft_slot *slot = take_slot(&mesh->slots, UINT32_MAX, mesh);
  pthread_mutex_unlock(&mesh->lock);
  if (unlikely(!slot)) return NULL;
  slot->rank = rank;
  weft_request *request = &slot->request;
  request->connection = op == WEFT_PUT ? mesh->peers[rank].out : mesh->peers[rank].in;
  request->op = op;
  request->count = 1;
  request->buffers[0] = (weft_buffer){0};
  request->transfer = (weft_transfer){0};
  return request;
}

static nccl_result_t no_memory(const char *call) { return refuse(NCCL_SYSTEM_ERROR, "%s: out of memory", call); }

static inline weft_buffer whole(const weft_window *window) {
  return (weft_buffer){.data = (void *)window->start, .size = window->size, .region = window->region};
}

static inline void aim(weft_request *request, const weft_window *here, const weft_window *there, uint32_t rank,
                       weft_span span) {
  if (!span.length) return;
  request->buffers[0] = whole(here);
  request->transfer.window = there->ids[rank];
  request->transfer.span = span;
}

// A request that names no window has nothing to do, but NCCL still expects one.
static inline nccl_result_t post(weft_mesh *mesh, weft_request *request, void **posted) {
  if (request->transfer.window || request->transfer.signal_window) weft_post(mesh->mailbox, request);
  else request->state = WEFT_DONE;
  *posted = request;
  return NCCL_SUCCESS;
}

nccl_result_t rma_iput(void *mesh, int context, NCCL_RMA_SPAN, void **posted) {
  *posted = NULL;
  nccl_result_t result = check_span("iput", mesh, rank, size, source, target);
  if (unlikely(result)) return result;
  weft_request *request = take_request(mesh, WEFT_PUT, rank);
  if (unlikely(!request)) return no_memory("iput");
  aim(request, source, target, rank, (weft_span){.local = from, .remote = to, .length = size});
  return post(mesh, request, posted);
}

nccl_result_t rma_iput_signal(void *mesh, int context, NCCL_RMA_SPAN, NCCL_RMA_SIGNAL, void **posted) {
  *posted = NULL;
  nccl_result_t result =
      check_span("iputSignal", mesh, rank, size, source, target) ?: check_window("iputSignal", mesh, signals);
  if (unlikely(result)) return result;
  if (unlikely(op != NCCL_NET_SIGNAL_OP_INC && op != NCCL_NET_SIGNAL_OP_ADD))
    return refuse(NCCL_INVALID_ARGUMENT, "iputSignal: operation %u is neither increment (1) nor add (2)", op);
  weft_request *request = take_request(mesh, WEFT_PUT, rank);
  if (unlikely(!request)) return no_memory("iputSignal");
  aim(request, source, target, rank, (weft_span){.local = from, .remote = to, .length = size});
  request->transfer.signal_window = ((weft_window *)signals)->ids[rank];
  request->transfer.signal_offset = word;
  request->transfer.signal_value = op == NCCL_NET_SIGNAL_OP_INC ? 1 : value;
  return post(mesh, request, posted);
}

nccl_result_t rma_iget(void *opaque, int context, NCCL_RMA_SPAN, void **posted) {
  weft_mesh *mesh = opaque;
  *posted = NULL;
  nccl_result_t result = check_span("iget", mesh, rank, size, source, target);
  if (unlikely(result)) return result;
  weft_request *request = take_request(mesh, WEFT_GET, rank);
  if (unlikely(!request)) return no_memory("iget");
  aim(request, target, source, rank, (weft_span){.local = to, .remote = from, .length = size});
  if (size && ((weft_window *)target)->on_gpu) __atomic_store_n(&mesh->last_filled, target, __ATOMIC_RELAXED);
  return post(mesh, request, posted);
}

static inline bool is_flushable(const weft_mesh *mesh, const weft_window *window) {
  return window && window->mesh == mesh && window->on_gpu && window->size;
}

// A flush may read any GPU memory. NCCL passes the window of its signals, or NULL if it has none,
// and then the target of the latest get is read.
nccl_result_t rma_iflush(void *opaque, int context, void *window, uint32_t rank, void **posted) {
  weft_mesh *mesh = opaque;
  *posted = NULL;
  nccl_result_t result = check_rank("iflush", mesh, rank);
  if (unlikely(result)) return result;
  if (!is_flushable(mesh, window)) window = __atomic_load_n(&mesh->last_filled, __ATOMIC_RELAXED);
  if (!is_flushable(mesh, window)) return NCCL_SUCCESS;
  weft_request *request = take_request(mesh, WEFT_FLUSH, rank);
  if (unlikely(!request)) return no_memory("iflush");
  request->buffers[0] = whole(window);
  request->buffers[0].size = 1;
  weft_post(mesh->mailbox, request);
  *posted = request;
  return NCCL_SUCCESS;
}

// A failed request is not recycled, so testing it again gives the same answer.
__attribute__((cold)) static nccl_result_t fail(weft_mesh *mesh, uint32_t rank, uint32_t state) {
  return failure_of(mesh, rank) ?: core->explain_transfer(mesh, rank, state);
}

nccl_result_t rma_test(void *unused, void *opaque, int *done) {
  weft_slot *slot = opaque;
  *done = 0;
  if (unlikely(!slot)) return refuse(NCCL_INVALID_ARGUMENT, "test: the request is NULL");
  if (unlikely(core->forked)) return enter();
  weft_mesh *mesh = slot->request.owner;
  uint32_t state = look_at(&slot->request, mesh->mailbox, mesh->engine);
  if (state == WEFT_PENDING) return NCCL_SUCCESS;
  if (unlikely(state != WEFT_DONE)) return fail(mesh, slot->rank, state);
  pthread_mutex_lock(&mesh->lock);
  recycle(&mesh->slots, &slot->request);
  pthread_mutex_unlock(&mesh->lock);
  *done = 1;
  return NCCL_SUCCESS;
}

// A rank that only waits for signals has no request to fail, so it learns of a lost peer here.
nccl_result_t rma_progress(void *opaque) {
  weft_mesh *mesh = opaque;
  if (unlikely(!mesh)) return refuse(NCCL_INVALID_ARGUMENT, "progress: the context is NULL");
  if (unlikely(core->forked)) return enter();
  look_at(&mesh->idle, mesh->mailbox, mesh->engine);
  if (unlikely(++mesh->idle_calls % CALLS_FOR_EACH_CHECK == 0 && !mesh->failure)) mesh->failure = core->check_mesh(mesh);
  return mesh->failure;
}
