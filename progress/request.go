package progress

// #include <stdlib.h>
// #include "mailbox.h"
import "C"

import (
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/wire"
)

// GroupMax is the most buffers that one receive covers.
const GroupMax = C.WEFT_GROUP_MAX

// Op says what a request asks for.
type Op uint16

const (
	// Send sends its one buffer.
	Send Op = C.WEFT_SEND
	// Recv fills each of its buffers with the next message of that buffer's tag.
	Recv Op = C.WEFT_RECV
	// Flush makes received data visible to the GPU that holds its buffers.
	Flush Op = C.WEFT_FLUSH
	// Peek waits for a message of its buffer's tag and receives it if it fits.
	// If not, the message stays queued and the size reported exceeds the buffer.
	Peek Op = C.WEFT_PEEK
	// PeekAny is Peek for the oldest message of any tag.
	PeekAny Op = C.WEFT_PEEK_ANY
)

// Buffer is a weft_buffer. Go memory must stay pinned until its request is done.
type Buffer struct {
	Data   unsafe.Pointer
	Size   uint64 // becomes the message's true size
	Tag    uint64 // becomes the message's tag
	Region uint32 // 0: none
}

// Request is a weft_request. It lives in C memory.
type Request struct {
	next  *Request
	_     uintptr       // owner
	state atomic.Uint32 // may hold a waiter while it is pending
	_     uint32        // seen

	Connection uint32
	Op         Op
	Count      uint16
	_          uint32 // looks
	Buffers    [GroupMax]Buffer
}

// These stop compiling when Go and C disagree on a layout or a constant.
var (
	_ [unsafe.Sizeof(Request{})]byte           = [C.sizeof_weft_request]byte{}
	_ [unsafe.Offsetof(Request{}.Buffers)]byte = [unsafe.Offsetof(C.weft_request{}.buffers)]byte{}
	_ [unsafe.Offsetof(Request{}.Op)]byte      = [unsafe.Offsetof(C.weft_request{}.op)]byte{}
	_ [C.WEFT_DONE + int(wire.Stopped)]byte    = [C.WEFT_STOPPED]byte{}
	_ [wire.GroupMax]byte                      = [GroupMax]byte{}
)

// NewRequest allocates a request, which may be posted again once it is done.
func NewRequest() *Request {
	r := (*Request)(C.malloc(C.sizeof_weft_request))
	*(*[C.sizeof_weft_request]byte)(unsafe.Pointer(r)) = [C.sizeof_weft_request]byte{}
	return r
}

// Free releases a request that is not pending.
func (r *Request) Free() { C.free(unsafe.Pointer(r)) }
