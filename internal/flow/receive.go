package flow

import (
	"fmt"

	"github.com/weft/weft/internal/wire"
)

// notice is what a sender has said of a message for which it had no offer: either the whole
// message, sent ahead, or its announcement.
type notice struct {
	tag, length uint64
	id          uint64 // if it was announced
	payload     []byte // if it came ahead, and then not nil
	copyable    bool
}

// receive posts a receive buffer. A message that came ahead of it can be received even after
// the connection has failed.
func (c *Conn) receive(m *message) {
	c.lastID++
	m.id = uint64(c.lastID)
	c.seek(m, (*tagged).push)
}

// seek gives a buffer the oldest message that waits for it. If there is none, it queues the
// buffer and, unless messages are announced, offers it to the sender.
func (c *Conn) seek(m *message, queue func(*tagged, *message)) {
	h := c.hub
	if m.delivery = eitherWay; m.onDevice() || h.config.EagerMax < 0 {
		m.delivery = bulkOnly
	}
	early := c.heard.first
	if m.tag != AnyTag || !c.announces {
		early = c.heard.oldest(m.tag)
	}
	switch {
	case c.err != nil && (early == nil || early.payload == nil):
		c.complete(m, c.err)
	case early == nil:
		queue(&c.posted, m)
		m.place = posted
		if h.await(m, m.delivery != bulkOnly || c.announces); !c.announces {
			c.offer(m, m.tag, m.size)
		}
	case early.length > m.size && m.request.Op == Peek:
		c.tooLong(m, early.tag, early.length)
	default:
		if !c.announces && c.err == nil {
			c.offer(m, m.tag, 0) // the sender expects this offer; see sendAhead
		}
		w := notice{early.tag, early.length, early.id, early.payload, early.copyable}
		if c.unlist(early); w.payload != nil && c.err == nil {
			c.session.refund(w.length)
		}
		c.claim(m, &w)
		h.free(early)
	}
}

// tooLong ends a peek whose buffer is too small. The request reports the message's length, and
// the message stays queued.
func (c *Conn) tooLong(m *message, tag, length uint64) {
	c.match(m)
	m.tag, m.length = tag, length
	c.finishReceive(m)
}

func (s *session) onAhead(r *wire.Reader) bool {
	c, first, w := s.inbound.get(r.Uint32()), r.Uint32(), notice{tag: r.Uint64(), length: uint64(r.Uint32()), copyable: true}
	if w.payload = r.Take(w.length); r.Bad() || !s.charge(w.length) {
		return false
	}
	if c == nil || c.err != nil {
		s.refund(w.length)
		return true
	}
	// The sender has matched every buffer of this tag whose offer it had seen.
	for m := c.posted.oldest(w.tag); m != nil && !c.announces && before(m.number, first); m = c.posted.oldest(w.tag) {
		c.match(m)
	}
	return c.hear(&w)
}

func (s *session) onAnnounce(r *wire.Reader) bool {
	c, w := s.inbound.get(r.Uint32()), notice{id: r.Uint64(), tag: r.Uint64(), length: r.Uint64(), copyable: r.Uint8() != 0}
	if c == nil || c.err != nil {
		return true
	}
	return !r.Bad() && c.announces && w.length <= MaxMessage && c.hear(&w)
}

// hear gives a message to the oldest buffer that waits for it, or keeps it for a
// later one. It tells whether the sender has stayed within its limits.
func (c *Conn) hear(w *notice) bool {
	h := c.hub
	if c.state != open {
		return false
	}
	for m := c.taker(w.tag); m != nil; m = c.taker(w.tag) {
		if w.length > m.size && m.request.Op == Peek {
			c.tooLong(m, w.tag, w.length)
			continue
		}
		if w.payload != nil {
			c.session.refund(w.length)
		}
		c.claim(m, w)
		return true
	}
	early := h.newMessage(c)
	early.tag, early.length, early.id, early.copyable, early.place = w.tag, w.length, w.id, w.copyable, heard
	if w.payload != nil {
		early.payload, early.unusual = h.payloads.Copy(w.payload), true
	}
	c.heard.push(early)
	return c.heard.len <= MaxRequests+peerCredit/messageCost
}

// taker returns the oldest buffer that would take a message with a tag, or nil.
func (c *Conn) taker(tag uint64) *message {
	m := c.posted.oldest(tag)
	if c.announces {
		if wild := c.posted.oldest(AnyTag); wild != nil && (m == nil || before(uint32(wild.id), uint32(m.id))) {
			return wild
		}
	}
	return m
}

// claim matches a buffer with a message. It copies a message that came ahead, and offers the
// buffer for one that was announced.
func (c *Conn) claim(m *message, w *notice) {
	c.match(m)
	m.tag = w.tag
	switch {
	case !c.fits(m, w.length):
	case w.payload != nil:
		c.fill(m, w.payload)
	default:
		m.id, m.length, m.sized, m.copyable = w.id, w.length, true, w.copyable
		c.offer(m, w.id, w.length)
	}
}

// fits tells whether a message fits its buffer, and fails the connection if it does not.
func (c *Conn) fits(m *message, length uint64) bool {
	if length > m.size {
		c.failWith(m, wire.Truncated, fmt.Sprintf("a message of %d bytes with tag %d met a receive of only %d bytes", length, m.tag, m.size))
		return false
	}
	return true
}

// failWith aborts the connection over one of its buffers, which may have been
// posted after the connection had ended for another reason.
func (c *Conn) failWith(m *message, kind wire.Kind, cause string) {
	if c.state == ended {
		c.complete(m, c.err)
	} else {
		c.Abort(kind, cause)
	}
}

func (s *session) onFill(r *wire.Reader) bool {
	m := s.readBuffer(r)
	payload := r.Take(uint64(r.Uint32()))
	if m == nil || m.conn.err != nil {
		return true
	}
	if r.Bad() || m.pieces > 0 || m.whole || m.role != messageRole {
		return false
	}
	if c := m.conn; c.fits(m, uint64(len(payload))) {
		c.fill(m, payload)
	}
	return true
}

func (c *Conn) fill(m *message, payload []byte) {
	if len(payload) > 0 && (m.onDevice() || c.hub.config.EagerMax < 0) {
		c.failWith(m, wire.Violation, "a message was copied for a buffer that the CPU must not write")
		return
	}
	m.length, c.steady = uint64(copy(m.bytes(m.size), payload)), false
	c.hub.Counters.MessagesReceived++
	c.finishReceive(m)
}

// finishReceive ends a receive that has its whole message. If the buffer is still posted to
// the provider as a guess, the end waits for that operation, and receiveEnded calls this
// again.
func (c *Conn) finishReceive(m *message) {
	if m.whole = true; m.role == messageRole {
		b := &m.request.Buffers[m.slot]
		b.Size, b.Tag = m.length, m.tag
	}
	switch {
	case m.inFlight > 0:
		m.since = c.hub.node.Now() // see watchReceives
		c.match(m)
	case m.role == incomingRole:
		c.arrivedWhole(m)
	default:
		c.complete(m, m.failure())
	}
}
