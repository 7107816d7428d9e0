package flow

import "github.com/weft/weft/internal/transport"

// On TCP, the provider learns that a piece was delivered from a packet that the receiver sends
// back: a receipt. A message of one piece is posted without one. The frame in which the
// receiver says that it has finished proves the same, and can share a packet with the
// receiver's next offer.

// deferredFrame marks, in a peer's stream, a frame that may wait until the next turn.
type deferredFrame struct {
	session  *session
	position uint32
}

// waiveReceipt tells whether a piece that is about to be posted goes without a receipt.
func (h *Hub) waiveReceipt(rail int, op uint32, p *piece) bool {
	if !h.traits.Receipts || p.kind != sendPiece || p.message == nil || p.message.role != messageRole || p.data&maxCount != 1 {
		return false
	}
	p.message.rail, p.message.op = uint8(rail), op
	return true
}

// confirm tells the transport that a send's piece was delivered, if that piece had no receipt.
func (h *Hub) confirm(m *message) {
	if h.traits.Receipts && h.rails[m.rail].ops.Get(m.op).message == m {
		h.transport.(transport.Confirmer).Confirm(int(m.rail), m.op)
	}
}

// deferReceipt has the latest frame, which stands for a receipt, leave in the next turn at the
// latest. The Go library, whose connections announce, may not call again, so there it leaves
// at once.
func (c *Conn) deferReceipt() {
	if s := c.session; c.announces {
		s.peer.Hurry()
	} else {
		c.hub.deferred = append(c.hub.deferred, deferredFrame{s, s.peer.Position()})
	}
}

// hurryDeferred sends the frames that have waited for one turn. With no request pending it
// sends all of them, since no other turn may follow.
func (h *Hub) hurryDeferred() {
	due := h.deferredBefore
	if h.requests == 0 {
		due = len(h.deferred)
	}
	for _, f := range h.deferred[:due] {
		if !f.session.peer.Handed(f.position) {
			f.session.peer.Hurry()
		}
	}
	kept := copy(h.deferred, h.deferred[due:])
	clear(h.deferred[kept:])
	h.deferred, h.deferredBefore = h.deferred[:kept], kept
}
