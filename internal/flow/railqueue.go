package flow

// All peers share a rail's queue of NIC operations. When it runs short, sessions get the
// entries that come free in the order in which they asked.

// mayPost tells whether a piece can be posted on a rail now. If not, the session joins the
// line for that rail, and callWaiting gives it another chance.
func (s *session) mayPost(rail int, kind pieceKind) bool {
	h, l := s.hub, &s.lanes[rail]
	shared := &h.rails[rail]
	if shared.ops.Len() < l.room(h.traits.Depth, kind) && (shared.waiting.Len() == 0 || h.calling) {
		return true
	}
	if !l.queued && kind != guessPiece {
		l.queued = true
		shared.waiting.Push(s)
		h.waiting++
	}
	return false
}

// room returns how far this peer may fill a rail's queue. Receives leave room for sends, or
// two ends could each wait for the other's sends. The last entries are kept for a peer's first
// piece, since a dead peer does not give its entries back.
func (l *lane) room(depth int, kind pieceKind) int {
	switch {
	case kind == guessPiece:
		return depth / 4
	case kind == receivePiece && l.receiving.pieces > l.guessing:
		return depth / 2
	case kind == receivePiece:
		return depth * 7 / 8
	case int(l.sending.pieces) > l.asked.Len()+l.cleared.Len():
		return depth * 3 / 4
	}
	return depth
}

// callWaiting lets each waiting session try once more, while its rail's queue has room.
func (h *Hub) callWaiting() {
	h.calling = true
	for rail := range h.rails {
		shared := &h.rails[rail]
		for left := shared.waiting.Len(); left > 0 && shared.ops.Len() < h.traits.Depth; left-- {
			s := shared.waiting.Pop()
			h.waiting--
			s.lanes[rail].queued = false
			s.peer.Wake()
			h.node.SendDue()
		}
	}
	h.calling = false
}

// queued tells whether the session waits for room on some rail.
func (s *session) queued() bool {
	for rail := range s.lanes {
		if s.lanes[rail].queued {
			return true
		}
	}
	return false
}
