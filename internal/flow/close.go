package flow

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/wire"
)

// A connection ends in the same way whether it is closed, aborted or loses its peer:
//
//   1. abort sends a close frame. A sender first reports how many pieces it wrote for each
//     buffer.
//   2. fail takes the connection out of use, at each end, and starts a fence (fence.go).
//   3. drained tells when the fence is over: the sender's own pieces have ended, and as many
//     have landed at the receiver as were reported.
//   4. end gives the memory back and ends the requests.

const longestReason = 200 // bytes in a close frame

// Abort fails the connection at both ends, and drops what has arrived early.
// Its requests end once nothing can touch their memory.
func (c *Conn) Abort(kind wire.Kind, cause string) {
	c.abort(c.session.peer.Failure(kind, cause))
	for c.heard.first != nil {
		c.complete(c.heard.first, nil)
	}
}

// abortOver aborts the connection because a local operation, which attempt names, has failed.
func (c *Conn) abortOver(attempt string, err error) {
	c.abort(&wire.Error{Kind: wire.Fabric, Peer: c.session.peer.Name(), Cause: attempt, Err: err})
}

func (c *Conn) abort(err *wire.Error) {
	if c.err != nil {
		return
	}
	switch {
	case err.Kind != wire.Closed && err.Kind != wire.Stopped:
		c.sendClose(err.Kind, err.Cause)
	case c.pending > 0:
		c.sendClose(wire.PeerClosed, "aborted the connection")
	default:
		c.sendClose(wire.Closed, "closed the connection")
	}
	c.fail(err)
}

// sendClose tells the peer why the connection ends. Only an orderly close is of the kind Closed.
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

// readClose reads the rest of a close frame, and returns the error with which this end fails.
func (s *session) readClose(r *wire.Reader) *wire.Error {
	switch kind, cause := wire.Kind(r.Uint8()), r.Text(); kind {
	case wire.Refused, wire.Truncated, wire.Incompatible, wire.PeerLost:
		return s.peer.Failure(kind, cause)
	default:
		err := s.peer.Failure(wire.PeerClosed, cause)
		err.Abandoned = kind != wire.Closed
		return err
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

// fail takes the connection out of use, and starts the fence that will end its requests.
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
	s.peer.Activate() // only a tick can find that the peer is idle now, and forget it later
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
			s.refund(early.length) // the message can still be received, but no longer uses the peer's credit
		}
	}
	s.fence(c)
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

// writable tells whether the peer can write to the connection's memory with no action at this
// end.
func (c *Conn) writable() bool { return !c.outbound && c.touchable > 0 && !c.hub.traits.Tagged }

func (c *Conn) allLanded() bool {
	for m := c.matched.first; m != nil; m = m.newer {
		if m.pieces != m.report.pieces {
			return false
		}
	}
	return true
}

// end ends the requests of a connection that has drained. A message that either end had
// finished succeeds at both. Messages that came ahead of their receives stay, and can still be
// received.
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
