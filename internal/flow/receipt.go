package flow

import "github.com/weft/weft/internal/transport"

// Where the end of a piece costs its receiver a packet, a message of one piece does
// without that receipt. The frame which says that it has passed takes its place, and
// can share a packet with the receiver's next offer.

// heldFrame is the place in a peer's stream behind a frame that waits for the next turn.
type heldFrame struct {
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

// holdReceipt has the latest frame, which stands for a receipt, leave by the next turn.
// Only NCCL, which announces nothing, is sure to call again while it has requests.
func (c *Conn) holdReceipt() {
	if s := c.session; c.announces {
		s.peer.Hurry()
	} else {
		c.hub.held = append(c.hub.held, heldFrame{s, s.peer.Position()})
	}
}

// releaseHeld hurries the frames that the last Flush has held back, or all if no turn may follow.
func (h *Hub) releaseHeld() {
	due := h.heldBefore
	if h.requests == 0 {
		due = len(h.held)
	}
	for _, f := range h.held[:due] {
		if !f.session.peer.Handed(f.position) {
			f.session.peer.Hurry()
		}
	}
	kept := copy(h.held, h.held[due:])
	clear(h.held[kept:])
	h.held, h.heldBefore = h.held[:kept], kept
}
