package progress

// #include <stdlib.h>
// #include "mailbox.h"
// #cgo noescape weft_wake
// #cgo nocallback weft_wake
import "C"

import (
	"unsafe"

	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/wire"
)

// These stop compiling when Go and C disagree on a layout or a constant.
var (
	_ [unsafe.Sizeof(flow.Request{})]byte            = [C.sizeof_weft_request]byte{}
	_ [unsafe.Offsetof(flow.Request{}.Buffers)]byte  = [unsafe.Offsetof(C.weft_request{}.buffers)]byte{}
	_ [unsafe.Offsetof(flow.Request{}.Op)]byte       = [unsafe.Offsetof(C.weft_request{}.op)]byte{}
	_ [flow.StatePending]byte                        = [C.WEFT_PENDING]byte{}
	_ [flow.StateDone + int(wire.Stopped)]byte       = [C.WEFT_STOPPED]byte{}
	_ [flow.Send]byte                                = [C.WEFT_SEND]byte{}
	_ [flow.Recv]byte                                = [C.WEFT_RECV]byte{}
	_ [flow.Flush]byte                               = [C.WEFT_FLUSH]byte{}
	_ [flow.Attach]byte                              = [C.WEFT_ATTACH]byte{}
	_ [flow.Put]byte                                 = [C.WEFT_PUT]byte{}
	_ [flow.Get]byte                                 = [C.WEFT_GET]byte{}
	_ [unsafe.Offsetof(flow.Transfer{}.Confirm)]byte = [unsafe.Offsetof(C.weft_transfer{}.confirm)]byte{}
)

// So do these, for the mailbox.
var (
	_ [unsafe.Offsetof(mailbox{}.watch)]byte           = [unsafe.Offsetof(C.weft_mailbox{}.watch)]byte{}
	_ [unsafe.Offsetof(mailbox{}.wakeFD)]byte          = [unsafe.Offsetof(C.weft_mailbox{}.wake_fd)]byte{}
	_ [awake][napping][parked]byte                     = [C.WEFT_AWAKE][C.WEFT_NAPPING][C.WEFT_PARKED]byte{}
	_ [borrowEachSweep][borrowNever][borrowAlways]byte = [C.WEFT_BORROW_EACH_SWEEP][C.WEFT_BORROW_NEVER][C.WEFT_BORROW_ALWAYS]byte{}
	_ [closedHead]byte                                 = [C.WEFT_CLOSED]byte{}
)

func wakeThread(m *mailbox) { C.weft_wake((*C.weft_mailbox)(unsafe.Pointer(m))) }

// NewRequest allocates a request in C memory. It may be posted again once it is done.
func NewRequest() *flow.Request {
	r := (*flow.Request)(C.malloc(C.sizeof_weft_request))
	*(*[C.sizeof_weft_request]byte)(unsafe.Pointer(r)) = [C.sizeof_weft_request]byte{}
	return r
}

// FreeRequest releases a request that is not pending.
func FreeRequest(r *flow.Request) { C.free(unsafe.Pointer(r)) }
