// The data path's half in C: post a request to a domain, read its state, and look
// for work. Everything else happens in Go, in whichever thread holds the domain's turn.
#pragma once
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

enum { WEFT_GROUP_MAX = 8, WEFT_CACHE_LINE = 64 };

enum { WEFT_SEND, WEFT_RECV, WEFT_FLUSH, WEFT_PEEK, WEFT_ATTACH, WEFT_PUT, WEFT_GET };

// A state above WEFT_DONE is a failure: WEFT_DONE plus a wire.Kind.
enum { WEFT_PENDING, WEFT_DONE, WEFT_STOPPED };

enum { WEFT_BORROW_EACH_SWEEP, WEFT_BORROW_NEVER, WEFT_BORROW_ALWAYS };

// A napping thread looks at the mailbox within a nap; a parked one must be woken.
enum { WEFT_AWAKE, WEFT_NAPPING, WEFT_PARKED };

// The value of a mailbox's head once its domain has stopped.
#define WEFT_CLOSED ((uintptr_t)1)

typedef struct {
  void *data;
  uint64_t size;  // becomes the message's true size
  uint64_t tag;   // becomes the message's tag
  uint32_t region;
} weft_buffer;

typedef struct {
  uint64_t local, remote, length;
} weft_span;

// The rest of an attach, a put or a get; see flow.Transfer.
typedef struct {
  uint64_t window;
  weft_span span;  // unless span_count is set
  const weft_span *spans;
  uint32_t span_count;
  bool confirm;
  uint64_t signal_window, signal_offset, signal_value;
} weft_transfer;

// Each group of fields has a cache line of its own, as each has other writers.
typedef struct {
  uintptr_t head;  // posted requests, newest first
  char after_head[WEFT_CACHE_LINE - 8];

  uint32_t turn;    // 1 while somebody holds the turn; only the holder writes this group, apart from called
  uint32_t turns;   // counts the turns, so that a caller can tell whether one has passed
  uint32_t called;  // a caller has tried to borrow the turn since the domain's thread last looked
  int32_t patience;  // how many more empty looks a caller takes before it enters Go regardless
  bool due;          // Go has work that no look would find
  bool sends_wait;   // a new send could only wait for its offer, so it can stay in the mailbox
  bool (*look)(void *watch, bool send_waits);  // reads the completion queues; true if Go has work
  void *watch;
  char after_turn[WEFT_CACHE_LINE - 40];

  uint32_t sleep, wakers, crowded, borrow;  // see the enums above, weft_wake and pace.go
  uint32_t wanted;  // threads that wait for the turn; borrowers give way
  int wake_fd;
} weft_mailbox;

// The caller owns a request except from weft_post until its state is no
// longer WEFT_PENDING. It fills connection, op, count, buffers and, for a window, transfer.
typedef struct weft_request {
  struct weft_request *next;
  void *owner;  // the caller's, always
  uint32_t state;
  uint32_t seen;    // the turn in which the caller last looked
  uint32_t connection;
  uint16_t op, count;
  uint32_t looks;
  uint8_t engine[2];
  weft_buffer buffers[WEFT_GROUP_MAX];
  weft_transfer transfer;
} weft_request;

// Wakes the domain's thread. A domain that stops waits for wakers to be 0 before it closes
// wake_fd.
static inline void weft_wake(weft_mailbox *mailbox) {
  __atomic_add_fetch(&mailbox->wakers, 1, __ATOMIC_SEQ_CST);
  if (__atomic_exchange_n(&mailbox->sleep, WEFT_AWAKE, __ATOMIC_SEQ_CST) != WEFT_AWAKE) {
    uint64_t one = 1;
    ssize_t written = write(mailbox->wake_fd, &one, sizeof one);
    (void)written;  // an eventfd refuses only when it is already readable
  }
  __atomic_sub_fetch(&mailbox->wakers, 1, __ATOMIC_SEQ_CST);
}

// Hands a request to the domain. The next turn passes it to Hub.Submit, in
// internal/flow/submit.go.
static inline void weft_post(weft_mailbox *mailbox, weft_request *request) {
  request->state = WEFT_PENDING;
  request->seen = __atomic_load_n(&mailbox->turns, __ATOMIC_RELAXED) - 1;
  uintptr_t head = __atomic_load_n(&mailbox->head, __ATOMIC_RELAXED);
  do {
    if (head == WEFT_CLOSED) {
      request->state = WEFT_STOPPED;
      return;
    }
    request->next = (weft_request *)head;
  } while (!__atomic_compare_exchange_n(&mailbox->head, &head, (uintptr_t)request, true, __ATOMIC_SEQ_CST,
                                        __ATOMIC_RELAXED));
  if (__atomic_load_n(&mailbox->sleep, __ATOMIC_SEQ_CST) == WEFT_PARKED) weft_wake(mailbox);
}

static inline uint32_t weft_state(const weft_request *request) {
  return __atomic_load_n(&request->state, __ATOMIC_ACQUIRE);
}

// Notes that the caller has tested a request since the latest turn, and tells whether it had
// done so already. If it had, it has been through all its pending requests once, which is a
// sweep.
static inline bool weft_meet(weft_mailbox *mailbox, weft_request *request) {
  uint32_t turns = __atomic_load_n(&mailbox->turns, __ATOMIC_RELAXED), seen = request->seen;
  request->seen = turns;
  return seen == turns;
}

// Takes the turn for the caller of a pending request, if it should and can.
static inline bool weft_borrow(weft_mailbox *mailbox, weft_request *request) {
  uint32_t borrow = __atomic_load_n(&mailbox->borrow, __ATOMIC_RELAXED);
  if (borrow == WEFT_BORROW_EACH_SWEEP && !weft_meet(mailbox, request)) return false;
  if (borrow != WEFT_BORROW_NEVER) {
    __atomic_store_n(&mailbox->called, 1, __ATOMIC_RELAXED);
    if (!__atomic_load_n(&mailbox->wanted, __ATOMIC_RELAXED) && !__atomic_exchange_n(&mailbox->turn, 1, __ATOMIC_ACQUIRE))
      return true;
  }
  // Another thread does the work, and may need this very core for it.
  bool crowded = __atomic_load_n(&mailbox->crowded, __ATOMIC_RELAXED);
  if (crowded ? weft_meet(mailbox, request) : ++request->looks % 256 == 0) sched_yield();
  return false;
}

// Tells whether a borrowed turn has work for Go, which then gives the turn back.
// Otherwise the turn has been given back here.
static inline bool weft_find_work(weft_mailbox *mailbox) {
  if (mailbox->due) return true;
  const weft_request *posted = (weft_request *)__atomic_load_n(&mailbox->head, __ATOMIC_ACQUIRE);
  if (posted && !(mailbox->sends_wait && posted->op == WEFT_SEND && !posted->next)) return true;
  if (mailbox->look(mailbox->watch, posted) || --mailbox->patience <= 0) return true;
  // This turn may have changed what a parked thread should wait on. The thread parks only while
  // it holds the turn, so it cannot be about to park now.
  bool parked = __atomic_load_n(&mailbox->sleep, __ATOMIC_RELAXED) == WEFT_PARKED;
  __atomic_store_n(&mailbox->turns, mailbox->turns + 1, __ATOMIC_RELAXED);
  __atomic_store_n(&mailbox->turn, 0, __ATOMIC_RELEASE);
  if (parked) weft_wake(mailbox);
  return false;
}
