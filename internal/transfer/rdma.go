package transfer

import (
	"math"
	"unsafe"

	"github.com/weft/weft/internal/wire"
)

// writer is the rdma protocol. A write's completion data is the ticket of the
// receive buffer and, in its upper half where there is one, the message's size.
// It needs no tags and no order: the receiver counts the pieces that land.
type writer struct {
	lanes
	sends          backlog
	posted, landed [wire.MaxRails]uint32
	partial        map[*wire.Message]struct{} // receives with some pieces but not all
}

// exposure is a receive buffer that a peer may write to.
type exposure struct {
	writer  *writer
	message *wire.Message
	writes  int // the most that it can take
}

func (w *writer) Expose(m *wire.Message, again bool) (bool, error) {
	t := w.mover
	for rail := range w.peer.Speeds() {
		var err error
		if m.Targets[rail], err = t.config.Network.Target(rail, m.Region, m.Data); err != nil {
			return false, err
		}
	}
	if !again {
		writes := int(newCut(m.Size, w.peer).pieces) // a shorter message has no more
		if t.config.MakeRoom != nil {
			if err := t.config.MakeRoom(t.invited + writes); err != nil {
				return false, err
			}
		}
		m.Ticket = t.tickets.Add(exposure{w, m, writes})
		t.invited += writes
		t.exposed++
	}
	return true, nil
}

func (w *writer) NeedsAnnounce(length uint64) bool {
	return !w.mover.config.WideData || length > math.MaxUint32
}

func (w *writer) Send(m *wire.Message) { w.sends.messages.Push(m) }

func (w *writer) Expect(m *wire.Message) {
	if m.Finished > 0 {
		w.checkWhole(m)
	}
}

func (w *writer) Serve(*wire.Message, wire.Pull) bool { return false }

func (w *writer) Guess(*wire.Message, uint64) {}

func (w *writer) Guessed(*wire.Message) bool { return false }

func (w *writer) OneSided() bool { return true }

func (w *writer) PeerSettled() {}

func (w *writer) Release(m *wire.Message) {
	t := w.mover
	if t.tickets.Get(m.Ticket).message != m {
		w.sends.remove(m)
		return
	}
	t.invited -= t.tickets.Take(m.Ticket).writes
	t.exposed--
	if len(w.partial) > 0 {
		delete(w.partial, m)
	}
}

func (w *writer) Pump() bool {
	w.startPump()
	w.sends.start(w.peer, w.write)
	return w.blocked()
}

func (w *writer) write(m *wire.Message, s span) bool {
	data := uint64(m.Ticket)
	if !m.Announced {
		data |= m.Length << 32
	}
	target := m.Targets[s.rail]
	target.Address += s.offset
	if w.sending[s.rail].full() || !w.post(s.rail, operation{message: m, length: s.length}, s.offset, func(piece Piece) error {
		return w.mover.config.Network.Write(s.rail, w.peer.DataRoute(s.rail), piece, target, data)
	}) {
		return false
	}
	w.posted[s.rail]++
	return true
}

func (w *writer) pieceEnded(o operation, arrived bool) {
	if arrived {
		o.message.Finished++
	}
	if o.message.InFlight == 0 {
		w.peer.Departed(o.message)
	}
}

// Place copies part of a peer's write into the buffer that was offered for it,
// for a network that leaves this to the receiver. It tells whether the part fits one.
func (t *Mover) Place(data, address uint64, part []byte) bool {
	if m := t.tickets.Get(uint32(data)).message; m != nil {
		if offset := address - m.Targets[0].Address; offset <= m.Size && uint64(len(part)) <= m.Size-offset {
			copy(unsafe.Slice((*byte)(m.Data), m.Size)[offset:], part)
			return true
		}
	}
	t.Strays++
	return false
}

// Landed reports that a peer's write has landed, with its completion data.
func (t *Mover) Landed(rail int, data uint64) {
	if !t.config.WideData {
		data = uint64(uint32(data))
	}
	e := t.tickets.Get(uint32(data))
	if e.message == nil || rail >= len(e.writer.peer.Speeds()) {
		t.Strays++
		return
	}
	w, m := e.writer, e.message
	w.landed[rail]++
	w.activity++
	w.peer.Wake()
	t.Traffic[rail].PiecesReceived++
	m.Finished++
	switch length := data >> 32; {
	case length > m.Size:
		w.peer.Violated(m, "wrote more than the buffer that it was offered")
		return
	case length > 0:
		m.Length, m.Sized = length, true
	}
	m.Rails = m.Rails.With(rail)
	w.checkWhole(m)
}

func (w *writer) checkWhole(m *wire.Message) {
	if cut := newCut(m.Length, w.peer); m.Sized && m.Finished == cut.pieces {
		// Not every provider says how long a write was, so the bytes are counted by plan.
		for i := range cut.pieces {
			s := cut.piece(i, m.ID, m.Rails)
			w.mover.Traffic[s.rail].BytesReceived += uint64(s.length)
		}
		w.peer.Arrived(m)
		return
	}
	if w.partial == nil {
		w.partial = make(map[*wire.Message]struct{})
	}
	w.partial[m] = struct{}{}
}

func (w *writer) Oldest() (*wire.Message, wire.RailSet) { return w.sends.oldest(), w.refusing }

func (w *writer) Counts(rail int) (posted, landed uint32) { return w.posted[rail], w.landed[rail] }

func (w *writer) ResetInbound(lost bool) {
	w.landed = [wire.MaxRails]uint32{}
	if lost {
		for m := range w.partial {
			m.Progress = wire.Progress{}
		}
		clear(w.partial)
	}
}

func (w *writer) ResetOutbound(lost bool) {
	w.posted = [wire.MaxRails]uint32{}
	if lost {
		w.sends.next = 0
		for i := range w.sends.messages.Len() {
			(*w.sends.messages.At(i)).Progress = wire.Progress{}
		}
	}
}
