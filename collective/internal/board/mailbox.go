package board

import (
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Mailbox carries messages from one process to one other, through two slots in
// turn. It has no flow control: the poster must know, from the replies that it
// gets, that the message before the last is no longer being read.
type Mailbox struct {
	memory []byte
	count  uint32 // of the messages that this process has posted, or taken
}

// A slot is a header and then the message, so a short one is a single cache line.
type header struct {
	// state is the number of the slot's latest message, above two bits in which
	// the taker says how it is waiting for the next.
	state  atomic.Uint32
	length uint32
}

const (
	napping  = 1 << iota // in the kernel, on the state word
	parked               // for a signal of the caller's own
	flagBits = iota

	headerSize = int(unsafe.Sizeof(header{}))
	// lineSize is two cache lines, since processors fetch them in pairs.
	lineSize = 128
)

func mailboxSize(messageSize int) int {
	return 2 * ((headerSize + messageSize + lineSize - 1) / lineSize * lineSize)
}

// next returns the next message's slot, and the state that says it is there.
func (m *Mailbox) next() (h *header, body []byte, full uint32) {
	half := len(m.memory) / 2
	slot := m.memory[int(m.count%2)*half:][:half]
	return (*header)(unsafe.Pointer(&slot[0])), slot[headerSize:], (m.count + 1) << flagBits
}

// Post delivers a message, and tells whether the taker has parked and must be woken.
func (m *Mailbox) Post(message []byte) (mustWake bool) {
	h, body, full := m.next()
	m.count++
	// The taker spins on the header's cache line, and takes it away at each read. So that line is
	// written last, all at once.
	head := min(len(message), lineSize-headerSize)
	rest := copy(body[head:], message[head:])
	h.length = uint32(copy(body, message[:head]) + rest)
	was := h.state.Swap(full)
	if was&napping != 0 {
		futex(&h.state, futexWake, 1, nil)
	}
	return was&parked != 0
}

const (
	// loadsPerLook puts the first look at the clock after most messages have come.
	loadsPerLook = 4096
	// spinTime is about what it costs to fall asleep and be woken.
	spinTime = 50 * time.Microsecond
	// napTime covers a few of Go's time slices, which the poster may be waiting out.
	// Were it shorter, two busy processes would each answer after the other had parked.
	napTime = 40 * time.Millisecond
)

// Await waits a short while for the next message. If it returns false the caller
// is parked: the poster will be told so, and must wake it by other means.
//
// A caller that is alone in waiting never yields to Go's scheduler, since among busy goroutines it
// would not run again for 10 ms or more. If this process has other waiters it does yield, as the
// poster may be waiting for one of them.
func (m *Mailbox) Await(alone bool) (arrived bool) {
	h, _, full := m.next()
	var start time.Time
	for {
		for range loadsPerLook {
			if h.state.Load() == full {
				return true
			}
		}
		if start.IsZero() {
			start = time.Now()
		}
		waited := time.Since(start)
		switch {
		case waited < spinTime && alone:
		case waited < spinTime:
			runtime.Gosched()
		case waited < napTime && alone:
			if state, ok := h.say(napping, full); ok {
				timeout := unix.NsecToTimespec(int64(napTime - waited))
				futex(&h.state, futexWait, state, &timeout)
			}
		default:
			_, ok := h.say(parked, full)
			return !ok
		}
	}
}

// say sets how the taker waits, unless the message has come.
func (h *header) say(how, full uint32) (state uint32, ok bool) {
	was := h.state.Load()
	state = was&^napping | how
	return state, was != full && h.state.CompareAndSwap(was, state)
}

// Take returns the message that has arrived, where it lies.
func (m *Mailbox) Take() []byte {
	h, body, full := m.next()
	if m.count++; h.state.Load() != full {
		return nil
	}
	return body[:min(int(h.length), len(body))]
}

const futexWait, futexWake = 0, 1

// futex does not tell Go's scheduler that it may block. Every outcome means "look again".
func futex(word *atomic.Uint32, op uintptr, value uint32, timeout *unix.Timespec) {
	_, _, _ = unix.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), op, uintptr(value), uintptr(unsafe.Pointer(timeout)), 0, 0)
}
