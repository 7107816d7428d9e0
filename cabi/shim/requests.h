// What the two data paths share: keeping requests, and lending the caller's thread to their domain.
#pragma once

#include <stdlib.h>

#include "shim.h"

// An owner has as many slots as it ever had requests pending at once.
__attribute__((cold)) static inline weft_slot *make_slot(weft_slots *slots, uint32_t limit, void *owner) {
  weft_slot *slot = slots->count < limit ? calloc(1, sizeof *slot) : NULL;
  if (!slot) return NULL;
  slot->request.owner = owner;
  slot->next_made = slots->made;
  slots->made = slot;
  slots->count++;
  return slot;
}

// Returns NULL at the limit, or without memory.
static inline weft_slot *take_slot(weft_slots *slots, uint32_t limit, void *owner) {
  weft_slot *slot = slots->spare;
  if (!slot) return make_slot(slots, limit, owner);
  slots->spare = slot->next_spare;
  return slot;
}

static inline void recycle(weft_slots *slots, weft_request *request) {
  weft_slot *slot = (weft_slot *)request;
  slot->next_spare = slots->spare;
  slots->spare = slot;
}

// Returns a request's state. While that is pending, it first borrows a turn if it should and can.
// core->turn is weftTurn in exports.go, which calls Engine.Borrowed in progress/engine.go.
static inline uint32_t look_at(weft_request *request, weft_mailbox *mailbox, void *engine) {
  uint32_t state = weft_state(request);
  if (state != WEFT_PENDING || !weft_borrow(mailbox, request)) return state;
  if (weft_find_work(mailbox)) core->turn(engine);
  weft_meet(mailbox, request);
  return weft_state(request);
}
