package flow

import (
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// One-sided transfers use a pair of connections, one in each direction, and their
// bytes flow as a message's do: from the end that dialled to the end that accepted.
// So they stripe, resume and are fenced by the same code.
//
//   - A window is a region that its owner has opened to one peer (this file).
//   - A put is a send into a window, whose receive record was offered in advance (put.go).
//   - A get is a receive, which the window's owner answers by itself (get.go).
//   - A signal adds to a word in a window, once the puts before it are there (signal.go).
//
// What they have in common on the way is in spans.go, and how one ends early in stop.go.

// WindowOptions say what a peer may do with a window, apart from reading it.
type WindowOptions struct {
	Writable bool
	// Add adds to the 64-bit word at an offset, for a signal. Host memory needs
	// none, and GPU memory takes no signals without it.
	Add func(offset, value uint64)
}

// Window is the owner's end of a window.
type Window struct {
	options WindowOptions
	id      uint64
	in, out *Conn // puts come in on one, and gets are answered on the other
	region  *Region

	attached bool // the peer knows where to write
	replies  int  // to gets, which still read from it

	closing  bool
	closedAt time.Duration
	settling bool // the peer's writes may still land
	closed   chan struct{}
}

// remote is what this end knows of a peer's window.
type remote struct {
	id, size uint64
	rights   Rights
	targets  [transport.MaxRails]transport.Target
}

// Rights are what a window allows. An Attach returns them as its buffer's tag.
type Rights uint8

// Any window that is open can be read.
const (
	MayRead Rights = 1 << iota
	MayWrite
	MaySignal
	mayCopy // the owner's CPU can write it
)

// oneSided is the part of a connection that only windows need.
type oneSided struct {
	// Of the end that dialled.
	remotes  map[uint64]*remote
	writable int  // of those
	queued   list // puts that wait for tickets, or for the stopped ones
	stopped  int  // puts that have ended early, and may have bytes on their way
	tickets  ticketQueue
	spans    []Span // of the get whose frames are being read

	// Of the end that accepted.
	windows []*Window
	incoming
}

func (c *Conn) oneSided() *oneSided {
	if c.sided == nil {
		c.sided = new(oneSided)
	}
	return c.sided
}

// Expose opens a region to the peer of an accepted connection. out leads back to that peer.
func (c *Conn) Expose(out *Conn, region *Region, options WindowOptions) (*Window, *wire.Error) {
	h := c.hub
	switch {
	case c.err != nil:
		return nil, c.err
	case c.outbound || !out.outbound || out.session != c.session:
		return nil, &wire.Error{Kind: wire.BadArgument, Cause: "a window needs a connection from its peer, and one to that peer"}
	case h.regions.get(region.id) != region:
		return nil, &wire.Error{Kind: wire.BadArgument, Cause: "the memory of a window is not registered with this domain"}
	case options.Writable && region.ReadOnly:
		return nil, &wire.Error{Kind: wire.BadArgument, Cause: "the memory of a writable window is registered only for sending"}
	}
	w := &Window{options: options, in: c, out: out, region: region, closed: make(chan struct{})}
	for w.id == 0 || h.windows[w.id] != nil {
		w.id = h.config.Random() // so that an id from another connection or an earlier run finds nothing
	}
	h.windows[w.id] = w
	c.oneSided().windows, region.windows = append(c.oneSided().windows, w), append(region.windows, w)
	region.openWindows++
	return w, nil
}

// ID returns the number by which the peer names the window. It is never 0.
func (w *Window) ID() uint64 { return w.id }

// data returns the window's first byte. Its region is pinned, or not Go's.
func (w *Window) data() unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&w.region.Addr)) }

func (w *Window) contains(offset, length uint64) bool {
	return within(offset, length, uint64(w.region.Size))
}

func (w *Window) rights() Rights {
	rights := MayRead
	if !w.options.Writable {
		return rights
	}
	if rights |= MayWrite; w.region.Addr%signalSize == 0 && (!w.region.Device || w.options.Add != nil) {
		rights |= MaySignal
	}
	if w.in.hub.mayCopy(w.region) {
		rights |= mayCopy
	}
	return rights
}

// writableWindow returns the window that the connection's puts name with an id, or nil.
func (c *Conn) writableWindow(id uint64) *Window {
	if w := c.hub.windows[id]; w != nil && w.in == c && w.options.Writable {
		return w
	}
	return nil
}

// attach asks the peer about one of its windows.
func (c *Conn) attach(m *message, id uint64) {
	m.tag = id
	c.match(m)
	c.hub.await(m, true)
	c.session.peer.Commit(order.AppendUint64(c.frame(attachFrame, 8), id), wire.Urgent)
}

func (s *session) onAttach(r *wire.Reader) bool {
	c, id := s.inbound.get(r.Uint32()), r.Uint64()
	if c == nil || c.state != open {
		return true
	}
	w := s.hub.windows[id]
	if w == nil || w.in != c || w.closing {
		c.sendRevoke(id)
		return true
	}
	if !w.attached && w.options.Writable {
		c.sided.targets++
		c.offerTickets()
		s.catchUp()
	}
	w.attached = true
	w.describe()
	return true
}

