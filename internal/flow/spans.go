package flow

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/weft/weft/internal/wire"
)

// A put, and the reply to a get, send a list of spans. Each span is cut into pieces
// as a message would be, unless they are small and a piece is costly: on TCP it
// takes several system calls, and under sendrecv a round trip. Then their bytes are
// packed into frames.

const (
	// MaxSpans is the most spans of one put or get.
	MaxSpans = 1 << 18
	// longestPacked is the longest that spans can be, on average, to be packed.
	longestPacked = 16 << 10
	// packedBacklog is how many packets may be unacknowledged before no more are
	// packed. The frames of other connections wait behind them.
	packedBacklog = 24
	chunkHeader   = 4 + 8
)

// Span is a range of local memory, and where it lies in the peer's.
type Span struct{ Local, Remote, Length uint64 }

// Transfer is the rest of an Attach, a Put or a Get, whose first buffer is the local
// memory. It is laid out as the C shim's weft_transfer.
type Transfer struct {
	Window uint64 // may be 0 in a put that is only a signal
	Span   Span   // unless there are Spans
	// Spans, if SpanCount is not 0, must stay pinned and unchanged until the request is done.
	Spans     *Span
	SpanCount uint32
	// Confirm keeps a put pending until the target has seen it arrive.
	Confirm bool

	SignalWindow              uint64 // 0: no signal
	SignalOffset, SignalValue uint64
}

func (t *Transfer) spans() []Span {
	if t.SpanCount == 0 {
		return unsafe.Slice(&t.Span, 1)
	}
	return unsafe.Slice(t.Spans, t.SpanCount)
}

func within(offset, length, size uint64) bool { return offset <= size && length <= size-offset }

// measure returns the length of spans that lie within memory of the given sizes.
func measure(spans []Span, local, remote uint64) (total uint64, _ error) {
	if len(spans) > MaxSpans {
		return 0, fmt.Errorf("%d spans are more than the limit of %d", len(spans), MaxSpans)
	}
	for _, span := range spans {
		switch total += span.Length; {
		case !within(span.Local, span.Length, local):
			return 0, fmt.Errorf("%d bytes at offset %d lie outside the local buffer of %d bytes", span.Length, span.Local, local)
		case !within(span.Remote, span.Length, remote):
			return 0, fmt.Errorf("%d bytes at offset %d lie outside the window of %d bytes", span.Length, span.Remote, remote)
		case total > MaxMessage:
			return 0, fmt.Errorf("the spans add up to more than the limit of %d bytes", MaxMessage)
		}
	}
	return total, nil
}

// mayCopy tells whether the CPU may read and write a region, which may be nil.
func (h *Hub) mayCopy(r *Region) bool { return h.config.EagerMax > 0 && (r == nil || !r.Device) }

// move starts a put or a reply. farMayCopy says that the peer's CPU can write its bytes.
func (s *session) move(m *message, farMayCopy bool) {
	h := s.hub
	m.packed = farMayCopy && (h.traits.Sockets || h.traits.Tagged) && h.mayCopy(m.region) && m.length <= longestPacked*uint64(len(m.spans))
	if s.enqueue(m); m.length == 0 {
		m.needsFrame = m.confirm
		m.conn.sendEnd(m)
		s.settleSend(m)
		return
	}
	m.rewind()
	m.needsFrame = m.needsFrame || m.packed || m.confirm
}

// rewind makes all of a send wait to be cut into pieces. To the code that cuts
// them, spans are holes that are left to fill.
func (m *message) rewind() {
	if m.cut, m.moved, m.holes = 0, 0, m.holes[:0]; m.role == messageRole || m.length == 0 {
		return
	}
	m.cut, m.holes = m.length, slices.Grow(m.holes, len(m.spans))
	for _, span := range slices.Backward(m.spans) {
		if span.Length > 0 {
			m.holes = append(m.holes, span)
		}
	}
}

// windowID returns how the frames and pieces of a send name the window that it goes to, or 0.
func (m *message) windowID() uint64 {
	if m.role == putRole && m.remote != nil {
		return m.remote.id
	}
	return 0
}

