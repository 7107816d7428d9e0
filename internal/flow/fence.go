package flow

import (
	"slices"
	"time"
)

// Memory goes back to its owner only when no piece can touch it any more. That wait
// is a fence. With a live peer it disturbs nothing else, since the pieces in flight end
// by themselves. If they take too long, their ports are replaced, which ends them by force.

const (
	// fencePatience is how long a fence waits for a peer that does not answer, and
	// longFencePatience for one that does.
	fencePatience     = 250 * time.Millisecond
	longFencePatience = time.Second
)

// fenced is what a fence waits for: a failed connection, a closed window or a stopped
// transfer.
type fenced interface {
	// since returns when the fence began.
	since() time.Duration
	// drained tells whether no piece can touch the memory any more.
	drained() bool
	// blockedBy tells whether the fence waits for pieces on a rail, which replacing its port
	// would end.
	blockedBy(rail int) bool
	// end gives the memory back.
	end()
}

// fence calls f.end now, or as soon as f has drained.
func (s *session) fence(f fenced) {
	if f.drained() {
		f.end()
		return
	}
	s.hub.Counters.Fences++
	s.draining = append(s.draining, f)
	s.peer.Activate()
	s.peer.Wake()
}

func (s *session) endDrained() {
	for i := 0; i < len(s.draining); { // one that ends may add others
		if f := s.draining[i]; f.drained() {
			s.draining = slices.Delete(s.draining, i, i+1)
			f.end()
		} else {
			i++
		}
	}
}

// watchDraining replaces the ports that keep a fence waiting.
func (s *session) watchDraining() {
	patience := fencePatience
	if s.peer.Answering() {
		patience = longFencePatience
	} else if s.peer.Gone() && !s.round.orderlyEnd {
		patience = 0
	}
	for _, f := range s.draining {
		if s.hub.node.Now()-f.since() < patience || f.drained() {
			continue
		}
		for rail := range s.lanes {
			if f.blockedBy(rail) {
				s.breakRail(rail)
			}
		}
	}
	if len(s.draining) > 0 {
		s.peer.Wake()
	}
}

// carries tells whether the session has a piece posted on a rail for which chosen is true.
func (s *session) carries(rail int, chosen func(*piece) bool) bool {
	ops := &s.hub.rails[rail].ops
	for op := range ops.Limit() {
		if p := ops.Get(op); p.session == s && p.kind != readPiece && p.message != nil && chosen(&p) {
			return true
		}
	}
	return false
}
