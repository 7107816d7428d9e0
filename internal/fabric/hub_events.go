package fabric

// #include "hub.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"
)

// EventKind says what has happened at a hub.
type EventKind uint8

// The kinds of event.
const (
	Dialled   EventKind = iota // Request must be accepted or rejected before the next event is read
	Connected                  // Conn is ready for posts
	Broken                     // Conn could not be made, or has ended, and awaits its Close
	Trouble                    // Err concerns no connection that is known
)

// Event is news of a hub's connections.
type Event struct {
	Kind    EventKind
	Conn    *Conn
	Request *Request
	Err     error
}

var (
	// ErrNobodyListens means that the far kernel has refused a dial, having no listener at that address.
	ErrNobodyListens = errors.New("a dial was turned away")
	// ErrRejected means that a listener has called [Request.Reject].
	ErrRejected = errors.New("the peer rejected the connection")
	errHungUp   = errors.New("the connection has ended")
)

// noSuchService is the reason that InfiniBand's connection manager gives for a port without a listener.
const noSuchService = 8

type eventQueue struct {
	entry  entry
	fabric *Fabric
	fid    *C.struct_fid_eq
	wait   *C.struct_fid_wait // only where fi_trywait does not work; see CQ.open
	fd     int
	latest *C.struct_weft_event // allocated separately, or cgo would check this struct's pointers at each call
}

func (q *eventQueue) open(f *Fabric) error {
	q.fabric, q.latest = f, new(C.struct_weft_event)
	attr := C.struct_fi_eq_attr{wait_obj: C.FI_WAIT_FD}
	if f.nic.Provider == "net" {
		var wait *C.struct_fid_wait
		waitAttr := C.struct_fi_wait_attr{wait_obj: C.FI_WAIT_FD}
		if err := check("fi_wait_open", C.fi_wait_open(f.fid, &waitAttr, &wait)); err != nil {
			return err
		}
		q.wait, attr.wait_obj, attr.wait_set = wait, C.FI_WAIT_SET, wait
	}
	var fid *C.struct_fid_eq
	if err := check("fi_eq_open", C.fi_eq_open(f.fid, &attr, &fid, nil)); err != nil {
		return errors.Join(err, q.closeWait())
	}
	q.fid = fid
	q.entry.enter(KindEQ, f.nic.Name, &f.entry)
	var fd C.int
	status := C.fi_control(&fid.fid, C.FI_GETWAIT, unsafe.Pointer(&fd))
	q.fd = int(fd)
	return check("get the event queue's descriptor", status)
}

func (q *eventQueue) close() error {
	return q.entry.leave(func() error {
		if err := closeFID(&q.fid.fid); err != nil {
			return err
		}
		return q.closeWait()
	})
}

func (q *eventQueue) closeWait() error {
	if q.wait == nil {
		return nil
	}
	return closeFID(&q.wait.fid)
}

// EventFD returns a descriptor that becomes readable when NextEvent may have work to do.
func (h *Hub) EventFD() int { return h.events.fd }

// TryWait reports whether it is safe to block on EventFD now. If not, call NextEvent first.
func (h *Hub) TryWait() bool {
	q := &h.events
	if q.wait != nil {
		return C.fi_wait(q.wait, 0) == -C.FI_ETIMEDOUT
	}
	return C.weft_trywait(C.uintptr_t(uintptr(unsafe.Pointer(q.fabric.fid))), C.uintptr_t(uintptr(unsafe.Pointer(q.fid)))) == 0
}

// NextEvent returns an event, if there is one. It costs a system call or two.
// Dials advance only while it is called, and on TCP it also moves data, as CQ.Read does.
func (h *Hub) NextEvent() (Event, bool) {
	e := h.events.latest
	for {
		C.weft_eq_read(h.events.fid, e)
		conn := h.conns[e.fid]
		switch {
		case e.status == -C.FI_EAGAIN:
			return Event{}, false
		case e.status < 0:
			return h.trouble(Errno(-e.status)), true
		case bool(e.failed) && conn == nil:
			return h.trouble(failureErrno(e.err)), true
		case bool(e.failed):
			return Event{Kind: Broken, Conn: conn, Err: conn.explain(e)}, true
		case e.kind == C.FI_CONNREQ:
			data := C.GoBytes(unsafe.Pointer(&e.data), C.int(e.size))
			return Event{Kind: Dialled, Request: &Request{Data: data, hub: h, info: e.info}}, true
		case conn == nil: // it has been closed
		case e.kind == C.FI_CONNECTED:
			conn.joined = true
			return Event{Kind: Connected, Conn: conn}, true
		case e.kind == C.FI_SHUTDOWN:
			return Event{Kind: Broken, Conn: conn, Err: errHungUp}, true
		}
	}
}

func (h *Hub) trouble(cause Errno) Event {
	return Event{Kind: Trouble, Err: h.domain.nic.failed("read connection events", cause)}
}

// explain returns why a connection has failed. It tells the far kernel's refusal from a listener's
// rejection, which have the same error number.
func (c *Conn) explain(e *C.struct_weft_event) error {
	cause, tcp := failureErrno(e.err), c.hub.domain.nic.TCP()
	switch {
	case cause != C.FI_ECONNREFUSED || c.joined:
		return cause
	case tcp && e.size == 0, !tcp && e.prov_errno == -noSuchService:
		return fmt.Errorf("%w (%w)", ErrNobodyListens, cause)
	default:
		return ErrRejected
	}
}
