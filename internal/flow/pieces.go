package flow

import (
	"errors"
	"fmt"
	"log/slog"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// piece is one NIC operation: a part of a send, the tagged receive for such a part, or the
// read of a GPU flush.
type piece struct {
	session *session
	message *message // nil for an empty piece, or one whose connection has failed
	offset  uint64   // in this end's memory
	remote  uint64   // in the peer's memory
	length  uint32
	data    uint32 // the ticket and the count
	tag     uint64 // under sendrecv
	sentAt  time.Duration
	kind    pieceKind
}

type pieceKind uint8

const (
	sendPiece pieceKind = iota
	receivePiece
	guessPiece
	readPiece
)

// longMessage is the length from which a socket takes several times longer over a message than
// over a packet.
const longMessage = 128 << 10

// enqueue queues a matched send. startPieces cuts it into pieces at the end of the turn.
func (s *session) enqueue(m *message) {
	m.place, m.needsFrame = moving, s.hub.traits.EndsEarly
	if s.sends.push(m); s.next == nil {
		s.next = m
	}
	if s.markTouchable(m); m.guessed {
		s.answerGuess(m)
	}
	s.peer.Wake()
}

// startPieces cuts the queued sends into pieces and posts them, in order, while the lanes'
// budgets and the peer's allowance last. It tells whether the network refused a piece. Each
// piece ends in pieceEnded at this end, and lands in landing.go at the other.
func (s *session) startPieces() (blocked bool) {
	// Offers leave before long pieces do, so that the peer can start its own sends
	// before it is busy copying these pieces out of its socket.
	if s.hub.traits.Sockets && s.next.length >= longMessage {
		s.peer.SendFrames()
	}
	var refusing transport.RailSet
	for s.next != nil && s.allowed() {
		m := s.next
		if m.whole || m.cut == m.length && len(m.holes) == 0 || m.role != messageRole && m.stopped != nil {
			s.next = m.newer
			continue
		}
		if m.role != messageRole && m.packed {
			if !s.pack(m) {
				break
			}
			continue
		}
		striped, rails := s.striped(m.length), s.open&^refusing
		if !striped && m.pieces > 0 && rails.Has(int(m.rail)) {
			rails = transport.RailSet(0).With(int(m.rail))
		}
		rail := s.chooseRail(rails)
		if rail < 0 {
			break
		}
		if !s.startPiece(m, rail, striped) {
			refusing, blocked = refusing.With(rail), blocked || !s.lanes[rail].queued
		}
	}
	return blocked && s.open != 0
}

// startPiece starts the next piece of a send on a rail. It returns false if the send is still
// waiting for that piece, so that the caller tries another rail.
func (s *session) startPiece(m *message, rail int, striped bool) bool {
	l, rest := &s.lanes[rail], Span{m.cut, m.cut, m.length - m.cut}
	if len(m.holes) > 0 {
		rest = m.holes[len(m.holes)-1]
	}
	length := min(rest.Length, s.longestPiece(l, m.length, striped))
	p := piece{session: s, message: m, offset: rest.Local, remote: rest.Remote, length: uint32(length), data: m.ticket << countBits, sentAt: s.watch.clock}
	last := length == rest.Length && (len(m.holes) == 0 || len(m.holes) == 1 && m.cut == m.length)
	counted := last && m.pieces < maxCount && (s.hub.traits.Lengths || s.hub.traits.Tagged) && (m.role == messageRole || !m.confirm)
	if counted {
		p.data |= m.pieces + 1
	}
	if s.hub.traits.Tagged {
		s.ask(rail, p)
	} else if !s.post(rail, &p) {
		return m.conn == nil || m.place != moving // its connection may just have failed
	}
	s.started(l, &p)
	if m.cutOff(length); last && !counted {
		m.conn.sendSize(m, m.pieces)
		m.needsFrame = true
	}
	m.rail = uint8(rail)
	return true
}

// started counts a piece that has been posted or, under sendrecv, asked for.
func (s *session) started(l *lane, p *piece) {
	l.sending.add(p.length)
	l.serve(forPieces, p.length)
	s.count(p, 1)
	if m := p.message; m != nil {
		m.pieces++
		if l.posted++; !s.hub.traits.Tagged { // a tagged piece needs no allowance, since a receive is posted for it
			s.posted++
		}
		s.peer.Imply(m.position)
	}
}

// count changes the number of pieces in flight for the session, the connection and the record.
func (s *session) count(p *piece, change int) {
	if s.pieces += change; p.message != nil {
		p.message.inFlight += uint32(change)
		p.message.conn.inFlight += change
	}
}

// cutOff takes a piece's bytes from those that are left to send.
func (m *message) cutOff(length uint64) {
	last := len(m.holes) - 1
	if last < 0 {
		m.cut += length
		return
	}
	hole := &m.holes[last]
	if *hole = (Span{hole.Local + length, hole.Remote + length, hole.Length - length}); hole.Length == 0 {
		m.holes = m.holes[:last]
	}
}

func (c *Conn) sendSize(m *message, pieces uint32) {
	c.session.peer.Commit(order.AppendUint32(order.AppendUint64(c.frameFor(sizeFrame, m, 12), m.length), pieces), wire.Urgent)
}

// post hands a piece to the transport, and tells whether it was taken. It is not taken if the rail
// has no room for now, if a round has begun, or if its connection has failed. The link's Write is
// in rdm/link.go, msg/transport.go or rings/pieces.go, under internal/transport.
func (s *session) post(rail int, p *piece) bool {
	h, l, m := s.hub, &s.lanes[rail], p.message
	ops := &h.rails[rail].ops
	if !l.port.open() || !s.mayPost(rail, p.kind) {
		return false
	}
	posting := transport.Piece{Op: ops.Next(), NoReceipt: h.waiveReceipt(rail, ops.Next(), p)}
	if m != nil {
		key, err := m.region.key(rail, h.traits.NeedsSources)
		if err != nil {
			m.conn.abortOver("post a transfer", err)
			return false
		}
		posting.Data, posting.Length, posting.Desc = unsafe.Add(m.data, p.offset), p.length, key.Desc
	}
	var err error
	switch {
	case !h.traits.Tagged:
		target := m.targets[rail]
		if m.role == putRole {
			target = m.remote.targets[rail]
		}
		target.Address += p.remote
		err = l.link.Write(posting, target, p.data)
	case p.kind == sendPiece:
		err = l.link.SendTagged(posting, p.tag)
	default:
		p.tag, p.sentAt = h.nextTag(posting.Op), s.watch.clock
		err = l.link.RecvTagged(posting, p.tag)
	}
	if l.refusing = err != nil && errors.Is(err, transport.ErrAgain); err == nil {
		ops.Add(*p)
	} else if !l.refusing {
		s.pieceFailed(rail, err)
	}
	return err == nil
}

// pieceEnded takes the end of an operation from the transport.
func (h *Hub) pieceEnded(rail int, op uint32, length int, err error) {
	ops := &h.rails[rail].ops
	if ops.Get(op).session == nil {
		h.Counters.Strays++
		return
	}
	p := ops.Take(op)
	s := p.session
	if err != nil && p.kind != readPiece {
		s.pieceFailed(rail, err)
	}
	switch p.kind {
	case sendPiece:
		s.sendEnded(rail, &p, err == nil)
	case readPiece:
		s.readEnded(rail, &p, err)
	default:
		s.receiveEnded(rail, &p, uint32(length), err == nil)
	}
}

func (s *session) sendEnded(rail int, p *piece, delivered bool) {
	h, l, m := s.hub, &s.lanes[rail], p.message
	if delivered {
		l.adapt(p.length, s.watch.clock-p.sentAt)
		l.still, l.strikes, l.movedAt = 0, 0, h.node.Now()
		s.peer.PieceDelivered(rail)
		h.node.Activity[rail]++
		h.Counters.Pieces[rail].BytesSent += uint64(p.length)
		h.Counters.Pieces[rail].Sent++
	}
	l.sending.remove(p.length)
	if s.count(p, -1); s.next != nil || s.open == 0 || len(s.draining) > 0 || h.traits.Tagged {
		s.peer.Wake()
	}
	if m == nil {
		return
	}
	if delivered {
		m.moved += uint64(p.length)
	} else {
		m.holes, m.unusual = append(m.holes, Span{p.offset, p.remote, uint64(p.length)}), true
	}
	if m.inFlight == 0 && m.place == moving {
		s.settleSend(m)
	}
}

// settleSend gives a send's buffer back once all its pieces have been delivered. The record
// stays until the receiver says that it has finished: the receiver may have lost its
// completions, and a round then needs the record to report them. With needsFrame the buffer
// stays too, because the pieces alone do not prove that the receive can finish.
func (s *session) settleSend(m *message) {
	switch {
	case m.whole:
		m.conn.passed(m)
	case m.role != messageRole && m.stop != nil: // its fence gives the memory back
	case m.moved == m.length && !m.needsFrame:
		m.conn.release(m, nil)
	}
}

// onPassed ends the send that the receiver has finished with. The search is short, because
// sends finish in about the order in which they started.
func (s *session) onPassed(r *wire.Reader) bool {
	conn, number := r.Uint32(), r.Uint32()
	for m := s.sends.first; m != nil; m = m.newer {
		if m.number == number && m.conn.number == conn {
			if m.whole = true; m.inFlight == 0 {
				m.conn.passed(m)
			} else {
				s.hub.confirm(m)
			}
			break
		}
	}
	return true
}

// pieceFailed has the port of a failed piece replaced, unless a replacement is what ended the
// piece.
func (s *session) pieceFailed(rail int, err error) {
	l := &s.lanes[rail]
	if errors.Is(err, transport.ErrReplaced) || s.round.broken.Has(rail) {
		return
	}
	s.watch.lastError = err
	if !s.peer.Gone() {
		s.peer.Log(slog.LevelInfo, fmt.Sprintf("a transfer on %s failed (%v); replacing the data endpoint", s.hub.rails[rail].name, err))
		if l.strikes = min(l.strikes+1, maxStrikes); l.strikes == maxStrikes {
			s.peer.Blame(rail, "transfers keep failing")
		}
	}
	s.breakRail(rail)
}
