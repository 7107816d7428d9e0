package flow

import "github.com/weft/weft/internal/wire"

var errCancelled = &wire.Error{Kind: wire.Closed, Cause: "the request was cancelled"}

// Cancel ends a request that nothing has matched yet, on a connection that announces,
// and tells whether it could. A one-sided request can always be cancelled, but ends only
// once no piece can touch its memory. The connection is unharmed.
func (c *Conn) Cancel(r *Request) bool {
	if r.Op >= Attach {
		c.cancelOneSided(r)
		return true
	}
	m := c.posted.oldest(r.Buffers[0].Tag)
	for m != nil && m.request != r {
		m = c.posted.after(m)
	}
	if m == nil || !c.announces || m.inFlight > 0 || c.err != nil {
		return false
	}
	if c.outbound {
		c.session.peer.Commit(order.AppendUint64(order.AppendUint64(c.frame(withdrawFrame, 16), m.id), m.tag), wire.Urgent)
	}
	c.complete(m, errCancelled)
	return true
}

func (s *session) onWithdraw(r *wire.Reader) bool {
	c, id, tag := s.inbound.get(r.Uint32()), r.Uint64(), r.Uint64()
	if c == nil || c.err != nil {
		return true
	}
	for early := c.heard.oldest(tag); early != nil; early = c.heard.after(early) {
		if early.id == id && early.payload == nil {
			c.complete(early, nil)
			return true
		}
	}
	// A buffer has been matched with the message meanwhile. The sender will ignore its offer,
	// so the buffer goes back to the front of its tag's queue.
	for m := c.matched.first; m != nil && c.announces; m = m.newer {
		if m.id == id && m.role == messageRole && m.pieces == 0 && !m.whole {
			c.unlist(m)
			s.unmarkTouchable(m)
			m.tag, m.id = m.request.Buffers[m.slot].Tag, uint64(c.lastID-MaxRequests)
			m.offered, m.sized, m.copyable = false, false, false
			c.seek(m, (*tagged).pushFirst)
			return true
		}
	}
	return false
}
