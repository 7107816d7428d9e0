// Sends, writes and reads. Like EFA's protocol, SRD, the NIC delivers reliably and in no order.
#include <infiniband/verbs.h>
#include <sys/eventfd.h>
#include <time.h>

#include "nic.h"

enum { CHUNK = 256 << 10, THROTTLED_CHUNK = 16 << 10, STEPS_EACH_TURN = 16, OVERTAKING = 4 };

static const double CUT_RETRY = 0.01, THROTTLED_BURST = 0.02;

struct conduct conduct;
static double now;

static uint32_t smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }

static uint32_t length_of(const struct request *request) {
  uint32_t length = request->inline_length;
  for (uint32_t i = 0; i < request->span_count; i++) length += request->spans[i].length;
  return length;
}

// A completion that finds its queue full is lost.
static void complete(const struct qp *qp, struct cq *cq, struct completion completion) {
  struct ring *ring = &cq->completions->ring;
  uint32_t depth = ring->tail - ring->head;
  if (depth == smaller(ring->size, conduct.cq_room)) {
    registers->counts.overruns++;
    return;
  }
  if (depth >= registers->counts.deepest_cq) registers->counts.deepest_cq = depth + 1;
  completion.qpn = qp->number;
  completion.qp_serial = qp->serial;
  *ENTRY(cq->completions, ring->tail) = completion;
  ring->tail++;
  if (atomic_exchange(&cq->completions->armed, false) && cq->event >= 0) eventfd_write(cq->event, 1);
}

static void end(struct work *work, enum status status) {
  work->ended = true;
  work->status = status;
}

static void refuse(const struct qp *qp, struct work *work) {
  if (!work->refusals) registers->counts.refusals++;
  if (work->refusals++ >= qp->rnr_retry && qp->rnr_retry != RETRY_FOREVER) end(work, STATUS_NOT_READY);
  else work->due = now + (work->refusals < 20 ? 100e-6 : 2e-3);
}

// carry cuts a length down to one chunk, and tells whether that may cross now.
static bool carry(struct link *from, struct link *to, struct work *work, uint32_t *length) {
  uint64_t megabits = to->megabits;
  *length = smaller(*length, megabits ? THROTTLED_CHUNK : CHUNK);
  if (megabits) {
    if (to->free_at > now) {
      work->due = to->free_at;
      return false;
    }
    if (to->free_at < now - THROTTLED_BURST) to->free_at = now - THROTTLED_BURST;
    to->free_at += *length * 8e-6 / megabits;
  }
  from->bytes_sent += *length;
  return true;
}

static struct link *link_of(const struct qp *qp) { return &registers->links[qp->owner->host][qp->nic]; }

// receive puts a send's bytes into a posted buffer, and returns the status that the receiver sees.
static enum status receive(const struct qp *to, const struct request *buffer, char *bytes, uint32_t length) {
  if (length > length_of(buffer)) return STATUS_BAD_LENGTH;
  if (!allows(to, buffer->spans, buffer->span_count, IBV_ACCESS_LOCAL_WRITE)) return STATUS_BAD_LOCAL_KEY;
  return store(to, buffer->spans, buffer->span_count, 0, bytes, length) ? STATUS_OK : STATUS_BAD_REMOTE_QP;
}

static enum status as_sender_sees(enum status status) {
  if (status == STATUS_BAD_LENGTH) return STATUS_BAD_REMOTE_LENGTH;
  return status == STATUS_BAD_LOCAL_KEY ? STATUS_BAD_REMOTE_STATUS : status;
}

// deliver moves one chunk of a request that has reached a queue pair.
static void deliver(const struct qp *qp, const struct qp *to, struct work *work) {
  static char bytes[CHUNK];
  const struct request *request = &work->request;
  bool sends = request->operation == OP_SEND, reads = request->operation == OP_READ;
  struct span remote = {request->remote_address, length_of(request), request->remote_key};
  struct gid from = {qp->owner->process, qp->owner->host, qp->nic};
  uint32_t from_ah = find_ah(to->owner, to->nic, to->pd, from);
  bool consumes = sends || (request->has_immediate && !to->unsolicited_writes);
  struct ring *receives = &to->receives->ring;

  if (!sends && from_ah == NO_AH && conduct.needs_ah) return end(work, STATUS_UNKNOWN_PEER);
  if (!sends && !allows(to, &remote, 1, reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE))
    return end(work, STATUS_BAD_REMOTE_ADDRESS);
  if (consumes && receives->head == receives->tail) return refuse(qp, work);

  uint32_t length = remote.length - work->moved;
  if (!carry(link_of(reads ? to : qp), link_of(reads ? qp : to), work, &length)) return;
  // The last chunk goes first, to catch a program that takes it for a sign of the others.
  uint32_t offset = conduct.orders_128 ? work->moved : remote.length - work->moved - length;
  const struct request *buffer = ENTRY(to->receives, receives->head);
  memcpy(bytes, request->inline_bytes, request->inline_length);
  enum status status = STATUS_OK;
  bool alive = reads ? fetch(to, &remote, 1, offset, bytes, length)
                     : fetch(qp, request->spans, request->span_count, offset, bytes, length);
  if (alive && sends) status = receive(to, buffer, bytes, length);
  else if (alive && reads) alive = store(qp, request->spans, request->span_count, offset, bytes, length);
  else if (alive) alive = store(to, &remote, 1, offset, bytes, length);
  if (!alive) return end(work, STATUS_BAD_REMOTE_QP);
  if ((work->moved += length) < remote.length) return;

  struct completion arrival = {
      .id = consumes ? buffer->id : 0,
      .operation = sends ? OP_RECEIVED : OP_LANDED,
      .status = status,
      .length = remote.length,
      .immediate = request->immediate,
      .from = from,
      .from_qpn = qp->number,
      .from_ah = from_ah,
      .has_immediate = request->has_immediate,
      .unsolicited = !consumes,
  };
  receives->head += consumes;
  if (sends || request->has_immediate) complete(to, to->receive_cq, arrival);
  end(work, as_sender_sees(status));
}

