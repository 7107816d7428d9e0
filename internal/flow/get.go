package flow

import (
	"fmt"
	"slices"

	"github.com/weft/weft/internal/wire"
)

// A get is an offer that names a window in place of a tag. The engine of the window's owner
// replies by sending the spans into the offered buffer, with no call from its program. So the
// NIC needs no RDMA read, and the owner can check every span.

const (
	spanSize      = 3 * 8
	spansPerFrame = (wire.MaxFrame - startSize - 4) / spanSize
)

func (c *Conn) get(m *message, t *Transfer) {
	h, s, spans := c.hub, c.session, t.spans()
	m.tag = t.Window
	var err error
	if m.size, err = measure(spans, m.request.Buffers[0].Size, MaxMessage); err != nil {
		c.complete(m, s.peer.Failure(wire.BadArgument, "cannot get: "+err.Error()))
		return
	}
	c.match(m)
	h.await(m, true)
	s.markTouchable(m)
	m.newTicket()
	m.number = c.offers
	c.offers++
	for some := range slices.Chunk(spans, spansPerFrame) {
		b := order.AppendUint32(c.frame(spansFrame, 4+spanSize*len(some)), uint32(len(some)))
		for _, span := range some {
			b = order.AppendUint64(order.AppendUint64(order.AppendUint64(b, span.Local), span.Remote), span.Length)
		}
		s.peer.Commit(b, wire.Urgent)
	}
	b := order.AppendUint32(order.AppendUint64(c.frame(getFrame, 17+s.waySize()), t.Window), m.ticket)
	b = append(order.AppendUint32(b, s.promise()), wire.Flag(h.mayCopy(m.region)))
	if h.traits.Tagged || m.size == 0 {
		b = append(b, 0)
	} else {
		b, err = s.appendTargets(b, m.region, m.data, 0)
	}
	s.peer.Commit(b, wire.Urgent)
	if m.position = s.peer.Position(); err != nil {
		c.abortOver("prepare the target of a get", err)
	}
}

func (s *session) onSpans(r *wire.Reader) bool {
	c := s.outbound.get(r.Uint32())
	encoded := r.Take(spanSize * uint64(r.Uint32()))
	if c == nil {
		return true
	}
	sided := c.oneSided()
	for ; len(encoded) > 0; encoded = encoded[spanSize:] {
		// What is local to the peer is remote here.
		sided.spans = append(sided.spans, Span{Remote: order.Uint64(encoded), Local: order.Uint64(encoded[8:]), Length: order.Uint64(encoded[16:])})
	}
	return len(sided.spans) <= MaxSpans
}

func (s *session) onGet(r *wire.Reader) bool {
	h := s.hub
	c, id, ticket, limit, mayCopy := s.outbound.get(r.Uint32()), r.Uint64(), r.Uint32(), r.Uint32(), r.Uint8() != 0
	targets, _, ok := s.readWay(r)
	if s.setLimit(limit); c == nil || !ok {
		return ok
	}
	// The limit is loose, since it also counts puts, sends, and gets that have just been cancelled.
	if c.state != open || c.touchable >= 4*MaxTransfers || h.full() {
		return false
	}
	m := h.newMessage(c)
	m.role, m.unusual, m.since = replyRole, true, h.node.Now()
	m.ticket, m.number, m.position = ticket, c.offers, s.peer.Delivered()
	m.spans, c.sided.spans = c.oneSided().spans, nil
	c.offers++
	setTargets(&m.targets, targets)
	if w := h.windows[id]; w == nil || w.out != c || w.closing {
		m.stopped = errRevoked
	} else if length, err := measure(m.spans, uint64(w.region.Size), MaxMessage); err != nil {
		m.stopped = errOutside
	} else {
		m.window, m.region, m.data, m.length = w, w.region, w.data(), length
		w.replies++
	}
	s.move(m, mayCopy)
	return true
}

var errOutside = &wire.Error{Kind: wire.BadArgument, Cause: "a span lies outside the window"}

// refusedGet is the error of a get whose reply the owner has stopped.
func (s *session) refusedGet(m *message, kind wire.Kind) *wire.Error {
	if kind == wire.BadArgument {
		return s.peer.Failure(kind, fmt.Sprintf("a span of a get lies outside its window %#x", m.tag))
	}
	return s.revoked(m.tag)
}

// recall asks the owner to stop its reply to a get.
func (c *Conn) recall(m *message) {
	c.session.peer.Commit(order.AppendUint32(c.frame(recallFrame, 4), m.number), wire.Urgent)
}

func (s *session) onRecall(r *wire.Reader) bool {
	c, number := s.outbound.get(r.Uint32()), r.Uint32()
	for m := range s.sends.all() {
		if m.conn == c && m.number == number && m.role == replyRole {
			c.stop(m, errCancelled)
			break
		}
	}
	return true
}
