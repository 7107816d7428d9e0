package flow

import (
	"fmt"
	"unsafe"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// notice is what the sender has said of a message before it had an offer.
type notice struct {
	tag, length uint64
	id          uint64 // if it was announced
	payload     []byte // if it came ahead, and then not nil
	copyable    bool
}

// receive posts a buffer. A message that came ahead of it can be received even
// after the connection has failed.
func (c *Conn) receive(m *message) {
	c.lastID++
	m.id = uint64(c.lastID)
	c.seek(m, (*tagged).push)
}

// seek gives a buffer the oldest message that waits for it, or else queues it.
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
			c.offer(m, m.tag, 0) // for the record that the sender has left to absorb it
		}
		w := notice{early.tag, early.length, early.id, early.payload, early.copyable}
		if c.unlist(early); w.payload != nil && c.err == nil {
			c.session.refund(w.length)
		}
		c.claim(m, &w)
		h.free(early)
	}
}

// tooLong ends a peek, which tells its caller how much room the message needs.
func (c *Conn) tooLong(m *message, tag, length uint64) {
	c.match(m)
	m.tag, m.length = tag, length
	c.finishReceive(m)
}

// offerSize is the fixed part of an offer: tag, size, ticket, limit and delivery.
const offerSize = 8 + 8 + 4 + 4 + 1

// offer tells the sender of a buffer, of which pieces may fill room bytes.
func (c *Conn) offer(m *message, tag, room uint64) {
	h, s := c.hub, c.session
	small := int64(room) <= int64(h.config.EagerMax)
	if room == 0 || small && m.delivery != bulkOnly && (m.region == nil && h.traits.NeedsTargets || m.copyable) {
		m.delivery = copyOnly
	} else {
		s.markTouchable(m) // it may start a round, whose pause must come first
	}
	var g guess
	if m.touchable && h.traits.Tagged {
		g = s.makeGuess(m, room)
	}
	m.newTicket()
	m.number = c.offers
	c.offers++

	b := order.AppendUint64(order.AppendUint64(c.frame(offerFrame, offerSize+s.waySize()), tag), m.size)
	b = append(order.AppendUint32(order.AppendUint32(b, m.ticket), s.promise()), byte(m.delivery))
	var err error
	if m.touchable && !h.traits.Tagged {
		b, err = s.appendTargets(b, m.region, m.data, 0)
	} else {
		b = g.append(b)
	}
	// A message that can come ahead has no need of the offer, which can then wait for a ride.
	s.peer.Commit(b, wire.Urgency(c.announces || c.needsOffers || s.granted == 0 || !small))
	if m.position = s.peer.Position(); err != nil {
		c.abortOver("prepare a receive buffer", err)
	}
}

// The rest of an offer is the way to its buffer: a target on each rail, or under
// sendrecv at most one guess.
func (s *session) waySize() int { return 1 + 16*len(s.lanes) }

func (s *session) readWay(r *wire.Reader) (targets []byte, g guess, ok bool) {
	count := r.Uint8()
	switch {
	case count == 0:
	case s.hub.traits.Tagged:
		g = guess{tag: r.Uint64(), length: r.Uint32(), rail: int(r.Uint8())}
		return nil, g, g.rail < len(s.lanes) && g.length > 0
	default:
		targets = r.Take(16 * uint64(count))
	}
	return targets, g, count <= transport.MaxRails && !r.Bad()
}

// appendTargets leaves out a rail whose port is being replaced: the round that
// follows brings its key. Where memory has no keys, a window's id stands in for one.
func (s *session) appendTargets(b []byte, region *Region, data unsafe.Pointer, window uint64) (_ []byte, err error) {
	b = append(b, byte(len(s.lanes)))
	traits := &s.hub.traits
	for rail := range s.lanes {
		target := transport.Target{Key: window}
		if s.lanes[rail].port.open() || !traits.KeysFollowPort {
			if key, keyErr := region.key(rail, traits.NeedsTargets); keyErr != nil {
				err = keyErr
			} else if key.Valid {
				target = targetOf(data, key)
			}
		}
		b = order.AppendUint64(order.AppendUint64(b, target.Address), target.Key)
	}
	return b, err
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

// claim gives a buffer its message.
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

// fits fails the connection if a message is too long for its buffer.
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

// finishReceive ends a receive that has its message, unless the provider still
// holds its buffer for a guess.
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

func (s *session) onNeedOffers(r *wire.Reader) bool {
	if c, needsOffers := s.inbound.get(r.Uint32()), r.Uint8() != 0; c != nil {
		c.needsOffers = needsOffers
		s.peer.Hurry()
	}
	return true
}
