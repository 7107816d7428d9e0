package fabric

// #include "hub.h"
// #cgo noescape weft_inject
// #cgo nocallback weft_inject
import "C"

import (
	"errors"
	"fmt"
	"unsafe"
)

// ConnOptions size a connection. On verbs they decide how much memory its queue pair pins.
type ConnOptions struct {
	Role  Role // Frames, or anything else for pieces
	Depth int  // how many of its own operations can be outstanding
}

// Conn is a connected endpoint. It receives into its hub's buffers, and its
// operations take the hub's numbers and complete on the hub's CQ.
type Conn struct {
	entry  entry
	hub    *Hub
	fid    *C.struct_fid_ep // nil once closed
	role   Role
	peer   []byte // what it dials
	joined bool   // it has been accepted, at either end
}

// Prepare opens a connection to a hub's Name, for Dial. Under Traits.SlowPrepare it can
// wait for seconds, and may be called beside the domain's other calls.
func (h *Hub) Prepare(name []byte, o ConnOptions) (*Conn, error) {
	if err := h.CheckName(name); err != nil {
		return nil, err
	}
	c, attempt := &Conn{hub: h, peer: name}, h.domain.nic.opening()
	info := C.fi_dupinfo(h.domain.nic.info)
	if info == nil {
		return nil, c.failed(attempt, check("fi_dupinfo", -C.FI_ENOMEM))
	}
	defer C.fi_freeinfo(info)
	C.free(info.dest_addr)
	info.dest_addr, info.dest_addrlen = C.CBytes(name), C.size_t(len(name))
	if err := c.create(info, o); err != nil {
		return nil, c.failed(attempt, err)
	}
	return c, nil
}

// Dial sends up to 55 bytes to the peer's hub as a Request. A Connected or a
// Broken event may follow, or nothing. After an error the connection still needs its Close.
func (c *Conn) Dial(data []byte) error {
	attempt := c.hub.domain.nic.opening()
	err := c.enable()
	if err == nil {
		var padded [maxName / 8]uint64 // aligned, and as long as any provider reads
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&padded)), maxName), c.peer)
		status := C.fi_connect(c.fid, unsafe.Pointer(&padded), unsafe.Pointer(unsafe.SliceData(data)), C.size_t(len(data)))
		if err = check("fi_connect", status); status == -C.FI_ECONNREFUSED {
			err = fmt.Errorf("%w (%w)", ErrNobodyListens, err)
		}
	}
	if err != nil {
		return c.failed(attempt, err)
	}
	return nil
}

func (c *Conn) failed(attempt opening, cause error) error {
	nic := c.hub.domain.nic
	return attempt.failed("dial "+nic.FormatAddress(c.peer), nic.explainPinning(cause))
}

func (c *Conn) create(info *C.struct_fi_info, o ConnOptions) error {
	h, tx := c.hub, info.tx_attr
	tx.size, tx.iov_limit, tx.rma_iov_limit = min(tx.size, C.size_t(o.Depth)), 1, 1
	info.rx_attr.iov_limit, info.ep_attr.rx_ctx_cnt = 1, C.FI_SHARED_CONTEXT
	if o.Role != Frames {
		// Room for inline bytes makes each entry of a send queue several times as large.
		tx.inject_size = 0
	}
	var fid *C.struct_fid_ep
	if err := check("fi_endpoint", C.fi_endpoint(h.domain.fid, info, &fid, nil)); err != nil {
		return err
	}
	c.fid, c.role = fid, o.Role
	c.entry.enter(KindEndpoint, h.domain.nic.Name, &h.receives.entry, &h.events.entry)
	return nil
}

func (c *Conn) enable() error {
	h := c.hub
	h.conns[c.handle()] = c
	if err := check("bind the completion queue", C.fi_ep_bind(c.fid, &h.receives.cq.fid.fid, C.FI_TRANSMIT|C.FI_RECV)); err != nil {
		return err
	}
	if err := check("bind the event queue", C.fi_ep_bind(c.fid, &h.events.fid.fid, 0)); err != nil {
		return err
	}
	if err := check("bind the shared receives", C.fi_ep_bind(c.fid, &h.receives.fid.fid, 0)); err != nil {
		return err
	}
	if c.role != Frames {
		options := Endpoint{nic: h.domain.nic, fid: c.fid}
		if err := options.configure(EndpointOptions{Role: c.role, DeviceMemory: h.options.DeviceMemory}); err != nil {
			return err
		}
	}
	return check("fi_enable", C.fi_enable(c.fid))
}

// Request is a peer's dial.
type Request struct {
	Data []byte
	hub  *Hub
	info *C.struct_fi_info
}

// ComesFrom reports whether the dial was made from the IP address of a hub's name.
func (r *Request) ComesFrom(name []byte) bool {
	return r.info.dest_addr != nil && sameHost(name, unsafe.Slice((*byte)(r.info.dest_addr), r.info.dest_addrlen))
}

