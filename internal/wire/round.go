package wire

import "time"

// round is how two peers change the way their bulk data flows, whatever the
// reason: a fence, a dead or revived rail, a failed piece, a replaced endpoint.
//
//  1. Each end sends pause: it starts no more pieces, and says how many it has
//     written on each rail.
//  2. Each waits until it is settled on every rail: its own operations have
//     ended, and the peer's have all landed. If that takes too long it replaces
//     its data endpoint, which settles it by force: what was on its way can no
//     longer land, and the peer does not know the new address.
//  3. Each sends resume, with its addresses, its usable rails and whether
//     pieces were lost. With both sent, unfinished messages go on, or start
//     again if pieces were lost.
//
// So a piece is never sent again while an earlier copy could still land, and
// an end that is settled can hand the memory of a failed connection back.
type round struct {
	paused, resumed         bool // sent in this round
	peerPaused, peerResumed bool
	again                   bool // another round must follow
	peerLost                bool // pieces from this end
	peerPosted              [MaxRails]uint32

	usable, peerUsable RailSet          // as last told
	agreed             RailSet          // in the latest complete round
	generations        [MaxRails]uint32 // of the data endpoints that the peer was told of
	changes            uint32           // the node's, at that time

	draining []*Conn
	fenceAt  time.Duration // when the oldest of them failed
	activity uint32        // the carrier's, and since when it has been so
	stillAt  time.Duration

	// The oldest message that this end drives, and for how long it has not moved.
	watched      *Message
	watchedID    uint32
	watchedCount uint32
	stalled      time.Duration
}

func (p *Peer) usableRails() (usable RailSet) {
	for rail := range p.paths {
		if !p.down.Has(rail) && p.node.rails[rail].Data != "" {
			usable = usable.With(rail)
		}
	}
	return usable
}

// expose notes that the fabric may touch a message's memory from now on.
// Peers with nothing exposed are not told of changes until they get here.
func (p *Peer) expose(m *Message) {
	if !m.exposed {
		m.exposed = true
		m.conn.exposed++
		p.exposed++
	}
	if n := p.node; n.replacing != 0 || p.round.changes != n.changes || p.round.usable != p.usableRails() {
		p.pause()
	}
}

// pause starts a round, unless one that will do is under way.
func (p *Peer) pause() {
	r := &p.round
	p.activate()
	p.markDirty()
	if r.paused || p.gone != nil {
		r.again = r.resumed
		return
	}
	r.paused, r.stillAt = true, p.node.now
	b := append(p.reserve(3+4*MaxRails), byte(pauseFrame), byte(p.usableRails()), byte(len(p.paths)))
	for rail := range p.paths {
		posted, _ := p.carrier.Counts(rail)
		b = order.AppendUint32(b, posted)
	}
	p.commit(b, urgent)
}

func (p *Peer) onPause(f *frame) bool {
	r := &p.round
	if r.peerPaused || f.railCount != len(p.paths) {
		return false
	}
	r.peerPaused, r.peerUsable, r.peerPosted, r.stillAt = true, f.usable, f.posted, p.node.now
	p.pause()
	return true
}

func (p *Peer) onResume(f *frame) bool {
	r := &p.round
	if !r.peerPaused || r.peerResumed || f.railCount != len(p.paths) {
		return false
	}
	r.peerResumed, r.peerUsable, r.peerLost = true, f.usable, f.set
	p.carrier.PeerSettled()
	for rail := range p.paths {
		if route := p.DataRoute(rail); route.Address != string(f.addresses[rail]) {
			p.node.network.Forget(rail, DataPort, route)
			*route = Route{Address: string(f.addresses[rail])}
		}
	}
	// The frames behind this one already belong to what follows the round.
	p.advanceRound()
	return true
}

// sealed tells whether the peer has no way to write to this end on a rail.
func (p *Peer) sealed(rail int) bool {
	return !p.round.usable.Has(rail) || p.round.generations[rail] != p.node.rails[rail].generation
}

