package flow

import (
	"math/bits"
	"slices"

	"github.com/weft/weft/internal/base/queue"
	"github.com/weft/weft/internal/wire"
)

// The sendrecv protocol stands in for an RDMA write, on a NIC that has none. Each piece takes
// three steps. The sender asks for it to be received. The receiver posts a tagged receive for
// exactly that piece, and answers "clear to send". The sender sends it. So nothing arrives
// unexpected. The only portable way to end a posted receive is to fill it, so every cleared
// piece is sent, if need be empty.
//
// Asking costs a round trip. A receiver whose latest message came as one piece saves that by a
// guess: it posts a receive unasked, and says so in the offer. The sender answers with the
// message if that is one piece again, and otherwise with an empty piece. A guess may stay
// posted for ever, so guesses get only part of the rail's queue.

const guessesPerLane = lanePieces / 4

// guess is a receive that the peer has posted for the send that will take an offer.
type guess struct {
	message *message
	tag     uint64
	length  uint32 // 0: there is no guess
	rail    int
}

// ask asks the receiver to post a receive for a piece.
func (s *session) ask(rail int, p piece) {
	m := p.message
	b := order.AppendUint64(order.AppendUint64(m.conn.frameFor(askFrame, m, 22), m.windowID()), p.remote)
	b = order.AppendUint32(b, p.length)
	s.peer.Commit(append(b, byte(p.data&maxCount), byte(rail)), wire.Urgent)
	s.lanes[rail].asked.Push(p)
}

func (s *session) onAsk(r *wire.Reader) bool {
	m, window := s.readBuffer(r), r.Uint64()
	p, rail := piece{session: s, offset: r.Uint64(), length: r.Uint32(), data: uint32(r.Uint8()), kind: receivePiece}, int(r.Uint8())
	if r.Bad() || !s.hub.traits.Tagged || rail >= len(s.lanes) || s.lanes[rail].asks.Len() >= lanePieces {
		return false
	}
	if m != nil && m.conn.err == nil && m.welcomes(window) {
		if room, _ := m.reach(window, p.offset, uint64(p.length)); !m.touchable || m.whole || room == nil {
			return false
		}
		p.message = m
	}
	if !s.round.broken.Has(rail) { // or else the sender is about to hear so, and drops the piece
		s.count(&p, 1)
		s.lanes[rail].asks.Push(p)
		s.peer.Wake()
	}
	return true
}

// welcomes tells whether receives are still posted for a record. It gives an incoming
// put the memory of the window that its first ask names.
func (m *message) welcomes(window uint64) bool {
	if m.role == incomingRole {
		if w := m.conn.writableWindow(window); w == nil || w.closing || m.window != nil && m.window != w {
			m.stopped = errRevoked
		} else {
			m.window, m.region, m.data = w, w.region, w.data()
		}
	}
	return m.failure() == nil
}

// postTagged posts the sends that have been cleared and the receives that have been asked for.
// It tells whether the network refused any.
func (s *session) postTagged() (blocked bool) {
	for rail := range s.lanes {
		l := &s.lanes[rail]
		for l.cleared.Len() > 0 && s.post(rail, l.cleared.At(0)) {
			l.cleared.Pop()
		}
		for l.asks.Len() > 0 && (l.asks.At(0).message == nil || s.post(rail, l.asks.At(0))) {
			s.clear(rail, l.asks.Pop())
		}
		blocked = blocked || l.cleared.Len()+l.asks.Len() > 0 && !l.queued
	}
	return blocked
}

// clear answers an ask. If the buffer is gone, the answer says that no receive was posted.
func (s *session) clear(rail int, p piece) {
	if p.message != nil {
		s.lanes[rail].receiving.add(p.length)
	} else {
		s.count(&p, -1)
	}
	b := append(s.peer.Reserve(11), clearFrame, byte(rail), wire.Flag(p.message != nil))
	s.peer.Commit(order.AppendUint64(b, p.tag), wire.Urgent)
}

func (s *session) onClear(r *wire.Reader) bool {
	rail, receiving, tag := int(r.Uint8()), r.Uint8() != 0, r.Uint64()
	if r.Bad() || rail >= len(s.lanes) {
		return false
	}
	l := &s.lanes[rail]
	if l.asked.Len() == 0 {
		return true // the rail has broken since
	}
	p := l.asked.Pop()
	if p.tag = tag; receiving {
		l.cleared.Push(p)
		s.peer.Wake()
		return true
	}
	wanted := p.message != nil && p.message.failure() == nil // a receiver says why before it refuses
	s.sendEnded(rail, &p, false)
	return !wanted
}

// nextTag returns a tag for a receive. The operation's number in it makes it unique among the
// rail's posted receives, and a counter makes it differ from recent ones.
func (h *Hub) nextTag(op uint32) uint64 {
	h.lastTag++
	return (h.lastTag<<bits.Len(uint(h.traits.Depth-1)) | uint64(op)) & (1<<min(h.traits.TagBits, 63) - 1)
}

