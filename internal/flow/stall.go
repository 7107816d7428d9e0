package flow

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/wire"
)

// Heartbeats travel in packets, so they do not show whether pieces get through. A sender
// therefore watches its pieces too, and starts a round when they stall.
//
// A slow network must not be taken for a stalled one, or the recovery would add to the
// congestion. So pieces are small on a slow lane, a rail gets more time while other peers'
// pieces move on it at either end, and each stall doubles the next wait. None of these clocks
// runs while the peer is silent, which is for the heartbeats to judge.

const (
	// longestStall is how long a lane may stand still, unless the peer timeout is short.
	longestStall = 2 * time.Second
	// quickPatience is for a lane with a known cause to be stuck.
	quickPatience = 500 * time.Millisecond
	// crowdedFactor lengthens the waits while the rail is busy with other pieces.
	crowdedFactor = 3
	maxStrikes    = 3
	// errorPatience stands in for the peer timeout where that is off, but pieces fail.
	errorPatience = 10 * time.Second
)

// watch follows the progress of a session's oldest send.
type watch struct {
	clock time.Duration // runs while the peer answers

	oldest    *message
	number    uint32
	moved     uint64
	futile    time.Duration // for how long the oldest send has not moved
	askedAt   time.Duration // the value of futile when a round was last started for that send
	stalledAt time.Duration // its value when a lane first stalled in that time, or 0
	lastError error         // the latest error of a piece in that time
}

// stallPatience returns how long a lane may stand still. It leaves time for another attempt
// within the peer timeout.
func (h *Hub) stallPatience() time.Duration {
	if h.config.PeerTimeout == 0 {
		return longestStall
	}
	return min(max(h.config.PeerTimeout/4, quickPatience), longestStall)
}

func (s *session) watchSends(step time.Duration) {
	s.watch.clock += step
	for rail := range s.lanes {
		s.watchLane(rail, step)
	}
	s.watchOldest(step)
	s.watchReceives()
}

func (s *session) watchLane(rail int, step time.Duration) {
	l := &s.lanes[rail]
	if l.sending.pieces == 0 && (!l.refusing || s.next == nil || !s.allowed()) || s.round.broken.Has(rail) || l.queued && l.cleared.Len() == int(l.sending.pieces) {
		l.still = 0
		return
	}
	l.still += step
	// TCP backs off for longer than an outage lasted, and a dial can wedge.
	backedOff := l.measured && l.took < quickPatience/2 && l.strikes == 0 && s.peer.RecoveredAt(rail) > l.movedAt
	wedged := l.refusing && int(l.sending.pieces) == l.asked.Len()+l.cleared.Len()
	patience := s.hub.stallPatience() + 4*l.took
	if timeout := s.hub.config.PeerTimeout; timeout > 0 {
		// l.took is long if the latest piece waited through an outage. The cap lets a round come before giveUp.
		patience = min(patience, max(timeout/2, s.hub.stallPatience()))
	}
	switch {
	case backedOff || wedged:
		patience = quickPatience << l.strikes
	case l.strikes > 0 && s.open.Len() > 1:
		patience = quickPatience + 4*l.took // the rail has stalled before, and the other rails wait for it
	case s.crowded(rail, l.still):
		patience = patience * crowdedFactor << l.strikes
	default:
		patience <<= l.strikes
	}
	if l.still >= patience {
		s.stall(rail, l.still, !backedOff && (!wedged || l.strikes > 0))
	}
}

// crowded tells whether either end has seen pieces move on a rail in the latter half of a wait.
func (s *session) crowded(rail int, wait time.Duration) bool {
	h := s.hub
	return h.node.Now()-max(h.rails[rail].activeAt, s.peer.ActiveAt(rail)) < wait/2
}

func (s *session) stall(rail int, still time.Duration, blame bool) {
	l := &s.lanes[rail]
	s.peer.Log(slog.LevelInfo, fmt.Sprintf("a transfer on %s has stood still for %v; comparing what has arrived",
		s.hub.rails[rail].name, still.Round(time.Millisecond)))
	s.watch.stalledAt = cmp.Or(s.watch.stalledAt, s.watch.futile)
	if l.strikes = min(l.strikes+1, maxStrikes); blame {
		l.budget = leastBudget
		s.peer.Blame(rail, "no data does")
	}
	s.breakRail(rail)
}