// Accept answers the request. A Connected or a Broken event may follow, or nothing.
func (r *Request) Accept(o ConnOptions) (*Conn, error) {
	defer C.fi_freeinfo(r.info)
	c, attempt := &Conn{hub: r.hub}, r.hub.domain.nic.opening()
	err := c.create(r.info, o)
	if err == nil {
		err = c.enable()
	}
	if err == nil {
		err = check("fi_accept", C.fi_accept(c.fid, nil, 0))
	}
	if err != nil {
		err = errors.Join(r.hub.domain.nic.explainPinning(err), c.Close())
		r.reject()
		return nil, attempt.failed("accept a connection", err)
	}
	c.joined = true
	return c, nil
}

// Reject turns the request down, which its dialler sees as ErrRejected.
func (r *Request) Reject() {
	defer C.fi_freeinfo(r.info)
	if !r.hub.domain.nic.TCP() {
		// verbs in 1.17 never frees the rdma_cm identifier of a rejected dial. An
		// endpoint takes it over, and closing that rejects the dial as well.
		if c := (&Conn{hub: r.hub}); c.create(r.info, ConnOptions{Depth: 1}) == nil {
			_ = c.Close() // the ledger records a refusal
		}
	}
	r.reject()
}

// reject turns the request down, and frees the provider's record of it. It sends one byte, since on
// TCP only that tells a rejection from the kernel's refusal, which means a death.
func (r *Request) reject() {
	var mark C.char
	C.fi_reject(r.hub.listener.fid, r.info.handle, unsafe.Pointer(&mark), 1) // if this fails, the dialler has gone
}

// The calls that post follow the rules at the head of post.go.

// Inject sends up to Traits.InjectSize bytes, which are free again at once. It has no completion.
func (c *Conn) Inject(packet []byte) error {
	if c.fid == nil {
		return errClosed
	}
	return posted(C.weft_inject(c.handle(), (*C.char)(unsafe.Pointer(unsafe.SliceData(packet))), C.size_t(len(packet)), 0))
}

// Send sends a message to one of the peer's [Hub.Recv].
func (c *Conn) Send(op int, buf Buffer) error {
	if err := c.admit(op); err != nil {
		return err
	}
	return posted(C.weft_send(c.handle(), c.hub.receives.context(op), buf.start(), buf.size(), buf.desc(), 0))
}

// Write is [Endpoint.Write]. With a receipt, which only TCP can do without, it
// completes when the bytes are at the peer. Without, when the kernel has taken them.
func (c *Conn) Write(op int, buf Buffer, remote, key, data uint64, receipt bool) error {
	if err := c.admit(op); err != nil {
		return err
	}
	return posted(C.weft_write_with(c.handle(), c.hub.receives.context(op), buf.start(), buf.size(), buf.desc(),
		C.uint64_t(remote), C.uint64_t(key), C.uint64_t(data), c.completion(receipt)))
}

// SendTagged sends to a [Hub.RecvTagged], and completes as Write does.
func (c *Conn) SendTagged(op int, buf Buffer, tag uint64, receipt bool) error {
	if err := c.admit(op); err != nil {
		return err
	}
	return posted(C.weft_tsend_with(c.handle(), c.hub.receives.context(op), buf.start(), buf.size(), buf.desc(), C.uint64_t(tag), c.completion(receipt)))
}

// AskReceipt sends an empty message to one of the peer's [Hub.Recv]. It completes
// when all that was posted before it is at the peer.
func (c *Conn) AskReceipt(op int) error {
	if err := c.admit(op); err != nil {
		return err
	}
	return posted(C.weft_send_nothing(c.handle(), c.hub.receives.context(op), c.completion(true)))
}

// Read fills buf from the peer's region.
func (c *Conn) Read(op int, buf Buffer, remote, key uint64) error {
	if err := c.admit(op); err != nil {
		return err
	}
	return posted(C.weft_read(c.handle(), c.hub.receives.context(op), buf.start(), buf.size(), buf.desc(), 0, C.uint64_t(remote), C.uint64_t(key)))
}

// completion returns the flags that say when a post completes. A queue pair
// always waits for the far NIC, and does not offer FI_DELIVERY_COMPLETE.
func (c *Conn) completion(receipt bool) C.uint64_t {
	if receipt && c.hub.domain.nic.TCP() {
		return C.FI_COMPLETION | C.FI_DELIVERY_COMPLETE
	}
	return C.FI_COMPLETION
}

func (c *Conn) admit(op int) error {
	switch {
	case c.fid == nil:
		return errClosed
	case uint(op) >= c.hub.receives.ops:
		return errNoOp
	}
	return nil
}

func (c *Conn) handle() C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(c.fid))) }

// Shutdown stops the connection's traffic, and tells the peer. Empty the CQ
// between this and Close: a NIC may drop a closed queue pair's completions,
// and with them the shared receives that they would have given back.
func (c *Conn) Shutdown() {
	if c.fid != nil && c.joined { // verbs would crash on a dial that has no route yet
		C.fi_shutdown(c.fid, 0) // it fails only if the connection has ended already
	}
}

// Close closes the connection. Nothing lands through it afterwards, and each of
// its operations has a completion in the CQ.
func (c *Conn) Close() error {
	if err := c.entry.leave(func() error { return closeFID(&c.fid.fid) }); err != nil {
		return err
	}
	delete(c.hub.conns, c.handle())
	c.fid = nil
	return nil
}
