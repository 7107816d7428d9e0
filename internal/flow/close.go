package flow

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/wire"
)

// A connection that fails gives its memory back only when no piece can touch it.
// That is the fence. With a live peer it disturbs no other connection: the sender
// stops, reports how many pieces it wrote for each buffer, and waits for its own to
// end; the receiver waits until that many have landed. Only if that takes too long
// are the ports replaced, which ends the pieces by force.

const (
	// fencePatience is how long a fence waits for a peer that does not answer, and
	// longFencePatience for one that does.
	fencePatience     = 250 * time.Millisecond
	longFencePatience = time.Second
	longestReason     = 200
)

// Abort fails the connection at both ends, and drops what has arrived early.
// Its requests end once nothing can touch their memory.
func (c *Conn) Abort(kind wire.Kind, cause string) {
	c.abort(c.session.peer.Failure(kind, cause))
	for c.heard.first != nil {
		c.complete(c.heard.first, nil)
	}
}

// abortOver aborts the connection because something that this end tried has failed.
func (c *Conn) abortOver(attempt string, err error) {
	c.abort(&wire.Error{Kind: wire.Fabric, Peer: c.session.peer.Name(), Cause: attempt, Err: err})
}

func (c *Conn) abort(err *wire.Error) {
	if c.err != nil {
		return
	}
	cause := err.Cause
	if err.Kind == wire.Closed || err.Kind == wire.Stopped {
		cause = "closed the connection"
		if c.pending > 0 {
			cause = "aborted the connection"
		}
	}
	c.sendClose(err.Kind, cause)
	c.fail(err)
}

func (c *Conn) sendClose(failure wire.Kind, cause string) {
	s, kind := c.session, uint8(receiverCloseFrame)
	if c.outbound {
		kind = senderCloseFrame
		for m := s.sends.first; m != nil && c.touchable > 0; m = m.newer {
			if m.conn == c && m.pieces > 0 && !m.whole {
				c.sendReport(m)
				s.peer.Linger()
			}
		}
	}
	cause = cause[:min(len(cause), longestReason)]
	s.peer.Commit(wire.AppendText(append(c.frame(kind, 2+len(cause)), byte(failure)), cause), wire.Urgent)
}

// readClose reads the rest of a close frame as this end's error.
func (s *session) readClose(r *wire.Reader) *wire.Error {
	switch kind, cause := wire.Kind(r.Uint8()), r.Text(); kind {
	case wire.Refused, wire.Truncated, wire.Incompatible, wire.PeerLost:
		return s.peer.Failure(kind, cause)
	default:
		return s.peer.Failure(wire.PeerClosed, cause)
	}
}

func (s *session) onSenderClose(r *wire.Reader) bool {
	if c, err := s.inbound.get(r.Uint32()), s.readClose(r); c != nil {
		if c.senderClosed = true; c.err == nil {
			c.fail(err)
		}
		s.peer.Wake()
	}
	return true
}

func (s *session) onReceiverClose(r *wire.Reader) bool {
	if c, err := s.outbound.get(r.Uint32()), s.readClose(r); c != nil {
		if c.state == open {
			c.sendClose(wire.Closed, "") // the receiver's fence waits for this
		}
		c.fail(err)
	}
	return true
}

// fail takes the connection out of use.
func (c *Conn) fail(err *wire.Error) {
	h, s := c.hub, c.session
	switch c.state {
	case dialing:
		s.requests--
		h.node.Report(err)
	case unaccepted:
		h.listeners[c.listener].withdraw(c)
	}
	c.err, c.state, c.failedAt = err, draining, h.node.Now()
	s.peer.Activate() // so that it comes to rest, and is forgotten in time
	c.changed()       // the cause is known before any request fails
	if h.traits.Tagged {
		s.emptyUnposted(c)
	}
	if c.outbound {
		s.outbound.remove(c)
		c.gather(&s.sends)
		c.gather(&s.leaving)
	}
	if c.sided != nil {
		c.gather(&c.sided.queued)
	}
	for early := c.heard.first; early != nil; early = early.newer {
		if early.payload != nil {
			s.refund(early.length) // it can still be received, but no longer at the peer's expense
		}
	}
	s.fence(c)
}

