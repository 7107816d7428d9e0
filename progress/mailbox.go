package progress

// #include "mailbox.h"
// #cgo noescape weft_wake
// #cgo nocallback weft_wake
import "C"

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/config"
)

// The values of mailbox.sleep.
const (
	awake   = C.WEFT_AWAKE
	napping = C.WEFT_NAPPING
	parked  = C.WEFT_PARKED
)

const (
	statePending = C.WEFT_PENDING
	stateDone    = C.WEFT_DONE
	stateStopped = C.WEFT_STOPPED
	closedHead   = C.WEFT_CLOSED
)

// mailbox is a weft_mailbox: a lock-free stack that any thread pushes to and
// the holder of the turn empties. It is Go's memory, as callers keep it past the
// end of its domain. Its size is whole cache lines, so Go aligns it to one.
type mailbox struct {
	head    atomic.Uintptr
	_       [C.WEFT_CACHE_LINE - 8]byte
	turns   uint32 // a hint to callers, which only the turn's holder writes
	_       [C.WEFT_CACHE_LINE - 4]byte
	sleep   atomic.Uint32
	wakers  atomic.Uint32
	crowded atomic.Uint32
	borrow  uint32
	wakeFD  int32
	_       [C.WEFT_CACHE_LINE - 20]byte
}

var _ [unsafe.Offsetof(mailbox{}.wakeFD)]byte = [unsafe.Offsetof(C.weft_mailbox{}.wake_fd)]byte{}

func newMailbox(mode config.Progress) (*mailbox, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make the domain's wake-up descriptor: %w", err)
	}
	m := &mailbox{wakeFD: int32(fd), borrow: C.WEFT_BORROW_EACH_SWEEP}
	switch mode {
	case config.ProgressThread:
		m.borrow = C.WEFT_BORROW_NEVER
	case config.ProgressCaller:
		m.borrow = C.WEFT_BORROW_ALWAYS
	}
	return m, nil
}

// countTurn is a plain store, as an atomic one would cost every turn a fence.
//
//go:norace
func (m *mailbox) countTurn() { m.turns++ }

// post is weft_post without the cost of a call into C.
func (m *mailbox) post(r *Request) {
	r.state.Store(statePending)
	for {
		head := m.head.Load()
		if head == closedHead {
			r.state.Store(stateStopped)
			return
		}
		*(*uintptr)(unsafe.Pointer(&r.next)) = head
		if m.head.CompareAndSwap(head, uintptr(unsafe.Pointer(r))) {
			break
		}
	}
	if m.sleep.Load() == parked {
		m.wake()
	}
}

func (m *mailbox) empty() bool { return m.head.Load() <= closedHead }

// take empties the mailbox, leaves head in it and returns the oldest request.
func (m *mailbox) take(head uintptr) (oldest *Request) {
	head = m.head.Swap(head)
	for r := *(**Request)(unsafe.Pointer(&head)); r != nil; {
		r.next, oldest, r = oldest, r, r.next
	}
	return oldest
}

func (m *mailbox) wake() {
	if m.sleep.Load() != awake {
		C.weft_wake((*C.weft_mailbox)(unsafe.Pointer(m)))
	}
}

// close refuses further requests and returns those that were never taken.
// The thread must be awake for good.
func (m *mailbox) close() (oldest *Request, err error) {
	oldest = m.take(closedHead)
	for m.wakers.Load() != 0 {
		runtime.Gosched()
	}
	return oldest, unix.Close(int(m.wakeFD))
}