// pack puts as much of a send into frames as the stream has room for, and tells whether that was all.
func (s *session) pack(m *message) bool {
	const header = bufferSize + 8 + 4 // with the window's id, and the length of 0 that ends the chunks
	for len(m.holes) > 0 {
		if s.peer.Backlogged(packedBacklog) {
			return false
		}
		room := min(uint64(s.peer.PacketRoom()-header), m.length-m.moved+chunkHeader*uint64(len(m.holes)))
		b := order.AppendUint64(m.conn.frameFor(chunksFrame, m, header-bufferSize+int(room)), m.windowID())
		for len(m.holes) > 0 && room > chunkHeader {
			rest := m.holes[len(m.holes)-1]
			length := min(rest.Length, room-chunkHeader)
			b = order.AppendUint64(order.AppendUint32(b, uint32(length)), rest.Remote)
			b = append(b, unsafe.Slice((*byte)(unsafe.Add(m.data, rest.Local)), length)...)
			m.cutOff(length)
			m.moved, room = m.moved+length, room-chunkHeader-length
		}
		s.peer.Commit(order.AppendUint32(b, 0), wire.Urgent)
	}
	m.conn.sendEnd(m)
	return true
}

func (s *session) onChunks(r *wire.Reader) bool {
	m, window := s.readBuffer(r), r.Uint64()
	for length := uint64(r.Uint32()); length > 0; length = uint64(r.Uint32()) {
		offset, chunk := r.Uint64(), r.Take(length)
		if r.Bad() || m == nil || m.conn.err != nil || m.stopped != nil {
			continue
		}
		switch room, region := m.reach(window, offset, length); {
		case room == nil && m.role == incomingRole && s.hub.windows[window] == nil:
			m.stopped = errRevoked
		case room == nil || m.role == messageRole || m.whole || !s.hub.mayCopy(region):
			return false
		default:
			m.moved += uint64(copy(room, chunk))
		}
	}
	return true
}

// reach returns the part of this end's memory that the peer names for a receive
// record, and its region. It returns nil if the peer has no business there.
func (m *message) reach(window, offset, length uint64) ([]byte, *Region) {
	data, size, region := m.data, m.size, m.region
	switch m.role {
	case getRole:
		size = m.request.Buffers[0].Size
	case incomingRole:
		w := m.conn.writableWindow(window)
		if w == nil {
			return nil, nil
		}
		data, size, region = w.data(), uint64(w.region.Size), w.region
	}
	if length == 0 || !within(offset, length, size) {
		return nil, nil
	}
	return unsafe.Slice((*byte)(unsafe.Add(data, offset)), length), region
}

// sendEnd ends a put or a reply whose pieces cannot tell its end: it is empty, was
// packed or has been stopped.
func (c *Conn) sendEnd(m *message) {
	var failure wire.Kind
	if m.stopped != nil {
		failure = m.stopped.Kind
	}
	b := order.AppendUint32(c.frameFor(endFrame, m, 6), m.pieces)
	c.session.peer.Commit(append(b, byte(failure), wire.Flag(m.needsFrame)), wire.Urgent)
}

func (s *session) onEnd(r *wire.Reader) bool {
	m, pieces, failure, awaited := s.readBuffer(r), r.Uint32(), wire.Kind(r.Uint8()), r.Uint8() != 0
	if r.Bad() || m == nil || m.whole {
		return true
	}
	if m.role == messageRole {
		return false
	}
	if failure == 0 && m.stopped == nil && m.role == getRole && m.moved != m.size && m.conn.err == nil {
		return false
	}
	if failure != 0 && m.stopped == nil {
		if m.stopped = errCancelled; m.role == getRole {
			m.stopped = s.refusedGet(m, failure)
		} else if failure != wire.Revoked {
			m.conn.forgetSignals(m)
		}
	}
	if m.conn.err == nil {
		m.ended, m.total, m.needsFrame = true, pieces, awaited
		m.conn.checkEnded(m)
	}
	return true
}

// checkEnded passes a record that has had its end frame, once the last piece is in.
func (c *Conn) checkEnded(m *message) {
	switch {
	case m.whole || m.inFlight > 0:
	case m.report.pieces > 0: // it is counted again when the round ends
	case m.pieces == m.total || c.hub.traits.Tagged: // there, every piece has been in flight at this end
		c.pass(m)
	}
}