func (s *session) receiveEnded(rail int, p *piece, length uint32, ok bool) {
	l, m := &s.lanes[rail], p.message
	l.receiving.remove(p.length)
	if p.kind == guessPiece {
		l.guessing--
	}
	s.count(p, -1)
	s.peer.Wake()
	switch {
	case m.whole:
		m.conn.finishReceive(m)
	case ok && length > 0:
		s.arrived(rail, m, p.data&maxCount, length)
	case m.role != messageRole && m.ended && m.conn.err == nil:
		m.conn.checkEnded(m)
	}
}

func (g guess) append(b []byte) []byte {
	if g.length == 0 {
		return append(b, 0)
	}
	return append(order.AppendUint32(order.AppendUint64(append(b, 1), g.tag), g.length), byte(g.rail))
}

// makeGuess posts a receive for a buffer that is about to be offered, if that is worth it.
func (s *session) makeGuess(m *message, room uint64) guess {
	if !m.conn.steady || s.open == 0 {
		return guess{}
	}
	rail := s.leastServed(s.open, forGuesses)
	if s.lanes[rail].guessing >= guessesPerLane {
		return guess{}
	}
	l, p := &s.lanes[rail], piece{session: s, message: m, length: uint32(min(room, uint64(s.maxPiece))), data: 1, kind: guessPiece}
	if _, err := m.region.key(rail, s.hub.traits.NeedsTargets); err != nil || !s.post(rail, &p) {
		return guess{}
	}
	l.receiving.add(p.length)
	l.serve(forGuesses, 1)
	l.guessing++
	s.count(&p, 1)
	return guess{tag: p.tag, length: p.length, rail: rail}
}

// takeGuess keeps the guess that came with an offer, or declines it if the offer
// has no record. It tells whether the peer has stayed within its limit.
func (s *session) takeGuess(g guess, m *message) bool {
	switch {
	case g.length == 0 || s.round.broken.Has(g.rail):
	case m == nil || s.open == 0:
		s.sendEmpty(g)
	default:
		g.message, m.guessed = m, true
		s.guesses = append(s.guesses, g)
	}
	return len(s.guesses) <= len(s.lanes)*guessesPerLane && s.lanes[g.rail].cleared.Len() <= 2*lanePieces
}

func (s *session) popGuess(m *message) guess {
	i := slices.IndexFunc(s.guesses, func(g guess) bool { return g.message == m })
	g := s.guesses[i]
	s.guesses, m.guessed = slices.Delete(s.guesses, i, i+1), false
	return g
}

// answerGuess sends a message as the piece that the receiver has guessed at, if it is one.
func (s *session) answerGuess(m *message) {
	g := s.popGuess(m)
	l := &s.lanes[g.rail]
	if s.striped(m.length) || m.length > min(uint64(g.length), s.longestPiece(l, m.length, false)) {
		s.sendEmpty(g)
		return
	}
	p := piece{session: s, message: m, length: uint32(m.length), data: 1, tag: g.tag, sentAt: s.watch.clock}
	s.started(l, &p)
	m.cut = m.length
	l.cleared.Push(p)
}

func (s *session) declineGuess(m *message) {
	if m.guessed {
		s.sendEmpty(s.popGuess(m))
	}
}

func (s *session) sendEmpty(g guess) {
	l, p := &s.lanes[g.rail], piece{session: s, tag: g.tag, sentAt: s.watch.clock}
	s.started(l, &p)
	l.cleared.Push(p)
	s.peer.Wake()
}

// dropUnposted forgets the pieces that wait on a rail whose port one end is replacing.
func (s *session) dropUnposted(rail int) {
	l := &s.lanes[rail]
	for _, waiting := range [...]*queue.Deque[piece]{&l.asked, &l.cleared} {
		for waiting.Len() > 0 {
			p := waiting.Pop()
			s.sendEnded(rail, &p, false)
		}
	}
	for l.asks.Len() > 0 {
		p := l.asks.Pop()
		s.count(&p, -1)
	}
	s.guesses = slices.DeleteFunc(s.guesses, func(g guess) bool {
		g.message.guessed = g.rail != rail
		return g.rail == rail
	})
}

// hasPiece is like carries, but also looks at the pieces that wait to be posted.
func (s *session) hasPiece(rail int, chosen func(*piece) bool) bool {
	l := &s.lanes[rail]
	for _, waiting := range [...]*queue.Deque[piece]{&l.asked, &l.cleared, &l.asks} {
		for i := range waiting.Len() {
			if p := waiting.At(i); p.message != nil && chosen(p) {
				return true
			}
		}
	}
	return s.carries(rail, chosen)
}

// emptyUnposted detaches a failed connection's records from the pieces that wait to be posted.
// Those pieces then travel empty.
func (s *session) emptyUnposted(c *Conn) {
	for rail := range s.lanes {
		l := &s.lanes[rail]
		for _, waiting := range [...]*queue.Deque[piece]{&l.asked, &l.cleared, &l.asks} {
			for i := range waiting.Len() {
				if p := waiting.At(i); p.message != nil && p.message.conn == c {
					p.message.inFlight--
					c.inFlight--
					p.message = nil
				}
			}
		}
	}
	for m := c.heard.first; m != nil; m = m.newer {
		s.declineGuess(m)
	}
}
