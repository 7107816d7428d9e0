package flow

import "github.com/weft/weft/internal/wire"

const (
	// A peer may send peerCredit bytes ahead of their receives, until the
	// domain has promised creditPool; later peers wait for offers.
	peerCredit = 512 << 10
	creditPool = 64 << 20
	// Each message sent ahead costs its length and messageCost.
	messageCost = 64
)

// credit bounds the memory taken by messages that are sent ahead of their receives.
type credit struct {
	left       int // bytes that this end may still send ahead
	mayGoAhead bool

	granted    int // bytes that the peer was allowed
	spent      int // how much of granted the peer has used
	unreturned int // how much of spent has been received, and is due back
}

// grant gives a peer its credit, with its first connection.
func (s *session) grant() {
	if h := s.hub; s.granted == 0 && h.creditLeft >= peerCredit {
		h.creditLeft -= peerCredit
		s.granted = peerCredit
		s.sendCredit(peerCredit)
	}
}

func (s *session) sendCredit(bytes int) {
	s.peer.Commit(order.AppendUint32(append(s.peer.Reserve(5), creditFrame), uint32(bytes)), wire.Urgent)
}

func (s *session) onCredit(r *wire.Reader) bool {
	s.left += int(r.Uint32())
	s.mayGoAhead, s.hub.sendsAlone = true, true
	return s.left <= peerCredit
}

// spend takes a message's cost from this end's credit, and tells whether there was enough.
func (s *session) spend(length uint64) bool {
	cost := int(length) + messageCost
	if cost > s.left {
		return false
	}
	s.left -= cost
	return true
}

// charge takes a message's cost from the peer's credit, and tells whether there was enough.
func (s *session) charge(length uint64) bool {
	s.spent += int(length) + messageCost
	return s.spent <= s.granted
}

// refund gives back a message's cost, once enough has gathered to be worth a frame.
func (s *session) refund(length uint64) {
	if s.unreturned += int(length) + messageCost; s.unreturned >= peerCredit/8 && !s.peer.Gone() {
		s.sendCredit(s.unreturned)
		s.spent, s.unreturned = s.spent-s.unreturned, 0
	}
}
