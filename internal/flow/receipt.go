package flow

import "github.com/weft/weft/internal/transport"

// Where the end of a piece costs its receiver a packet, a message of one piece does
// without that receipt. The frame which says that it has passed takes its place, and
// can share a packet with the receiver's next offer.

// deferredFrame is the place in a peer's stream behind a frame that waits for the next turn.
type deferredFrame struct {
	session  *session
	position uint32
}

// waiveReceipt tells whether a piece that is about to be posted goes without one.
func (h *Hub) waiveReceipt(rail int, op uint32, p *piece) bool {
	if !h.traits.Receipts || p.kind != sendPiece || p.message == nil || p.message.role != messageRole || p.data&maxCount != 1 {
		return false
	}
	p.message.rail, p.message.op = uint8(rail), op
	return true
}

// confirm ends the piece, if it has gone without a receipt, of a send that has passed.
func (h *Hub) confirm(m *message) {
	if h.traits.Receipts && h.rails[m.rail].ops.Get(m.op).message == m {
		h.transport.(transport.Confirmer).Confirm(int(m.rail), m.op)
	}
}

// deferReceipt has the latest frame, which stands for a receipt, leave by the next turn.
// Only NCCL, which announces nothing, is sure to call again while it has requests.
func (c *Conn) deferReceipt() {
	if s := c.session; c.announces {
		s.peer.Hurry()
	} else {
		c.hub.deferred = append(c.hub.deferred, deferredFrame{s, s.peer.Position()})
	}
}

// hurryDeferred hurries the frames that the last SendDue has held back, or all if no turn may follow.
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
