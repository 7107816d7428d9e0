package flow

import (
	"slices"
	"time"
	"unsafe"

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
// The peer learns a window's size and keys in attach.go. Puts and gets send their bytes
// through spans.go, and end early through stop.go.

// WindowOptions say what a peer may do with a window, apart from reading it.
type WindowOptions struct {
	Writable bool
	// Add adds to the 64-bit word at an offset, for a signal. Host memory needs
	// none, and GPU memory takes no signals without it.
	Add func(offset, value uint64)
	// Watch says that the owner may be waiting for a signal. The peer's loss is then
	// noticed and reported as if a request were pending.
	Watch bool
}

// Window is the owner's end of a window.
type Window struct {
	options WindowOptions
	id      uint64
	in, out *Conn // puts come in on one, and gets are answered on the other
	region  *Region

	attached bool // the peer knows where to write
	replies  int  // answers to gets that still read from the window

	closing  bool
	closedAt time.Duration
	settling bool // the peer's writes may still land
	closed   chan struct{}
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
	writable int  // how many of the remotes may be put to
	queued   list // puts that wait for tickets, or for the stopped puts to drain
	stopped  int  // puts that have ended early, and may have bytes on their way
	tickets  ticketQueue
	spans    []Span // the spans of the get whose frames are being read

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
	if options.Watch {
		c.session.requests++
		c.session.peer.Activate()
	}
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

// Close takes the window back. It returns a channel that is closed once nothing more can land
// in the window or be read from it. The connections live on.
//
// Closing the region would not be enough, since on TCP a write that has begun goes on. So a
// round lets the peer's writes land, and the ports are replaced if that takes too long.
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
	// The revoke frame reaches the peer before this end's next resume frame. So once the
	// peer's writes have settled, it starts no more into this window.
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
	if w.options.Watch {
		w.in.session.requests--
	}
	w.region.openWindows--
	w.region.checkUnused()
	close(w.closed)
}
