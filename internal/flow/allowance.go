package flow

import "github.com/weft/weft/internal/wire"

// Some NICs lose completions when peers write faster than the receiver polls its
// completion queue. So a sender may be only its allowance of pieces ahead of those that
// the receiver has seen. The peers that are active, or hold tickets for puts, share an
// eighth of the queue. The rest is for allowances that were promised earlier, when there
// were fewer peers and each got more.
const (
	largestAllowance = 256
	leastAllowance   = 2
	noLimit          = 1 << 30
)

// promise returns how many pieces the peer may have written since the latest round.
func (s *session) promise() uint32 {
	h := s.hub
	if peers := len(h.node.Active()) + h.ticketHolders; peers != h.allowanceShared {
		h.allowance, h.allowanceShared = noLimit, peers
		if room := h.traits.LandingRoom; room > 0 && !h.traits.Tagged {
			h.allowance = uint32(min(max(room/8/max(peers, 1), leastAllowance), largestAllowance))
		}
	}
	s.promised = s.landed + h.allowance
	return s.promised
}

func (s *session) setLimit(limit uint32) {
	if s.limit = limit; s.next != nil {
		s.peer.Wake()
	}
}

func (s *session) onRoom(r *wire.Reader) bool {
	s.setLimit(r.Uint32())
	return true
}

// allowed tells whether the peer has room for another piece.
func (s *session) allowed() bool { return before(s.posted, s.limit) }
