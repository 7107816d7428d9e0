package fabric

// #include "calls.h"
// #cgo noescape weft_inject
// #cgo nocallback weft_inject
// #cgo noescape weft_recv_each
// #cgo nocallback weft_recv_each
import "C"

import "unsafe"

// Each call in this file crosses into C once, allocates nothing, and returns
// nil, ErrAgain or another Errno; only a Send that needs a detour does more.
// op is an index below EndpointOptions.Ops,
// which stays in use until a Completion brings it back.

// Buffer is memory that is lent to the provider until its operation completes.
// It must be outside Go's heap, or pinned.
type Buffer struct {
	Addr unsafe.Pointer
	Len  int
	Desc Desc // needed under Traits.LocalMR, and for device memory
}

const (
	errClosed Errno = C.FI_EBADF
	errNoOp   Errno = C.FI_EINVAL
)

// Inject sends up to Traits.InjectSize bytes of any host memory, which is free
// again at once. It has no completion.
func (e *Endpoint) Inject(packet []byte, to Addr) error {
	if e.fid == nil {
		return errClosed
	}
	if to == nobody {
		return ErrAgain
	}
	data := (*C.char)(unsafe.Pointer(unsafe.SliceData(packet)))
	return e.sent(to, C.weft_inject(e.handle(), data, C.size_t(len(packet)), C.fi_addr_t(to)))
}

// Send sends a message.
func (e *Endpoint) Send(op int, buf Buffer, to Addr) error {
	if uint(op) >= e.ops || to == nobody {
		return e.refusal(op)
	}
	if e.detour != nil {
		return e.detour.send(e, op, buf, to)
	}
	return e.send(op, buf, to)
}

func (e *Endpoint) send(op int, buf Buffer, to Addr) error {
	return e.sent(to, C.weft_send(e.handle(), e.context(op), buf.start(), buf.size(), buf.desc(), C.fi_addr_t(to)))
}

// Recv posts a buffer for a message from any peer.
func (e *Endpoint) Recv(op int, buf Buffer) error {
	if uint(op) >= e.ops {
		return e.refusal(op)
	}
	return posted(C.weft_recv(e.handle(), e.context(op), buf.start(), buf.size(), buf.desc()))
}

// RecvEach is Recv for several operations, and returns how many it posted. Their buffers lie end to
// end, and buf is that of the operation numbered first.
func (e *Endpoint) RecvEach(ops []int32, first int, buf Buffer) (int, error) {
	for _, op := range ops {
		if uint(op) >= e.ops {
			return 0, e.refusal(int(op))
		}
	}
	done := C.weft_recv_each(e.handle(), e.context(0), (*C.int32_t)(unsafe.SliceData(ops)), C.size_t(len(ops)), C.int32_t(first),
		buf.start(), buf.size(), buf.desc())
	return int(done.count), posted(done.status)
}

// SendTagged sends a message to the receive with the same tag.
func (e *Endpoint) SendTagged(op int, buf Buffer, to Addr, tag uint64) error {
	if uint(op) >= e.ops || to == nobody {
		return e.refusal(op)
	}
	return e.sent(to, C.weft_tsend(e.handle(), e.context(op), buf.start(), buf.size(), buf.desc(), C.fi_addr_t(to), C.uint64_t(tag)))
}

// RecvTagged posts a buffer for the message with exactly this tag, from any peer.
func (e *Endpoint) RecvTagged(op int, buf Buffer, tag uint64) error {
	if uint(op) >= e.ops {
		return e.refusal(op)
	}
	return e.fetching(op, posted(C.weft_trecv(e.handle(), e.context(op), buf.start(), buf.size(), buf.desc(), C.uint64_t(tag))))
}

// Write puts buf into a peer's region, and then data into the peer's CQ.
// remote and key are what the peer's MR.Remote and MR.Key returned.
func (e *Endpoint) Write(op int, buf Buffer, to Addr, remote, key, data uint64) error {
	if uint(op) >= e.ops || to == nobody {
		return e.refusal(op)
	}
	return e.sent(to, C.weft_write(e.handle(), e.context(op), buf.start(), buf.size(), buf.desc(),
		C.fi_addr_t(to), C.uint64_t(remote), C.uint64_t(key), C.uint64_t(data)))
}

// Read fills buf from a peer's region.
func (e *Endpoint) Read(op int, buf Buffer, from Addr, remote, key uint64) error {
	if uint(op) >= e.ops || from == nobody {
		return e.refusal(op)
	}
	return e.fetching(op, e.sent(from, C.weft_read(e.handle(), e.context(op), buf.start(), buf.size(), buf.desc(),
		C.fi_addr_t(from), C.uint64_t(remote), C.uint64_t(key))))
}

// fetching notes the outcome of posting an operation that the NIC may serve by a read.
func (e *Endpoint) fetching(op int, err error) error {
	if e.closing != nil && err == nil {
		e.closing.pending[op] = true
	}
	return err
}

func posted(status C.ssize_t) error {
	if status == 0 {
		return nil
	}
	return Errno(-status) // Go boxes numbers below 256 without allocating
}

func (e *Endpoint) sent(to Addr, status C.ssize_t) error {
	if e.shm != nil {
		e.shm.notePost(to, status != 0)
	}
	return posted(status)
}

// refusal says why a call never reached libfabric.
func (e *Endpoint) refusal(op int) error {
	switch {
	case e.fid == nil:
		return errClosed
	case uint(op) >= e.ops:
		return errNoOp
	default:
		return ErrAgain
	}
}

func (e *Endpoint) handle() C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(e.fid))) }

func (e *Endpoint) context(op int) C.uintptr_t {
	return C.uintptr_t(uintptr(e.contexts) + uintptr(op)*C.sizeof_struct_fi_context2)
}

// opOf is the inverse of context. It returns -1 for any other address.
func (e *Endpoint) opOf(context C.uintptr_t) int32 {
	if op := (uintptr(context) - uintptr(e.contexts)) / C.sizeof_struct_fi_context2; op < uintptr(e.ops) {
		return int32(op)
	}
	return -1
}

func (b Buffer) start() C.uintptr_t { return C.uintptr_t(uintptr(b.Addr)) }
func (b Buffer) size() C.size_t     { return C.size_t(b.Len) }
func (b Buffer) desc() C.uintptr_t  { return C.uintptr_t(b.Desc) }
