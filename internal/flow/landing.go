package flow

import (
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// landed is the receiving end of a piece: the transport reports that a peer's write is in
// memory. The ticket in its completion data finds the receive record.
func (h *Hub) landed(rail int, data, length uint32) {
	m := h.offered(data >> countBits)
	if m == nil || !m.touchable || rail >= len(m.conn.session.lanes) {
		h.Counters.Strays++
		return
	}
	s := m.conn.session
	s.lanes[rail].landed++
	if s.landed++; !before(s.landed+h.allowance/2, s.promised) && !s.peer.Gone() {
		s.peer.Commit(order.AppendUint32(append(s.peer.Reserve(5), roomFrame), s.promise()), wire.Urgent)
	}
	s.arrived(rail, m, data&maxCount, length)
}

// locate returns the memory for part of a write, to a transport whose receiver does the
// copying.
func (h *Hub) locate(data uint32, to transport.Target, length int) (room []byte) {
	if m := h.offered(data >> countBits); m != nil && m.touchable {
		room, _ = m.reach(to.Key, to.Address, uint64(length))
	}
	if room == nil {
		h.Counters.Strays++
	}
	return room
}

// arrived counts a piece that is in its buffer. count is the message's number of pieces if
// this one left last, and otherwise 0.
func (s *session) arrived(rail int, m *message, count, length uint32) {
	h, c := s.hub, m.conn
	if s.lanes[rail].used = true; m.role == getRole {
		h.rails[rail].fetched = true
	}
	s.peer.Acknowledge(m.position)
	h.node.Activity[rail]++
	h.Counters.Pieces[rail].BytesReceived += uint64(length)
	h.Counters.Pieces[rail].Received++
	if s.open == 0 || c.err != nil {
		s.round.stillAt = h.node.Now()
		s.peer.Wake()
	}
	if length == 0 && h.traits.Lengths {
		c.match(m)
		c.Abort(wire.Fabric, "the provider did not say how long a write was; use WEFT_PROTOCOL=sendrecv")
		return
	}
	m.pieces, m.moved, m.total = m.pieces+1, m.moved+uint64(length), max(m.total, count)
	if m.moved > m.size {
		c.match(m)
		c.Abort(wire.Violation, "wrote more than the buffer that it was offered")
		return
	}
	c.checkWhole(m)
}

// checkWhole ends a receive if all its pieces are there.
func (c *Conn) checkWhole(m *message) {
	if m.role != messageRole && m.ended && c.err == nil {
		c.checkEnded(m)
		return
	}
	// After a failure, the sender may have reused its buffer while the pieces were read
	// from it. So the pieces count only if the sender has reported them as delivered.
	if m.pieces != m.total || m.whole || c.err != nil && !m.reportedWhole() {
		c.match(m)
		return
	}
	if !m.sized {
		m.length = m.moved
	}
	if m.role == messageRole {
		c.steady = m.pieces == 1
	} else if m.role == getRole && m.length != m.size {
		c.match(m)
		c.Abort(wire.Violation, "answered a get with too few bytes")
		return
	}
	c.pass(m)
}

// pass ends a receive whose message came in pieces, and tells the sender, which can then free
// its record.
func (c *Conn) pass(m *message) {
	if c.err == nil {
		awaited := m.needsFrame || c.hub.traits.EndsEarly // see settleSend
		c.session.peer.Commit(order.AppendUint32(c.frame(passedFrame, 4), m.number), wire.Urgency(awaited))
		if c.hub.traits.Receipts && m.pieces == 1 && m.role == messageRole {
			c.deferReceipt()
		}
	}
	if m.role == messageRole {
		c.hub.Counters.MessagesReceived++
	}
	c.finishReceive(m)
}

func (s *session) onSize(r *wire.Reader) bool {
	m, length, pieces := s.readBuffer(r), r.Uint64(), r.Uint32()
	if m == nil || m.conn.err != nil || m.role != messageRole && m.whole || r.Bad() || !m.conn.fits(m, length) {
		return true
	}
	if pieces == 0 || !m.touchable || m.whole {
		return false
	}
	m.length, m.sized, m.total, m.needsFrame = length, true, pieces, true
	m.conn.checkWhole(m)
	return true
}
