package fabric

// #include "hub.h"
import "C"

import (
	"errors"
	"fmt"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Hub is what the connections of one NIC share, under Traits.Dials: a listener,
// a queue of events, the posted receives, and one set of operation numbers.
type Hub struct {
	domain   *Domain
	receives *Endpoint // the shared receive context, which is the CQ's one endpoint
	events   eventQueue
	listener listener
	conns    map[C.uintptr_t]*Conn // by fid
	options  HubOptions
}

// LeastLockedMemory is enough for the buffers and queues of one hub on verbs, with a few
// connections. Each further connection, and each of the callers' regions, needs more.
const LeastLockedMemory = 16 << 20

// HubOptions configure a hub.
type HubOptions struct {
	Ops          int  // of all its connections together; each is posted with an index below this
	Receives     int  // how many of those can be untagged receives
	DeviceMemory bool // connections for pieces must be able to move GPU memory
}

type listener struct {
	entry entry
	fid   *C.struct_fid_pep
	name  []byte
}

// OpenHub starts to listen. The CQ serves the hub's connections alone.
func (d *Domain) OpenHub(cq *CQ, o HubOptions) (*Hub, error) {
	h := &Hub{domain: d, receives: &Endpoint{nic: d.nic, cq: cq}, conns: make(map[C.uintptr_t]*Conn), options: o}
	attempt := d.nic.opening()
	if err := h.open(cq); err != nil {
		return nil, attempt.failed("listen", errors.Join(d.nic.explainPinning(err), h.Close()))
	}
	return h, nil
}

func (h *Hub) open(cq *CQ) error {
	switch err := cq.entry.usable(); {
	case err != nil:
		return err
	case !h.domain.nic.Traits.Dials:
		return errors.New("the provider has no connections")
	case cq.used:
		return errors.New("the completion queue has served another endpoint")
	}
	if err := h.shareReceives(cq); err != nil {
		return err
	}
	if err := h.events.open(h.domain.fabric); err != nil {
		return err
	}
	return h.listen()
}

func (h *Hub) shareReceives(cq *CQ) error {
	e, nic := h.receives, h.domain.nic
	attr := *nic.info.rx_attr
	attr.size, attr.iov_limit = C.size_t(h.options.Receives), 1
	var fid *C.struct_fid_ep
	if err := check("fi_srx_context", C.fi_srx_context(h.domain.fid, &attr, &fid, nil)); err != nil {
		return err
	}
	e.fid = fid
	e.entry.enter(KindEndpoint, nic.Name, &cq.entry)
	if nic.TCP() { // TCP reports a cancelled receive on the shared context's own queue
		if err := check("bind the completion queue", C.fi_ep_bind(fid, &cq.fid.fid, C.FI_RECV)); err != nil {
			return err
		}
	}
	if e.contexts = C.calloc(C.size_t(h.options.Ops)+1, C.sizeof_struct_fi_context2); e.contexts == nil {
		return fmt.Errorf("allocate %d contexts: %w", h.options.Ops, unix.ENOMEM)
	}
	e.ops = uint(h.options.Ops)
	cq.endpoint, cq.used = e, true
	return nil
}

func (h *Hub) listen() error {
	l, nic := &h.listener, h.domain.nic
	var fid *C.struct_fid_pep
	if err := check("fi_passive_ep", C.fi_passive_ep(h.domain.fabric.fid, nic.info, &fid, nil)); err != nil {
		return err
	}
	l.fid = fid
	l.entry.enter(KindEndpoint, nic.Name, &h.events.entry)
	if err := check("bind the event queue", C.fi_pep_bind(fid, &h.events.fid.fid, 0)); err != nil {
		return err
	}
	if err := check("fi_listen", C.fi_listen(fid)); err != nil {
		return err
	}
	name, size := make([]byte, maxName), C.size_t(maxName)
	if err := check("fi_getname", C.fi_getname(&fid.fid, unsafe.Pointer(&name[0]), &size)); err != nil {
		return err
	}
	l.name = name[:size:size]
	return nil
}

// Name returns the address that peers dial. It must not be changed.
func (h *Hub) Name() []byte { return h.listener.name }

// CheckName says why a peer's name cannot be dialled, if it cannot.
func (h *Hub) CheckName(name []byte) error {
	nic := h.domain.nic
	if err := nic.checkName(name, len(h.Name())); err != nil {
		return nic.failed("dial "+nic.FormatAddress(name), err)
	}
	return nil
}

// TryPieces shows whether a connection for pieces can have the hub's options, without dialling one.
func (h *Hub) TryPieces() error {
	c, err := h.Prepare(h.Name(), ConnOptions{Role: Writes, Depth: 1})
	if err != nil {
		return err
	}
	return errors.Join(c.enable(), c.Close())
}

// Recv posts a buffer for a message on any connection. Under Traits.RxCQData a
// peer's write uses one up too.
func (h *Hub) Recv(op int, buf Buffer) error { return h.receives.Recv(op, buf) }

// RecvTagged posts a buffer for the message with this tag. It must be posted
// before the message is sent: tcp crashes on one that meets no receive.
func (h *Hub) RecvTagged(op int, buf Buffer, tag uint64) error {
	return h.receives.RecvTagged(op, buf, tag)
}

// Cancel ends a tagged receive with ErrCanceled, unless its message has begun to arrive.
func (h *Hub) Cancel(op int) {
	if e := h.receives; uint(op) < e.ops {
		C.weft_cancel(e.handle(), e.context(op))
	}
}

// Close stops listening and takes back every receive, after the connections have closed.
func (h *Hub) Close() error {
	e := h.receives
	if err := e.entry.leave(func() error { return closeFID(&e.fid.fid) }); err != nil {
		return err
	}
	if e.fid != nil {
		C.free(e.contexts)
		e.fid, e.contexts, e.ops, e.cq.endpoint = nil, nil, 0, nil
	}
	return errors.Join(h.listener.entry.leave(h.stopListening), h.events.close())
}

func (h *Hub) stopListening() error {
	// A dial that the provider has heard keeps its memory until it is answered, so the waiting ones
	// are rejected.
	for range maxUnanswered {
		event, ok := h.NextEvent()
		if !ok {
			break
		}
		if event.Kind == Dialled {
			event.Request.Reject()
		}
	}
	if at, ok := socketAddress(h.Name()); ok && h.domain.nic.TCP() {
		closeSilentDiallers(at)
	}
	return closeFID(&h.listener.fid.fid)
}

// maxUnanswered bounds the work of closing a listener that is dialled without pause.
const maxUnanswered = 1 << 14

// sameHost reports whether two names have one IP address.
func sameHost(a, b []byte) bool {
	ip := func(name []byte) netip.Addr {
		at, _ := socketAddress(name)
		return at.Addr()
	}
	return ip(a).IsValid() && ip(a) == ip(b)
}
