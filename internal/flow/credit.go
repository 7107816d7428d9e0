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

// credit bounds the memory that messages take which come ahead of their receives.
type credit struct {
	left       int // for this end to spend
	mayGoAhead bool

	granted    int // to the peer
	spent      int // of that, and not yet given back
	unreturned int // of that, what has been received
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

// spend tells whether there was credit for a message.
func (s *session) spend(length uint64) bool {
	cost := int(length) + messageCost
	if cost > s.left {
		return false
	}
	s.left -= cost
	return true
}

// charge tells whether the peer had credit for a message.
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
