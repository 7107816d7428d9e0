package flow

import (
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/base/handoff"
	"github.com/weft/weft/internal/wire"
)

const (
	// GroupMax is the most buffers that one receive covers.
	GroupMax = 8
	// MaxMessage is the largest message, in bytes.
	MaxMessage = 1 << 40
	// MaxRequests is the most sends, or receive buffers, pending on one connection.
	MaxRequests = 4096
	// MaxTransfers is the most one-sided requests pending on one connection, beside those.
	MaxTransfers = 1 << 16
	// AnyTag, in a Peek, takes the oldest message whatever its tag.
	AnyTag = ^uint64(0)
)

// Op says what a request asks for.
type Op uint16

const (
	// Send sends the request's one buffer.
	Send Op = iota
	// Recv fills each of its buffers with the next message of that buffer's tag.
	// A message that does not fit fails the connection.
	Recv
	// Flush makes received data visible to the GPU that holds its buffers.
	Flush
	// Peek is a Recv of one buffer, on a connection that announces its messages. A message
	// that does not fit stays queued, and the request reports its length, which exceeds the
	// buffer's.
	Peek
	// Attach asks the peer about the window of its Transfer, which puts and signals
	// may name from then on. Its buffer's size and tag become the window's size and [Rights].
	Attach
	// Put writes spans of its buffer into a peer's window, and may then signal.
	Put
	// Get fills spans of its buffer from a peer's window.
	Get
)

// sends tells whether the request belongs on the end that dialled.
func (op Op) sends() bool { return op == Send || op == Attach || op == Put }

// Buffer is a caller's memory. Go memory must stay pinned until its request is done.
type Buffer struct {
	Data   unsafe.Pointer
	Size   uint64 // becomes the message's true size
	Tag    uint64 // becomes the message's tag
	Region uint32 // 0: none
}

// Request is what a caller posts and then watches. It is laid out as the C
// shim's weft_request, and lives in C memory.
type Request struct {
	Next  *Request // in the mailbox
	_     uintptr  // owner
	state atomic.Uint32
	_     uint32 // seen

	Connection uint32
	Op         Op
	Count      uint16
	_          uint32 // looks

	// These belong to the hub while the request is pending.
	remaining uint8 // how many buffers have yet to be given back
	failure   wire.Kind

	Buffers  [GroupMax]Buffer
	Transfer Transfer
}

// A request's state is pending, or done plus the kind of its failure, or the
// number of a goroutine that is parked on it.
const (
	StatePending = 0
	StateDone    = 1
	// WaiterBit is set in the number of every waiter.
	WaiterBit = 1 << 31
)

// Begin marks a request as pending, just before it is posted.
func (r *Request) Begin() {
	handoff.Give()
	r.state.Store(StatePending)
}

// End gives a request back to its caller, who may reuse it at once. A failure of
// 0 is success. It returns the waiter to wake, or 0.
func (r *Request) End(failure wire.Kind) (waiter uint32) {
	handoff.Give()
	return r.state.Swap(StateDone + uint32(failure))
}

// Result tells whether a request has ended and, if it failed, how.
func (r *Request) Result() (done bool, failure wire.Kind) {
	state := r.state.Load()
	if state == StatePending || state&WaiterBit != 0 {
		return false, 0
	}
	handoff.Take()
	return true, wire.Kind(state - StateDone)
}

// Park names the waiter that End is to return, and tells whether the request is still pending.
func (r *Request) Park(waiter uint32) bool {
	return r.state.CompareAndSwap(StatePending, waiter) || r.state.Load() == waiter
}

// Unpark undoes Park.
func (r *Request) Unpark(waiter uint32) { r.state.CompareAndSwap(waiter, StatePending) }
