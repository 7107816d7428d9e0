package wire

import "math/bits"

// Carrier moves one peer's bulk data, in pieces, over the rails. The node
// decides what moves and when; the carrier answers through the exported
// methods of its [Peer].
type Carrier interface {
	// Expose prepares a receive buffer for its offer, by setting its Ticket and
	// Targets, and tells whether the peer can now write to it. It is called
	// again, for new Targets, after a data endpoint was replaced.
	Expose(m *Message, again bool) (bool, error)
	// OneSided tells whether pieces can land without an operation on this end.
	OneSided() bool
	// NeedsAnnounce tells whether the receiver can learn a message's size only from a frame.
	NeedsAnnounce(length uint64) bool
	// Guess may ask for an offered buffer's message before it is announced, in
	// the hope that it has this length. Guessed tells the sender whether the
	// receiver has done so for a message, and rightly.
	Guess(m *Message, length uint64)
	Guessed(m *Message) bool
	// Send starts a message that has been matched with an offer.
	Send(m *Message)
	// Expect starts a receive whose length has become known.
	Expect(m *Message)
	// Serve answers a pull, and tells whether it was legal. With no message,
	// the pull only needs to end. A guess comes with its offer, and waits for the send.
	Serve(m *Message, pull Pull) bool
	// Release forgets a message, which has no operation in flight.
	Release(m *Message)

	// Pump posts what it can, and tells whether the network pushed back.
	Pump() (blocked bool)
	// Oldest returns the oldest message that this end drives, if there is one,
	// and the rails that refuse to take pieces.
	Oldest() (*Message, RailSet)
	// Busy tells whether this end has operations on a rail, or owes some.
	Busy(rail int) bool
	// Counts returns how many writes this end has posted on a rail, and how many
	// of the peer's have landed, since the latest round.
	Counts(rail int) (posted, landed uint32)
	// Activity changes whenever a piece ends.
	Activity() uint32
	// Dropped reports that a rail's data endpoint was closed.
	Dropped(rail int)
	// PeerSettled reports that the peer has no receive posted any more, so that
	// pulls which are still unanswered must stay so.
	PeerSettled()
	// ResetInbound and ResetOutbound start a direction's counts again. If pieces
	// were lost, its unfinished messages start again too.
	ResetInbound(lost bool)
	ResetOutbound(lost bool)
}

// Pull asks the sender for one piece of a message.
type Pull struct {
	Tag, Offset uint64
	Length      uint32
	Rail        int
	Guess       bool
}

// RailSet has a bit for each rail.
type RailSet uint8

// Has tells whether a rail is in the set.
func (s RailSet) Has(rail int) bool { return s>>rail&1 != 0 }

// With returns the set with one more rail.
func (s RailSet) With(rail int) RailSet { return s | 1<<rail }

// Len returns the number of rails in the set.
func (s RailSet) Len() int { return bits.OnesCount8(uint8(s)) }

// Speeds returns the speed of each rail that both ends have: the lower of the
// two, so that both ends cut a message alike.
func (p *Peer) Speeds() []uint32 { return p.speeds }

// MaxPiece returns the largest piece that both ends take.
func (p *Peer) MaxPiece() uint32 { return p.maxPiece }

// OpenRails returns the rails on which new pieces may be started: none during a round.
func (p *Peer) OpenRails() RailSet {
	if p.round.paused || p.gone != nil {
		return 0
	}
	return p.round.agreed
}

// DataRoute returns the route to the peer's data endpoint on a rail.
func (p *Peer) DataRoute(rail int) *Route { return &p.paths[rail].routes[DataPort] }

// Wake has the carrier pumped, and the round checked, at the end of this turn.
func (p *Peer) Wake() { p.markDirty() }

// RequestPiece sends a pull for a receive.
func (p *Peer) RequestPiece(m *Message, pull Pull) {
	p.commit(appendPull(p.reserve(messageHeaderSize+6), m.conn.id, m.ID, pull), urgent)
}

// Arrived reports that a receive is whole, and has no operation in flight.
func (p *Peer) Arrived(m *Message) {
	c := m.conn
	if c.err != nil {
		// The sender may have given up its buffer while the pieces were read from it.
		return
	}
	if m.delivered {
		c.filled(m)
		return
	}
	p.commit(order.AppendUint32(appendStart(p.reserve(9), receivedFrame, c.id), m.ID), lazy)
	n := p.node
	if !p.acking {
		p.acking, n.acking = true, append(n.acking, p)
	}
	m.request.needsFrame = !n.config.Attentive || n.requests == 1
	c.filled(m)
}

// Departed reports that a send has no operation in flight any more.
func (p *Peer) Departed(m *Message) {
	if m.delivered && m.conn.err == nil {
		m.conn.complete(&m.conn.matched, m)
	}
}

// Delivered tells whether the receiver has acknowledged a send, or has a copy of the message.
func (m *Message) Delivered() bool { return m.delivered }

// Broken reports that a piece has failed. m may be nil.
func (p *Peer) Broken(rail int, m *Message, err error) {
	n := p.node
	if m != nil {
		m.setbacks.err = err
	}
	if p.gone == nil && !n.replacing.Has(rail) {
		p.logInfo("a transfer on %s failed (%v); replacing the data endpoint", n.rails[rail].Name, err)
		n.replace(rail)
	}
	p.pause()
}

// Violated reports that the peer's pieces make no sense.
func (p *Peer) Violated(m *Message, cause string) {
	p.node.Counters.Dropped++
	p.doomed = append(p.doomed, doomedConn{m.conn, p.failure(Violation, cause)})
	p.markDirty()
}

// doomedConn is a connection that fails at the next flush, when its carrier is
// no longer in the middle of a call.
type doomedConn struct {
	conn *Conn
	err  *Error
}
