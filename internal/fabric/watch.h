// Looking for work in a domain's completion queues, without entering Go.
#ifndef WEFT_FABRIC_WATCH_H
#define WEFT_FABRIC_WATCH_H

#include "calls.h"

// Queues that nothing is expected of take turns: one of them is read in every so many looks.
enum { WEFT_WATCH_MAX = 32, WEFT_WATCH_OTHERS_EVERY = 16 };

// Each of the sets has a bit for each queue.
struct weft_watch {
	uint32_t watched, expected;
	uint32_t for_sends;  // queues that are expected too while a send waits in the mailbox
	uint32_t found;      // queues that have given something which Go has yet to take
	uint32_t looks, last_other;
	uintptr_t queues[WEFT_WATCH_MAX];
	ssize_t counts[WEFT_WATCH_MAX];
	struct weft_cq_batch batches[WEFT_WATCH_MAX];
};

static inline bool weft_watch_look(void *opaque, bool send_waits) {
	struct weft_watch *watch = opaque;
	uint32_t due = watch->expected | (send_waits ? watch->for_sends : 0), others;
	if (++watch->looks % WEFT_WATCH_OTHERS_EVERY == 0 && (others = watch->watched & ~due)) {
		uint32_t later = others & ~(2 * watch->last_other - 1), choice = later ? later : others;
		due |= watch->last_other = choice & -choice;
	}
	for (; due; due &= due - 1) {
		int i = __builtin_ctz(due);
		ssize_t count = weft_cq_read(watch->queues[i], &watch->batches[i]);
		if (count != -FI_EAGAIN) {
			watch->counts[i] = count;
			watch->found |= 1u << i;
		}
	}
	return watch->found;
}

static inline void weft_watch_look_from_go(uintptr_t watch) { weft_watch_look((void *)watch, false); }

static inline void *weft_watch_looker(void) { return (void *)weft_watch_look; }

#endif