// describe tells the peer the window's size, rights and keys. A window that is only
// read has no use for keys, since its owner answers the gets.
func (w *Window) describe() {
	c, s := w.in, w.in.session
	b := order.AppendUint64(order.AppendUint64(c.frame(windowFrame, 17+s.waySize()), w.id), uint64(w.region.Size))
	b = append(b, byte(w.rights()))
	var err error
	if w.options.Writable && !s.hub.traits.Tagged && w.region.Size > 0 {
		b, err = s.appendTargets(b, w.region, w.data(), w.id)
	} else {
		b = append(b, 0)
	}
	if s.peer.Commit(b, wire.Urgent); err != nil {
		c.abortOver("prepare a window", err)
	}
}

func (s *session) onWindow(r *wire.Reader) bool {
	c, id, size, rights := s.outbound.get(r.Uint32()), r.Uint64(), r.Uint64(), Rights(r.Uint8())
	targets, _, ok := s.readWay(r)
	if c == nil || !ok {
		return ok
	}
	far := c.remote(id)
	asked := c.endAttaches(id, size, rights, nil)
	if far == nil {
		if far = new(remote); c.oneSided().remotes == nil {
			c.sided.remotes = map[uint64]*remote{}
		}
		if !asked && len(c.sided.remotes) >= MaxConns {
			return false
		}
		far.id, far.size, far.rights, c.sided.remotes[id] = id, size, rights, far
		if rights&MayWrite != 0 {
			c.sided.writable++
		}
	}
	setTargets(&far.targets, targets)
	return true
}

func (c *Conn) remote(id uint64) *remote {
	if c.sided == nil {
		return nil
	}
	return c.sided.remotes[id]
}

// endAttaches ends the requests that ask about a window, and tells whether there were any.
func (c *Conn) endAttaches(id, size uint64, rights Rights, err *wire.Error) (found bool) {
	for m := range c.matched.all() {
		if m.role == attachRole && m.tag == id {
			b := &m.request.Buffers[0]
			b.Size, b.Tag, found = size, uint64(rights), true
			c.complete(m, err)
		}
	}
	return found
}

func (c *Conn) sendRevoke(id uint64) {
	c.session.peer.Commit(order.AppendUint64(c.frame(revokeFrame, 8), id), wire.Urgent)
}

func (s *session) onRevoke(r *wire.Reader) bool {
	c, id := s.outbound.get(r.Uint32()), r.Uint64()
	if c == nil {
		return true
	}
	c.endAttaches(id, 0, 0, s.revoked(id))
	far := c.remote(id)
	if far == nil {
		return true
	}
	delete(c.sided.remotes, id)
	for _, puts := range [...]*list{&c.sided.queued, &s.sends} {
		for m := range puts.all() {
			if m.role == putRole && (m.remote == far || m.place == queued && m.request.Transfer.SignalWindow == id) {
				c.stop(m, s.revoked(id))
			}
		}
	}
	if far.rights&MayWrite != 0 {
		if c.sided.writable--; c.sided.writable == 0 {
			c.returnTickets()
		}
	}
	return true
}

func (s *session) revoked(id uint64) *wire.Error {
	return s.peer.Failure(wire.Revoked, fmt.Sprintf("has no window %#x on this connection: it has been closed, or never was", id))
}

// Close takes the window back. It returns a channel that is closed once nothing
// more can land in the window or be read from it. The connections live on.
//
// Closing the region would not do, since on TCP a write that has begun goes on. So
// a round settles the peer's writes, and the ports are replaced if it takes too long.
func (w *Window) Close() <-chan struct{} {
	if w.closing {
		return w.closed
	}
	c, s := w.in, w.in.session
	w.closing, w.closedAt = true, s.hub.node.Now()
	w.settling = w.attached && w.options.Writable && !s.hub.traits.Tagged && c.state != ended
	if w.attached && w.options.Writable {
		c.sided.targets--
	}
	if w.attached && c.err == nil {
		if c.sendRevoke(w.id); w.settling {
			s.pause()
		}
	}
	for m := range s.sends.all() {
		if m.role == replyRole && m.window == w {
			w.out.stop(m, errRevoked)
		}
	}
	s.fence(w)
	return w.closed
}

var errRevoked = &wire.Error{Kind: wire.Revoked, Cause: "the window was closed"}

func (w *Window) since() time.Duration { return w.closedAt }

func (w *Window) drained() bool {
	// The peer hears of the close before this end's next resume, so it is enough that it has been still once.
	w.settling = w.settling && w.in.state != ended && w.in.session.unsettledInbound() != 0
	return !w.settling && w.replies == 0 && !w.in.receivesInto(w)
}

func (w *Window) blockedBy(rail int) bool {
	s := w.in.session
	return w.settling && !s.inboundSettled(rail) || s.hasPiece(rail, func(p *piece) bool { return p.message.window == w })
}

func (w *Window) end() {
	other := func(open *Window) bool { return open == w }
	w.in.sided.windows, w.region.windows = slices.DeleteFunc(w.in.sided.windows, other), slices.DeleteFunc(w.region.windows, other)
	delete(w.in.hub.windows, w.id)
	w.region.openWindows--
	w.region.checkUnused()
	close(w.closed)
}
