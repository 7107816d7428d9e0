package progress

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/wire"
)

// The values of mailbox.sleep. Like the rest of this file's constants and layout,
// they are mailbox.h's, and request.go stops compiling if the two differ.
const (
	awake = iota
	napping
	parked
)

// The values of mailbox.borrow.
const (
	borrowEachSweep = iota
	borrowNever
	borrowAlways
)

const (
	closedHead = 1
	cacheLine  = 64
)

// mailbox is the Go view of mailbox.h's weft_mailbox, which describes its fields. It contains
// the turn, and a lock-free stack of requests that any thread pushes to and the holder of the
// turn empties. It lives in Go's memory because callers keep it past the end of its domain. Its
// size is a multiple of a cache line, so Go aligns it to one.
type mailbox struct {
	head atomic.Uintptr
	_    [cacheLine - 8]byte

	turn           atomic.Uint32
	turns          uint32 // a hint to callers
	called         atomic.Uint32
	patience       int32
	due, sendsWait bool
	look, watch    uintptr
	_              [cacheLine - 40]byte

	sleep, wakers, crowded, borrow atomic.Uint32
	wanted                         atomic.Int32
	wakeFD                         int32
	_                              [cacheLine - 24]byte
}

func newMailbox() (*mailbox, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make the domain's wake-up descriptor: %w", err)
	}
	return &mailbox{wakeFD: int32(fd), due: true}, nil
}

// lend sets when C callers borrow the turn. A sweep is one pass of a caller over all its
// pending requests. Where polling and posting are system calls, a caller borrows only once in
// each sweep, so that one packet carries the frames of all those requests.
func (m *mailbox) lend(mode config.Progress, software bool) {
	switch {
	case mode == config.ProgressThread:
		m.borrow.Store(borrowNever)
	case mode == config.ProgressAuto && software:
		m.borrow.Store(borrowEachSweep)
	default:
		m.borrow.Store(borrowAlways)
	}
}

// countTurn uses a plain store, because an atomic one would cost every turn a memory barrier.
//
//go:norace
func (m *mailbox) countTurn() { m.turns++ }

// post is weft_post without the cost of a call into C.
func (m *mailbox) post(r *flow.Request) {
	r.Begin()
	for {
		head := m.head.Load()
		if head == closedHead {
			r.End(wire.Stopped)
			return
		}
		*(*uintptr)(unsafe.Pointer(&r.Next)) = head
		if m.head.CompareAndSwap(head, uintptr(unsafe.Pointer(r))) {
			break
		}
	}
	if m.sleep.Load() == parked {
		m.wake()
	}
}

func (m *mailbox) empty() bool { return m.head.Load() <= closedHead }

// take empties the mailbox, and returns its requests as a list that starts with the oldest.
// head is the value to leave behind: 0, or closedHead to refuse later requests.
func (m *mailbox) take(head uintptr) (oldest *flow.Request) {
	head = m.head.Swap(head)
	for r := *(**flow.Request)(unsafe.Pointer(&head)); r != nil; {
		r.Next, oldest, r = oldest, r, r.Next
	}
	return oldest
}

func (m *mailbox) wake() {
	if m.sleep.Load() != awake {
		wakeThread(m)
	}
}

// close refuses further requests and returns those that were never taken. The domain's thread
// must not sleep again, since the descriptor that wakes it is closed.
func (m *mailbox) close() (oldest *flow.Request, err error) {
	oldest = m.take(closedHead)
	for m.wakers.Load() != 0 {
		runtime.Gosched()
	}
	return oldest, unix.Close(int(m.wakeFD))
}