// fenced is something whose memory goes back once no piece can touch it: a failed
// connection, a closed window or a stopped transfer.
type fenced interface {
	since() time.Duration
	drained() bool
	// blockedBy tells whether replacing a rail's port would bring that nearer.
	blockedBy(rail int) bool
	end()
}

// fence ends something now, or as soon as it has drained.
func (s *session) fence(f fenced) {
	if f.drained() {
		f.end()
		return
	}
	s.hub.Counters.Fences++
	s.draining = append(s.draining, f)
	s.peer.Activate()
	s.peer.Wake()
}

func (c *Conn) since() time.Duration { return c.failedAt }

func (c *Conn) blockedBy(rail int) bool {
	s := c.session
	return c.writable() && !s.inboundSettled(rail) || s.carries(rail, func(p *piece) bool { return p.message.conn == c })
}

// gather takes the connection's sends out of a list that its session keeps.
func (c *Conn) gather(from *list) {
	for m := range from.all() {
		if m.conn == c {
			c.match(m)
		}
	}
}

// drained tells whether no piece can touch a failed connection's memory.
func (c *Conn) drained() bool {
	switch s := c.session; {
	case c.inFlight > 0:
		return false
	case !c.writable():
		return true
	case c.senderClosed && c.allLanded():
		return true
	default:
		return s.unsettledInbound() == 0
	}
}

// writable tells whether the peer can write to the connection's memory unbidden.
func (c *Conn) writable() bool { return !c.outbound && c.touchable > 0 && !c.hub.traits.Tagged }

func (c *Conn) allLanded() bool {
	for m := c.matched.first; m != nil; m = m.newer {
		if m.pieces != m.report.pieces {
			return false
		}
	}
	return true
}

// end ends what is left of the requests. A message that either end had finished
// counts for both. Those that came ahead stay, for later receives.
func (c *Conn) end() {
	for c.matched.first != nil {
		switch m := c.matched.first; {
		case m.role == incomingRole:
			c.sided.broken = c.sided.broken || !m.whole && !m.reportedWhole()
			c.arrivedWhole(m)
		case m.whole:
			c.complete(m, m.failure())
		case m.reportedWhole():
			c.pass(m)
		default:
			c.complete(m, c.err)
		}
	}
	for c.posted.first != nil {
		c.complete(c.posted.first, c.err)
	}
	for c.outbound && c.heard.first != nil {
		c.complete(c.heard.first, nil)
	}
	if !c.outbound {
		c.session.inbound.remove(c)
	}
	if c.state = ended; c.sided != nil {
		for _, w := range slices.Clone(c.sided.windows) {
			w.Close()
		}
	}
	c.changed()
}

func (s *session) endDrained() {
	for i := 0; i < len(s.draining); { // one that ends may add others
		if f := s.draining[i]; f.drained() {
			s.draining = slices.Delete(s.draining, i, i+1)
			f.end()
		} else {
			i++
		}
	}
}

// watchDraining replaces the ports that keep a fence waiting.
func (s *session) watchDraining() {
	patience := fencePatience
	if s.peer.Answering() {
		patience = longFencePatience
	} else if s.peer.Gone() && !s.round.orderlyEnd {
		patience = 0
	}
	for _, f := range s.draining {
		if s.hub.node.Now()-f.since() < patience || f.drained() {
			continue
		}
		for rail := range s.lanes {
			if f.blockedBy(rail) {
				s.breakRail(rail)
			}
		}
	}
	if len(s.draining) > 0 {
		s.peer.Wake()
	}
}

// carries tells whether a chosen piece of some message is posted on a rail.
func (s *session) carries(rail int, chosen func(*piece) bool) bool {
	ops := &s.hub.rails[rail].ops
	for op := range ops.Limit() {
		if p := ops.Get(op); p.session == s && p.kind != readPiece && p.message != nil && chosen(&p) {
			return true
		}
	}
	return false
}
