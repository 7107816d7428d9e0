package wire

import (
	"cmp"
	"fmt"
	"time"
)

// setbacks is the history of a message whose transfer goes badly.
type setbacks struct {
	best   uint32        // the most pieces that it ever had finished
	futile time.Duration // since then, while the peer answered
	rounds int           // since then
	stalls uint8         // in all
	err    error         // of the latest failed piece
}

const (
	// Patience doubles each time the same message stalls, in case the link is just slow.
	maxDoublings = 3
	// A message gets so many attempts, however long they take.
	leastAttempts = 3
	// errorPatience stands in for the peer timeout where that is off, but pieces fail.
	errorPatience = 10 * time.Second
)

// watchTransfers starts a round when a transfer to a live peer stands still.
// Heartbeats say nothing of the data endpoints, where a reset can lose a write
// that had completed.
func (p *Peer) watchTransfers(step time.Duration) {
	n, r := p.node, &p.round
	m, refusing := p.carrier.Oldest()
	if m == nil {
		r.watched = nil
		return
	}
	if m.Finished > m.setbacks.best {
		m.setbacks = setbacks{best: m.Finished, stalls: m.setbacks.stalls}
	}
	if m != r.watched || m.ID != r.watchedID || m.Finished != r.watchedCount {
		r.watched, r.watchedID, r.watchedCount, r.stalled = m, m.ID, m.Finished, 0
	}
	if n.now-p.lastAnswer > 2*doubtInterval || p.giveUp(m, step) || r.paused {
		return
	}
	if r.stalled += step; r.stalled < stallPatience<<min(m.setbacks.stalls, maxDoublings) {
		return
	}
	m.setbacks.stalls = min(m.setbacks.stalls+1, maxDoublings+1)
	p.logInfo("a transfer has stood still for %v; comparing what has arrived", r.stalled.Round(time.Millisecond))
	n.replaceAll(refusing)
	p.pause()
}

// giveUp fails the connection of a message that rounds have not helped.
func (p *Peer) giveUp(m *Message, step time.Duration) bool {
	s, timeout := &m.setbacks, p.node.config.PeerTimeout
	if s.err != nil {
		timeout = cmp.Or(timeout, errorPatience)
	}
	if s.futile += step; timeout == 0 || s.rounds < leastAttempts || s.futile < withMargin(timeout) {
		return false
	}
	err := p.failure(PeerLost, fmt.Sprintf(
		"answers heartbeats, but no data has got through for %.1f s; check the firewall and the MTU", s.futile.Seconds()))
	err.Err = s.err
	p.node.Counters.Timeouts++
	m.conn.abort(err)
	return true
}

// withMargin leaves time for the fence that comes between giving up and failing requests.
func withMargin(timeout time.Duration) time.Duration {
	return timeout - min(timeout/4, 2*drainPatience)
}
