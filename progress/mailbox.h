// The data path's half in C: post a request to a domain, and read its state.
// Everything else happens in Go, in whichever thread holds the domain's turn.
#pragma once
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

enum { WEFT_GROUP_MAX = 8, WEFT_CACHE_LINE = 64 };

enum { WEFT_SEND, WEFT_RECV, WEFT_FLUSH, WEFT_PEEK, WEFT_PEEK_ANY };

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

// Each group of fields has a cache line of its own, as each has other writers.
typedef struct {
  uintptr_t head;  // posted requests, newest first
  char after_head[WEFT_CACHE_LINE - 8];
  uint32_t turns;
  char after_turns[WEFT_CACHE_LINE - 4];
  uint32_t sleep, wakers, crowded, borrow;
  int wake_fd;
} weft_mailbox;

// The caller owns a request except from weft_post until its state is no
// longer WEFT_PENDING. It fills connection, op, count and buffers.
typedef struct weft_request {
  struct weft_request *next;
  void *owner;  // the caller's, always
  uint32_t state;
  uint32_t seen;    // the turn in which the caller last looked
  uint32_t connection;
  uint16_t op, count;
  uint32_t looks;
  weft_buffer buffers[WEFT_GROUP_MAX];
} weft_request;

// wakers keeps the descriptor open while the domain stops.
static inline void weft_wake(weft_mailbox *mailbox) {
  __atomic_add_fetch(&mailbox->wakers, 1, __ATOMIC_SEQ_CST);
  if (__atomic_exchange_n(&mailbox->sleep, WEFT_AWAKE, __ATOMIC_SEQ_CST) != WEFT_AWAKE) {
    uint64_t one = 1;
    ssize_t written = write(mailbox->wake_fd, &one, sizeof one);
    (void)written;  // an eventfd refuses only when it is already readable
  }
  __atomic_sub_fetch(&mailbox->wakers, 1, __ATOMIC_SEQ_CST);
}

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

// Notes that the caller has looked at a request since the latest turn, and
// tells whether it had already. Call it again after borrowing a turn.
static inline bool weft_look(weft_mailbox *mailbox, weft_request *request) {
  uint32_t turns = __atomic_load_n(&mailbox->turns, __ATOMIC_RELAXED), seen = request->seen;
  request->seen = turns;
  return seen == turns;
}

// Tells whether the caller of a pending request should borrow a turn, through
// Engine.Poll. Meeting a request twice in one turn means a sweep has ended.
static inline bool weft_should_turn(weft_mailbox *mailbox, weft_request *request) {
  if (mailbox->borrow == WEFT_BORROW_EACH_SWEEP) return weft_look(mailbox, request);
  if (mailbox->borrow == WEFT_BORROW_ALWAYS) return true;
  // The domain's thread does the work, and may need this very core for it.
  bool crowded = __atomic_load_n(&mailbox->crowded, __ATOMIC_RELAXED);
  if (crowded ? weft_look(mailbox, request) : ++request->looks % 1024 == 0) sched_yield();
  return false;
}