func (p *Peer) settled(rail int) bool {
	r := &p.round
	_, landed := p.carrier.Counts(rail)
	allLanded := r.peerPaused && !r.resumed && landed == r.peerPosted[rail]
	return !p.carrier.Busy(rail) && (allLanded || p.sealed(rail) || p.gone != nil && !p.carrier.OneSided())
}

func (p *Peer) unsettled() (rails RailSet) {
	for rail := range p.paths {
		if !p.settled(rail) {
			rails = rails.With(rail)
		}
	}
	return rails
}

func (p *Peer) carrierBusy() bool {
	for rail := range p.paths {
		if p.carrier.Busy(rail) {
			return true
		}
	}
	return false
}

func (p *Peer) advanceRound() {
	r := &p.round
	if p.unsettled() == 0 {
		for _, c := range r.draining {
			c.end()
		}
		r.draining = nil
		if p.gone == nil && p.established && r.peerPaused && !r.resumed && p.node.replacing == 0 {
			p.resume()
		}
	}
	if p.gone != nil || !r.resumed || !r.peerResumed {
		return
	}
	p.carrier.ResetOutbound(r.peerLost)
	if oldest, _ := p.carrier.Oldest(); oldest != nil {
		oldest.setbacks.rounds++
	}
	r.agreed = r.usable & r.peerUsable
	r.paused, r.resumed, r.peerPaused, r.peerResumed = false, false, false, false
	r.stalled, p.blockedTicks = 0, 0
	p.markDirty()
	if r.again {
		r.again = false
		p.pause()
	}
}

func (p *Peer) resume() {
	n, r := p.node, &p.round
	if r.changes != n.changes {
		for _, c := range p.inbound.sorted() {
			c.rekey()
		}
	}
	lost, size := false, 4
	for rail := range p.paths {
		_, landed := p.carrier.Counts(rail)
		lost = lost || landed != r.peerPosted[rail]
		r.generations[rail] = n.rails[rail].generation
		size += 1 + len(n.rails[rail].Data)
	}
	p.carrier.ResetInbound(lost)
	r.resumed, r.usable, r.changes = true, p.usableRails(), n.changes
	b := append(p.reserve(size), byte(resumeFrame), byte(r.usable), flag(lost), byte(len(p.paths)))
	for rail := range p.paths {
		b = appendText(b, n.rails[rail].Data)
	}
	p.commit(b, urgent)
}

// fence ends a failed connection once nothing can touch its memory.
func (p *Peer) fence(c *Conn) {
	r := &p.round
	p.node.Counters.Fences++
	if len(r.draining) == 0 {
		r.fenceAt = p.node.now
	}
	r.draining = append(r.draining, c)
	p.pause()
}

// hopeless returns the rails that will not settle by themselves in time.
func (p *Peer) hopeless() RailSet {
	n, r := p.node, &p.round
	switch {
	case p.gone != nil:
		if len(r.draining) > 0 || p.carrierBusy() {
			return p.unsettled()
		}
	case len(r.draining) > 0 && n.now-r.fenceAt >= fencePatience:
		return p.unsettled()
	case r.peerPaused && !r.resumed:
		patience := drainPatience
		if oldest, _ := p.carrier.Oldest(); oldest != nil {
			patience <<= min(max(oldest.setbacks.stalls, 1)-1, maxDoublings)
		}
		if n.now-r.stillAt >= patience {
			return p.unsettled()
		}
		return p.unsettled() &^ (p.usableRails() & r.peerUsable)
	}
	return 0
}

func (p *Peer) tickRound() {
	n, r := p.node, &p.round
	if activity := p.carrier.Activity(); activity != r.activity {
		r.activity, r.stillAt, p.blockedTicks = activity, n.now, 0
	}
	if p.exposed > 0 && !r.paused && r.usable != p.usableRails() {
		p.pause()
	}
	n.replaceAll(p.hopeless())
	if r.paused && p.established || len(r.draining) > 0 {
		p.markDirty()
	}
}
