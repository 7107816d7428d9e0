package flow

import (
	"time"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// session is what a hub keeps for one peer: the connections in both directions,
// and the lanes on which their pieces move.
type session struct {
	hub   *Hub
	peer  *wire.Peer
	lanes []lane            // one for each rail that both ends have, once that is known
	open  transport.RailSet // the rails on which pieces may start: none during a round

	sends     list     // sends that travel in pieces, until the receiver has finished with them
	next      *message // the oldest of those that may have bytes left to cut
	leaving   list     // copied sends whose frames have not been handed to the network yet
	pieces    int      // in flight, or waiting for the other end, in both directions
	touchable int      // records that a piece may touch
	requests  int      // pending requests and dials

	posted, limit    uint32 // pieces since the latest round, and how many the peer has room for
	landed, promised uint32 // the same, for the peer's pieces

	credit
	outbound, inbound connTable
	draining          []fenced // the fences that are waiting
	guesses           []guess  // the peer's guesses that no send has answered yet
	round             round
	watch             watch
	maxPiece          uint32
	slowCheckAt       time.Duration
	receivesWatchedAt time.Duration // on the watch's clock
}

func (h *Hub) newSession(p *wire.Peer) wire.Session {
	// Peers start as if both had paused and drained, so that the first resume brings the addresses.
	return &session{hub: h, peer: p, round: round{paused: true, drained: true, peerPaused: true, peerDrained: true}}
}

func sessionOf(p *wire.Peer) *session { return p.Session().(*session) }

// SendDue posts what is due, and tells whether the network pushed back.
func (s *session) SendDue() (blocked bool) {
	if s.lanes == nil {
		if !s.peer.Established() {
			return false
		}
		s.makeLanes()
	}
	if s.round.paused || len(s.draining) > 0 {
		s.advanceRound()
	}
	if s.peer.Gone() {
		return false
	}
	if s.next != nil && s.open != 0 {
		blocked = s.startPieces()
	}
	if s.hub.traits.Tagged && s.pieces > 0 {
		blocked = s.postTagged() || blocked
	}
	return blocked
}

// Handed ends the sends whose frames have now left.
func (s *session) Handed() {
	for m := s.leaving.first; m != nil && s.peer.Handed(m.position); m = s.leaving.first {
		m.conn.complete(m, nil)
	}
}

// Tick runs the session's timers.
func (s *session) Tick(step time.Duration) {
	if s.lanes == nil {
		return
	}
	if s.peer.Answering() {
		s.watchSends(step)
	}
	s.watchDraining()
	s.watchRound()
	s.logSlowRequests()
}

// Need tells how much depends on the peer.
func (s *session) Need() wire.Need {
	switch {
	case s.sends.len > 0 || len(s.draining) > 0 || s.round.replacing > 0:
		return wire.Moving
	case s.round.paused && s.peer.Established() && !s.peer.Gone():
		return wire.Moving
	case s.requests > 0 && !s.peer.Gone() || s.pieces > 0:
		return wire.Waiting
	case s.outbound.len()+s.inbound.len() > 0:
		return wire.Connected
	}
	return wire.Nothing
}

// Requests returns how many requests and dials wait on the peer.
func (s *session) Requests() int { return s.requests }

// End fails the connections of a peer that has been dropped. If the same process has greeted
// this one afresh, as successor, the dials that it never saw are made again there.
func (s *session) End(err *wire.Error, successor wire.Session) {
	s.open, s.round.orderlyEnd, s.round.stillAt = 0, err.Kind == wire.PeerClosed, s.hub.node.Now()
	s.hub.creditLeft += s.granted
	s.granted = 0
	for rail := range s.lanes {
		s.dropUnposted(rail)
	}
	for _, c := range append(s.outbound.sorted(), s.inbound.sorted()...) {
		switch {
		case c.state == dialing && successor != nil:
			s.outbound.remove(c)
			s.requests--
			successor.(*session).dial(c)
		case c.err == nil:
			c.fail(err)
		}
	}
}

// markTouchable notes that a piece may read or write a record's memory from now on. A session
// without such records skips the rounds for changed rails and ports, so it catches up here.
func (s *session) markTouchable(m *message) {
	h := s.hub
	m.touchable = true
	m.conn.touchable++
	s.touchable++
	h.touchable++
	s.catchUp()
}

// catchUp starts a round if the rails or the ports have changed since the peer was last told.
func (s *session) catchUp() {
	if s.round.changes != s.hub.changes || s.round.down != s.peer.Down() {
		s.pause()
	}
}

func (s *session) unmarkTouchable(m *message) {
	if m.touchable {
		m.touchable = false
		m.conn.touchable--
		s.touchable--
		s.hub.touchable--
	}
}
