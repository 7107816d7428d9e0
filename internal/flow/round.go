package flow

import (
	"time"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// round is how two peers change the way their pieces flow, whatever the reason: a dead or
// mended rail, a failed or stalled piece, a replaced port.
//
//  1. Pause. Each end starts no more pieces.
//  2. Drain. When its own pieces have ended, each end reports how much of each message was
//     delivered, and how many pieces it posted on each rail.
//  3. Settle. Each end waits until that many have landed. If they do not, it replaces its
//     port (port.go): what was on its way can then never land, because the peer does not know
//     the new address.
//  4. Resume. Each end corrects its receive records by the reports, and sends its addresses
//     and its usable rails. Once both have, what was not delivered is sent again.
//
// So a piece is never sent again while an earlier copy could still land, and none is counted
// twice.
//
// In a failover, package wire's heartbeats mark a rail as down, watchRound sees that and calls
// pause, and advanceRound takes the other steps. Failed pieces (pieces.go) and stalled ones
// (stall.go) start a round through breakRail.
type round struct {
	paused, drained, resumed             bool // the frames that this end has sent in this round
	peerPaused, peerDrained, peerResumed bool
	again                                bool // another round must follow

	// A rail is broken if its port is being replaced while pieces were in flight on it.
	broken, peerBroken transport.RailSet
	usable, peerUsable transport.RailSet // as each end last told the other
	down               transport.RailSet // the rails that were down at this end's last resume
	changes            uint32            // Hub.changes at that time
	replacing          int               // how many ports of this session alone are being replaced

	pausedAt   time.Duration // by watch.clock
	stillAt    time.Duration // when a piece last landed, or the wait for them began
	orderlyEnd bool          // the peer has said goodbye, so its last pieces may be on their way
}

// report is what a sender has said of a message, in a round or as it closed.
type report struct {
	delivered uint64
	pieces    uint32 // 0: there is no report
}

// settlePatience is how long an end waits for pieces that their sender says have ended.
const settlePatience = 250 * time.Millisecond

// reportedWhole tells whether the sender has said that all of a message was delivered.
func (m *message) reportedWhole() bool { return m.report.pieces > 0 && m.report.delivered == m.length }

func (s *session) usableRails() (usable transport.RailSet) {
	for rail := range s.lanes {
		if s.lanes[rail].port.open() {
			usable = usable.With(rail)
		}
	}
	return usable &^ s.peer.Down()
}

// pause starts a round. If one is under way that has not resumed yet, it covers the new reason
// too; if it has resumed, another follows it.
func (s *session) pause() {
	r := &s.round
	s.peer.Activate()
	s.peer.Wake()
	if r.paused || s.peer.Gone() {
		r.again = r.resumed
		return
	}
	r.paused, r.pausedAt, s.open = true, s.watch.clock, 0
	s.sendPause()
	for len(s.guesses) > 0 {
		s.declineGuess(s.guesses[0].message)
	}
}

// sendPause sends the pause frame. It is sent again within a round if another rail breaks.
func (s *session) sendPause() {
	s.peer.Commit(append(s.peer.Reserve(3), pauseFrame, byte(s.usableRails()), byte(s.round.broken)), wire.Urgent)
}

// breakRail gives up the pieces on a rail, and has its port replaced.
func (s *session) breakRail(rail int) {
	s.markBroken(rail)
	s.hub.replace(s.lanes[rail].port)
}

func (s *session) markBroken(rail int) {
	r := &s.round
	if r.broken.Has(rail) {
		return
	}
	r.broken = r.broken.With(rail)
	s.dropUnposted(rail)
	if r.paused && !r.resumed && !s.peer.Gone() {
		s.sendPause()
	}
	s.pause()
}

func (s *session) onPause(in *wire.Reader) bool {
	r := &s.round
	r.peerPaused, r.peerUsable, r.peerBroken = true, transport.RailSet(in.Uint8()), transport.RailSet(in.Uint8())
	for rail := range s.lanes {
		if r.peerBroken.Has(rail) {
			s.dropUnposted(rail)
		}
	}
	if !r.paused {
		s.pause()
	}
	return !r.peerResumed
}

// advanceRound takes each step that has become possible.
func (s *session) advanceRound() {
	r := &s.round
	if len(s.draining) > 0 {
		s.endDrained()
	}
	if !r.paused || s.peer.Gone() {
		return
	}
	if !r.drained && !s.sending() {
		s.sendDrained()
	}
	if r.drained && r.peerDrained && !r.resumed && s.pieces == 0 && s.unsettledInbound() == 0 && !s.portsChanging() {
		s.resume()
	}
	if !r.resumed || !r.peerResumed {
		return
	}
	again := r.again
	r.paused, r.drained, r.resumed, r.peerPaused, r.peerDrained, r.peerResumed, r.again = false, false, false, false, false, false, false
	r.peerBroken, s.next = 0, s.sends.first
	if r.usable&r.peerUsable == 0 {
		s.peer.Forgive() // otherwise each end may keep on probation the only rail that the other would use
	}
	if s.openRails(r.usable & r.peerUsable); again {
		s.pause()
	}
	s.peer.Wake()
}

func (s *session) sending() bool {
	for rail := range s.lanes {
		if s.lanes[rail].sending.pieces > 0 {
			return true
		}
	}
	return false
}

func (s *session) portsChanging() bool {
	for rail := range s.lanes {
		if s.lanes[rail].port.changing() {
			return true
		}
	}
	return false
}

func (s *session) sendDrained() {
	for m := s.sends.first; m != nil; m = m.newer {
		if m.pieces > 0 {
			m.conn.sendReport(m)
			if m.pieces = 0; s.hub.traits.EndsEarly {
				m.rewind()
			}
		}
	}
	b := append(s.peer.Reserve(1+4*len(s.lanes)), drainedFrame)
	for rail := range s.lanes {
		l := &s.lanes[rail]
		b = order.AppendUint32(b, l.posted)
		l.posted, l.still, l.refusing = 0, 0, false
	}
	s.peer.Commit(b, wire.Urgent)
	s.round.drained, s.posted = true, 0
}

func (c *Conn) sendReport(m *message) {
	delivered := m.moved
	if c.hub.traits.EndsEarly {
		delivered = 0
	}
	b := order.AppendUint64(order.AppendUint64(c.frameFor(reportFrame, m, 20), m.length), delivered)
	c.session.peer.Commit(order.AppendUint32(b, m.pieces), wire.Urgent)
}

func (s *session) onReport(r *wire.Reader) bool {
	m, length, said := s.readBuffer(r), r.Uint64(), report{r.Uint64(), r.Uint32()}
	if m == nil || m.whole {
		return true
	}
	if r.Bad() || !m.touchable || length > m.size || said.delivered > length {
		return false
	}
	m.conn.match(m)
	m.length, m.sized, m.report, m.unusual = length, true, said, true
	return true
}

func (s *session) onDrained(in *wire.Reader) bool {
	r := &s.round
	if !r.peerPaused || r.peerDrained {
		return false
	}
	for rail := range s.lanes {
		s.lanes[rail].peerPosted = in.Uint32()
	}
	r.peerDrained, r.stillAt = true, s.hub.node.Now()
	s.peer.Wake()
	return true
}

// inboundSettled tells whether nothing from the peer can land on a rail before the next resume.
func (s *session) inboundSettled(rail int) bool {
	r, l := &s.round, &s.lanes[rail]
	if s.hub.traits.Tagged {
		return l.receiving.pieces == 0
	}
	sealed := !r.usable.Has(rail) || l.generation != l.port.generation
	return sealed || r.peerDrained && !r.resumed && l.landed == l.peerPosted
}

func (s *session) unsettledInbound() (rails transport.RailSet) {
	for rail := range s.lanes {
		if !s.inboundSettled(rail) {
			rails = rails.With(rail)
		}
	}
	return rails
}

// settled tells whether closing a rail's port now would lose nothing.
func (s *session) settled(rail int) bool {
	r := &s.round
	return s.lanes[rail].sending.pieces == 0 && s.inboundSettled(rail) && (r.peerDrained && !r.resumed || !r.usable.Has(rail))
}

func (s *session) resume() {
	h, r := s.hub, &s.round
	rekey := false
	for rail := range s.lanes {
		l := &s.lanes[rail]
		rekey = rekey || l.generation != l.port.generation
		l.generation, l.landed = l.port.generation, 0
	}
	for _, c := range s.inbound.sorted() {
		if c.applyReports(); rekey && h.traits.KeysFollowPort && !h.traits.Tagged {
			c.rekey()
		}
	}
	r.resumed, r.broken, r.usable, r.down, r.changes, s.landed = true, 0, s.usableRails(), s.peer.Down(), h.changes, 0
	size := 10
	for rail := range s.lanes {
		size += 1 + len(s.lanes[rail].port.address)
	}
	b := append(s.peer.Reserve(size), resumeFrame, byte(r.usable))
	b = order.AppendUint32(order.AppendUint32(b, h.traits.MaxPiece), s.promise())
	for rail := range s.lanes {
		b = wire.AppendText(b, s.lanes[rail].port.address)
	}
	s.peer.Commit(b, wire.Urgent)
}

// applyReports replaces each receive record's count of bytes with the one that its sender has
// reported. The receiver's own count cannot be used: a piece may have landed although the
// sender never heard so and will send it again, and one may have been delivered although its
// completion was lost with a port.
func (c *Conn) applyReports() {
	for m := range c.matched.all() {
		switch {
		case m.whole:
		case m.reportedWhole() || m.role != messageRole && m.ended:
			c.pass(m)
		case m.report.pieces > 0:
			m.moved, m.pieces, m.total, m.report = m.report.delivered, 0, 0, report{}
		}
	}
}

// rekey tells the sender the new keys of the buffers and windows that it may write to.
func (c *Conn) rekey() {
	s := c.session
	var err error
	for _, m := range [...]*message{c.matched.first, c.posted.first} {
		for ; m != nil && err == nil; m = m.newer {
			if m.touchable && m.role != incomingRole && m.size > 0 {
				var b []byte
				b, err = s.appendTargets(order.AppendUint32(c.frame(rekeyFrame, 4+s.waySize()), m.number), m.region, m.data, 0)
				s.peer.Commit(b, wire.Urgent)
			}
		}
	}
	if err != nil {
		c.abortOver("register a receive buffer again", err)
	}
	for i := 0; c.sided != nil && c.err == nil && i < len(c.sided.windows); i++ {
		if w := c.sided.windows[i]; w.attached && !w.closing {
			w.describe()
		}
	}
}

func (s *session) onRekey(r *wire.Reader) bool {
	c, number := s.outbound.get(r.Uint32()), r.Uint32()
	targets, _, ok := s.readWay(r)
	if c == nil || !ok {
		return ok
	}
	// A message that was copied or sent ahead has no record, and no use for keys.
	for _, m := range [...]*message{s.sends.first, c.heard.first} {
		for ; m != nil; m = m.newer {
			if m.number == number && m.conn == c {
				setTargets(&m.targets, targets)
				return true
			}
		}
	}
	return true
}

// leastPiece is the least that a peer may state as its largest piece.
const leastPiece = 1024

func (s *session) onResume(in *wire.Reader) bool {
	r := &s.round
	usable, maxPiece, limit := transport.RailSet(in.Uint8()), in.Uint32(), in.Uint32()
	if !r.drained || !r.peerDrained || r.peerResumed || maxPiece < leastPiece {
		return false
	}
	r.peerResumed, r.peerUsable = true, usable
	s.maxPiece, s.limit = min(maxPiece, s.hub.traits.MaxPiece), limit
	for rail := range s.lanes {
		l := &s.lanes[rail]
		if address := in.Bytes(); l.peerAddress != string(address) {
			l.peerAddress = string(address)
			l.link.Aim(l.peerAddress)
		}
	}
	// The frames behind this one already belong to what follows the round.
	s.advanceRound()
	return true
}

// watchRound runs at each tick. It starts a round when a rail has gone down or come back, and
// breaks the rails whose pieces will not end or land by themselves.
func (s *session) watchRound() {
	r, now := &s.round, s.hub.node.Now()
	if s.touchable > 0 && !r.paused && r.down != s.peer.Down() {
		s.pause()
	}
	late := now-r.stillAt >= settlePatience
	for rail := range s.lanes {
		l := &s.lanes[rail]
		hopeless := s.peer.Down().Has(rail) || r.peerPaused && (!r.peerUsable.Has(rail) || r.peerBroken.Has(rail))
		switch {
		case s.peer.Gone():
			hopeless = l.sending.pieces > 0 && (late || !r.orderlyEnd)
		case !r.paused || r.resumed:
			hopeless = false
		case r.peerDrained && !s.inboundSettled(rail):
			hopeless = hopeless || late
		default:
			hopeless = hopeless && l.sending.pieces > 0
		}
		if hopeless {
			s.breakRail(rail)
		}
	}
	if r.paused {
		s.peer.Wake()
	}
}