static enum status check_locally(const struct qp *qp, const struct request *request) {
  if (!qp->owner->ahs[request->ah].references) return STATUS_BAD_AH;
  if (!allows(qp, request->spans, request->span_count, request->operation == OP_READ ? IBV_ACCESS_LOCAL_WRITE : 0))
    return STATUS_BAD_LOCAL_KEY;
  return request->operation == OP_SEND && length_of(request) > MTU ? STATUS_BAD_LENGTH : STATUS_OK;
}

// wait_for_link returns true once the NIC has given up.
static bool wait_for_link(struct work *work) {
  if (!work->blocked_since) work->blocked_since = now;
  work->due = now + CUT_RETRY;
  if (now - work->blocked_since < conduct.give_up_after) return false;
  end(work, STATUS_UNRESPONSIVE);
  return true;
}

// step advances a request, and returns true once its sender may be told how it ended. Where only
// the way back is cut, a send or a write takes effect and its sender does not hear so.
static bool step(const struct qp *qp, struct work *work) {
  const struct request *request = &work->request;
  // The NIC cannot tell a request that was lost from one whose answer was, so it checks both before it tries again.
  enum status status = check_locally(qp, request);
  if (status) {
    end(work, status);
    return true;
  }
  struct gid gid = qp->owner->ahs[request->ah].gid;
  const struct client *peer = client_of(gid.process);
  const struct link *near = link_of(qp), *far = &registers->links[gid.host][gid.nic];
  bool reaches = !near->mute && !far->deaf, returns = !far->mute && !near->deaf;

  if (!work->ended) {
    if (!reaches || (request->operation == OP_READ && !returns)) return wait_for_link(work);
    work->blocked_since = 0;
    const struct qp *to = peer && request->qpn < QPS_MAX ? peer->qps[gid.nic][request->qpn] : NULL;
    if (to && to->started && to->qkey == request->qkey) deliver(qp, to, work);
    else end(work, STATUS_BAD_REMOTE_QP);
  }
  return work->ended && (returns || wait_for_link(work));
}

static void report(const struct qp *qp, const struct work *work) {
  const struct request *request = &work->request;
  registers->counts.operations[request->operation]++;
  registers->counts.statuses[work->status]++;
  if (work->status && conduct.verbose)
    fprintf(stderr, "EFA stand-in: %.3f process %d, NIC %u, QP %u: operation %d of %u bytes to QP %u ended with status %d\n",
            now, qp->owner->process, qp->nic, qp->number, request->operation, length_of(request), request->qpn, work->status);
  complete(qp, qp->send_cq, (struct completion){.id = request->id, .operation = request->operation, .status = work->status});
}

// advance returns when the queue pair next has something to do.
static double advance(struct qp *qp) {
  struct ring *sends = &qp->sends->ring;
  for (; sends->head != sends->tail; sends->head++)
    qp->works[qp->work_count++] = (struct work){.request = *ENTRY(qp->sends, sends->head)};

  double due = INFINITY;
  uint32_t kept = 0, next = 0;
  for (int steps = 0; next < qp->work_count && steps < STEPS_EACH_TURN; next++) {
    struct work *picked = &qp->works[next + rand() % smaller(qp->work_count - next, OVERTAKING)], work = *picked;
    *picked = qp->works[next];
    if (work.due <= now && step(qp, &work)) {
      report(qp, &work);
      due = now;
    } else {
      qp->works[kept++] = work;
      if (work.due < due) due = work.due;
    }
    steps += work.due <= now;
  }
  memmove(&qp->works[kept], &qp->works[next], (qp->work_count - next) * sizeof *qp->works);
  qp->work_count -= next - kept;
  return due;
}

double turn(void) {
  struct timespec clock;
  clock_gettime(CLOCK_MONOTONIC, &clock);
  now = clock.tv_sec + clock.tv_nsec * 1e-9;
  double due = INFINITY;
  for (int i = 0; i < qp_count; i++) {
    // The order changes with each turn, so that all get their share of a throttled link.
    struct qp **picked = &qps[i + rand() % (qp_count - i)], *qp = *picked;
    *picked = qps[i];
    qps[i] = qp;
    double next = advance(qp);
    if (next < due) due = next;
  }
  return due > now ? due - now : 0;
}
