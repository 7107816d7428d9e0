package flow

import (
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// send starts a send. If the receiver's offer is here already, the message leaves at once.
// Otherwise a small message is sent ahead of its offer, if there is credit for it, and any
// other message waits for onOffer.
func (c *Conn) send(r *Request, region *Region) {
	h, b := c.hub, &r.Buffers[0]
	m := c.heard.oldest(b.Tag)
	offered := m != nil
	if offered {
		c.unlist(m) // the offer's record becomes the message's
	} else {
		m = h.newMessage(c)
	}
	c.adopt(m, r, 0, region)
	if c.err != nil {
		c.complete(m, c.err)
		return
	}
	m.length = b.Size
	m.copyable = int64(m.length) <= int64(h.config.EagerMax) && !m.onDevice()
	h.Counters.MessagesSent++
	switch {
	case offered:
		c.transmit(m)
	case m.copyable && !c.behindAnother(m.tag) && c.session.spend(m.length):
		c.sendAhead(m)
	default:
		c.wait(m)
	}
}

// behindAnother tells whether an earlier send with this tag still waits for its offer. A later
// send must then wait too, or it would fill the buffer that is meant for the earlier one.
func (c *Conn) behindAnother(tag uint64) bool {
	if c.waiting == 0 || c.announces {
		return false
	}
	oldest := c.posted.oldest(tag)
	return oldest != nil && oldest.tagOlder.request != nil
}

// sendAhead copies a small message into a frame, without waiting for its offer.
func (c *Conn) sendAhead(m *message) {
	// The frame says how many offers this end has seen. The message goes to the oldest
	// buffer with its tag that is not among those.
	b := order.AppendUint32(c.frame(aheadFrame, aheadSize-startSize+int(m.length)), c.offers)
	b = order.AppendUint32(order.AppendUint64(b, m.tag), uint32(m.length))
	c.session.peer.Commit(append(b, m.bytes(m.length)...), wire.Urgent)
	if !c.announces {
		// That buffer's offer will come all the same. A record without a request stays
		// behind to absorb it, so that no later send is matched with it.
		absorber := c.hub.newMessage(c)
		absorber.tag, absorber.place = m.tag, posted
		c.posted.push(absorber)
		c.setNeedsOffers(c.needsOffers && c.waiting > 0)
	}
	c.finishWithFrame(m)
}

// finishWithFrame ends a send once the latest frame, which carries its message, has been
// handed to the network. Ending it sooner could strand the frame, because the caller may never
// call again.
func (c *Conn) finishWithFrame(m *message) {
	s := c.session
	m.place, m.position = leaving, s.peer.Position()
	s.leaving.push(m)
	s.peer.Linger()
	s.peer.Hurry()
}

// wait queues a send until its offer comes. On a connection that announces, it also tells the
// receiver of the message.
func (c *Conn) wait(m *message) {
	c.posted.push(m)
	m.place = posted
	c.waiting++
	c.hub.await(m, true)
	if !c.announces {
		c.setNeedsOffers(c.needsOffers || m.length <= MaxEager && c.session.mayGoAhead)
		return
	}
	c.lastID++
	m.id = uint64(c.lastID)<<32 | uint64(m.index)
	b := order.AppendUint64(order.AppendUint64(c.frame(announceFrame, 3*8+1), m.id), m.tag)
	c.session.peer.Commit(append(order.AppendUint64(b, m.length), wire.Flag(m.copyable)), wire.Urgent)
}

// setNeedsOffers tells the receiver whether small sends are waiting. The receiver delays its
// offers of small buffers otherwise, since small messages usually go ahead of them.
func (c *Conn) setNeedsOffers(needsOffers bool) {
	if needsOffers != c.needsOffers {
		c.needsOffers = needsOffers
		c.session.peer.Commit(append(c.frame(needOffersFrame, 1), wire.Flag(needsOffers)), wire.Urgent)
	}
}

// onOffer matches an offer with the send that waits for it, or keeps the offer for a later
// send.
func (s *session) onOffer(r *wire.Reader) bool {
	fixed := r.Take(4 + offerSize)
	targets, g, ok := s.readWay(r)
	if fixed == nil || !ok {
		return false
	}
	c, tag := s.outbound.get(order.Uint32(fixed)), order.Uint64(fixed[4:])
	s.setLimit(order.Uint32(fixed[24:]))
	if c == nil {
		return s.takeGuess(g, nil)
	}
	if c.state != open || c.heard.len >= MaxRequests {
		return false
	}
	c.offers++
	m := c.waitingFor(tag)
	switch {
	case m == nil && c.announces: // its send was withdrawn
		return s.takeGuess(g, nil)
	case m == nil:
		m = s.hub.newMessage(c)
		m.tag, m.place = tag, heard
		c.heard.push(m)
		s.hub.offers++
	case m.request == nil:
		c.complete(m, nil)
		return s.takeGuess(g, nil)
	}
	m.size, m.ticket, m.delivery = order.Uint64(fixed[12:]), order.Uint32(fixed[20:]), delivery(fixed[28])
	m.number, m.position = c.offers-1, s.peer.Delivered()
	setTargets(&m.targets, targets)
	if ok = s.takeGuess(g, m); m.request != nil {
		c.unlist(m)
		s.hub.await(m, false)
		c.transmit(m)
	}
	return ok
}

// waitingFor returns the send that an offer is for. Where messages are announced,
// an offer has the announcement's id in place of a tag.
func (c *Conn) waitingFor(tag uint64) *message {
	if !c.announces {
		return c.posted.oldest(tag)
	}
	if index := uint32(tag); int(index) < len(c.hub.messages) {
		if m := c.hub.messages[index]; m.conn == c && m.id == tag && m.place == posted {
			return m
		}
	}
	return nil
}

func setTargets(targets *[transport.MaxRails]transport.Target, encoded []byte) {
	for rail := 0; len(encoded) >= 16; rail, encoded = rail+1, encoded[16:] {
		targets[rail].Address, targets[rail].Key = order.Uint64(encoded), order.Uint64(encoded[8:])
	}
}

// transmit starts a send that has been matched with a buffer. A small message is copied into a
// frame here, and a large one is queued for startPieces in pieces.go.
func (c *Conn) transmit(m *message) {
	s := c.session
	copied := m.length == 0 || m.delivery == copyOnly || m.copyable && m.delivery != bulkOnly
	if m.length <= m.size && !copied {
		s.enqueue(m)
		return
	}
	s.declineGuess(m)
	switch {
	case m.length > m.size:
		// The receiver fails the connection, and so both ends learn why.
		c.match(m)
		c.sendSize(m, 0)
	case m.length > MaxEager || m.length > 0 && m.onDevice():
		c.match(m)
		c.Abort(wire.BadArgument, "the message cannot be copied, and the receive buffer is not registered")
	default:
		b := order.AppendUint32(c.frameFor(fillFrame, m, 4+int(m.length)), uint32(m.length))
		s.peer.Commit(append(b, m.bytes(m.length)...), wire.Urgent)
		c.finishWithFrame(m)
	}
}