func (s *session) watchOldest(step time.Duration) {
	w, m := &s.watch, s.sends.first
	if m == nil || m != w.oldest || m.number != w.number || m.moved > w.moved {
		if *w = (watch{clock: w.clock, oldest: m}); m != nil {
			w.number, w.moved = m.number, m.moved
		}
		return
	}
	if m.inFlight == 0 && m.moved < m.length && s.queued() {
		return // other peers' pieces fill the rail's queue, which says nothing about this peer
	}
	if s.round.paused && w.clock-s.round.pausedAt >= quickPatience && (s.portsChanging() || !s.sending()) {
		step /= crowdedFactor // a port at either end is slow to close, which says little about the network
	}
	if w.futile += step; w.futile < s.hub.stallPatience() {
		return
	}
	if (m.moved == m.length || s.allowanceOverdue()) && w.futile >= w.askedAt+s.hub.stallPatience() {
		// The receiver may have lost a completion. A round tells it.
		w.askedAt = w.futile
		s.pause()
	}
	if !m.hasMemory() {
		return
	}
	patience := wire.WithMargin(s.hub.config.PeerTimeout)
	if patience == 0 && w.lastError != nil {
		patience = errorPatience
	}
	crowded := false
	for rail := range s.lanes {
		l := &s.lanes[rail]
		crowded = crowded || l.measured && s.crowded(rail, max(w.futile, l.still))
		// Later pieces have overtaken this one for long, so its completion was lost.
		if l.still < w.futile/4 && l.took < w.futile/4 && !s.round.broken.Has(rail) && s.overtaken(rail, m) {
			s.stall(rail, w.futile, false)
		}
	}
	if crowded {
		patience *= crowdedFactor
	}
	// A crowd can put off the first round until the patience has run out. That round still gets its chance.
	if patience > 0 && w.futile >= max(patience, max(w.stalledAt, s.hub.stallPatience())+s.hub.stallPatience()) {
		s.giveUp(m.conn)
	}
}

// allowanceOverdue tells whether the peer has made no room for as long as a stall.
func (s *session) allowanceOverdue() bool {
	for rail := range s.lanes {
		if s.hub.node.Now()-s.lanes[rail].movedAt < s.hub.stallPatience() {
			return false
		}
	}
	return !s.allowed()
}

// watchReceives starts a round if a receive that was posted under sendrecv is long overdue.
// Its completion may have been lost, which the sender cannot know. A guess counts as due only
// once its message has arrived some other way.
func (s *session) watchReceives() {
	patience := s.hub.stallPatience()
	if !s.hub.traits.Tagged || s.round.paused || s.watch.clock-s.receivesWatchedAt < patience/2 {
		return
	}
	s.receivesWatchedAt = s.watch.clock
	overdue := func(p *piece) bool {
		return p.kind == receivePiece && s.watch.clock-p.sentAt >= patience ||
			p.kind == guessPiece && p.message.whole && s.hub.node.Now()-p.message.since >= patience
	}
	for rail := range s.lanes {
		if s.lanes[rail].receiving.pieces > 0 && s.carries(rail, overdue) {
			s.pause()
		}
	}
}

// overtaken tells whether a message has had a piece on a rail for as long as a stall.
func (s *session) overtaken(rail int, m *message) bool {
	return s.carries(rail, func(p *piece) bool { return p.message == m && s.watch.clock-p.sentAt >= s.hub.stallPatience() })
}

// giveUp fails a connection whose oldest send has not moved in spite of the rounds.
func (s *session) giveUp(c *Conn) {
	err := s.peer.Failure(wire.PeerLost, fmt.Sprintf(
		"answers heartbeats, but no data has got through for %.1f s; check the firewall and the MTU", s.watch.futile.Seconds()))
	err.Err = s.watch.lastError
	if lack := s.hub.config.Shortage(err.Err); lack != nil {
		err.Kind, err.Cause, err.Err = wire.Fabric, "no data can be sent because of a shortage in this process", lack
	}
	s.hub.node.Counters.Timeouts++
	c.abort(err)
	for rail := range s.lanes {
		if s.lanes[rail].sending.pieces > 0 {
			s.breakRail(rail) // the fence would wait for these pieces in vain
		}
	}
	// The next send has been stuck for as long, so its clock does not start from zero.
	if next := s.sends.first; next != nil && next.moved == 0 {
		s.watch.oldest, s.watch.number, s.watch.moved = next, next.number, 0
		s.watch.futile = min(s.watch.futile, s.hub.node.Now()-next.since)
	}
}
