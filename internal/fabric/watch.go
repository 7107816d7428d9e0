package fabric

// #include "watch.h"
import "C"

import (
	"math/bits"
	"unsafe"
)

// QueueSet has a bit for each queue of a [Watch].
type QueueSet uint32

// Watch is the completion queues of one domain. The part that reads them, in watch.h, is in C
// memory, so that a C caller enters Go only when a queue has given something.
type Watch struct {
	shared   *C.struct_weft_watch
	queues   [C.WEFT_WATCH_MAX]*CQ
	handlers [C.WEFT_WATCH_MAX]func([]Completion, error)
}

// NewWatch returns a watch of no queues.
func NewWatch() *Watch {
	shared := (*C.struct_weft_watch)(C.malloc(C.sizeof_struct_weft_watch))
	shared.watched, shared.expected, shared.for_sends, shared.found, shared.looks, shared.last_other = 0, 0, 0, 0, 0, 0
	return &Watch{shared: shared}
}

// Free releases the watch, which nobody looks at any more.
func (w *Watch) Free() {
	C.free(unsafe.Pointer(w.shared))
	w.shared = nil
}

// Add watches a queue whose endpoint is open, and returns its bit. Queues are
// handled in the order of their bits, and this is the lowest that is free.
func (w *Watch) Add(cq *CQ, handle func([]Completion, error)) QueueSet {
	i := bits.TrailingZeros32(^uint32(w.shared.watched))
	w.queues[i], w.handlers[i] = cq, handle
	w.shared.queues[i] = C.uintptr_t(uintptr(unsafe.Pointer(cq.fid)))
	w.shared.watched |= 1 << i
	return 1 << i
}

// Remove stops watching a queue, before its endpoint closes, and returns its bit.
func (w *Watch) Remove(cq *CQ) QueueSet {
	for i := range w.queues {
		if w.queues[i] == cq {
			w.queues[i], w.handlers[i] = nil, nil
			for _, set := range [...]*C.uint32_t{&w.shared.watched, &w.shared.expected, &w.shared.for_sends, &w.shared.found} {
				*set &^= 1 << i
			}
			return 1 << i
		}
	}
	return 0
}

// Expect says which queues to read in every look, and which besides while a send waits.
func (w *Watch) Expect(expected, forSends QueueSet) {
	w.shared.expected, w.shared.for_sends = C.uint32_t(expected), C.uint32_t(forSends)
}

// Looker returns the C function that is Look, and its first argument.
func (w *Watch) Looker() (function, argument unsafe.Pointer) {
	return C.weft_watch_looker(), unsafe.Pointer(w.shared)
}

// Look reads the queues that are due, unless a look from C has just found something.
func (w *Watch) Look() {
	if w.shared.found == 0 && w.shared.watched != 0 {
		C.weft_watch_look_from_go(C.uintptr_t(uintptr(unsafe.Pointer(w.shared))))
	}
}

// Handle passes on what the latest look found, and tells whether there was anything.
func (w *Watch) Handle() (busy bool) {
	for s := w.shared; s.found != 0; busy = true {
		i := bits.TrailingZeros32(uint32(s.found))
		s.found &^= 1 << i
		w.handlers[i](w.queues[i].take(s.counts[i], &s.batches[i]))
	}
	return busy
}

// ReadAll reads every queue once, and tells whether any had something.
func (w *Watch) ReadAll() (busy bool) {
	busy = w.Handle()
	for left := w.shared.watched; left != 0; left &= (left - 1) & w.shared.watched {
		i := bits.TrailingZeros32(uint32(left))
		if done, err := w.queues[i].Read(); len(done) > 0 || err != nil {
			w.handlers[i](done, err)
			busy = true
		}
	}
	return busy
}

// Arm prepares to sleep, and appends the descriptors to sleep on. idle says that
// no queue has work already, and signalled that each has a descriptor.
func (w *Watch) Arm(fds []int) (_ []int, idle, signalled bool) {
	idle, signalled = true, true
	for _, cq := range w.queues {
		switch {
		case cq == nil:
		case cq.FD() < 0:
			signalled = false
		case cq.TryWait():
			fds = append(fds, cq.FD())
		default:
			idle = false
		}
	}
	return fds, idle, signalled
}
