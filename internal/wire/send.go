package wire

import "fmt"

// refusal returns what is wrong with a request, if anything.
func (c *Conn) refusal(outbound bool, buffers []Buffer) string {
	switch {
	case c.state == dialing:
		return "the connection is not established yet"
	case outbound != c.outbound:
		return "a connection carries messages only from the end that dialled to the end that accepted"
	case c.pending+len(buffers) > MaxRequests:
		return fmt.Sprintf("at most %d messages may be pending on a connection", MaxRequests)
	}
	for i := range buffers {
		if b := &buffers[i]; b.Size > MaxMessage {
			return fmt.Sprintf("a buffer of %d bytes is above the limit of %d", b.Size, MaxMessage)
		} else if b.Size > 0 && b.Data == nil {
			return fmt.Sprintf("a buffer of %d bytes has no address", b.Size)
		}
	}
	return ""
}

// Send sends a message to the oldest unfilled receive buffer with its tag.
func (c *Conn) Send(token uint32, buffer Buffer) {
	r := c.begin(token, true, []Buffer{buffer})
	if r == nil {
		return
	}
	n, p := c.node, c.peer
	m := c.offers.withTag(buffer.Tag)
	offered := m != nil
	if !offered {
		m = n.pools.message(c)
	}
	room := m.Size
	m.Buffer, m.Length, m.Sized, m.request, m.since = buffer, buffer.Size, true, r, n.now
	m.copyable = int64(m.Length) <= int64(n.config.EagerMax) && !m.onDevice()
	n.Counters.MessagesSent++

	if offered {
		c.offers.remove(m) // the offer becomes the message
		c.transmit(m, room)
		return
	}
	behindSilent := c.silent > 0 && c.hasSilent(m.Tag)
	c.unmatched.push(m)
	switch cost := int(m.Length) + messageCost; {
	case !behindSilent && m.copyable && cost <= p.credit && c.ahead < maxAhead:
		// The message stays behind, without its request, to absorb the offer.
		p.credit -= cost
		c.ahead++
		c.sendCopy(aheadFrame, c.nextBuffer, m)
		m.credit, m.request, m.Buffer = cost, nil, Buffer{Tag: m.Tag}
		c.completePart(r)
		c.setHungry(c.hungry && c.unmatched.len > c.ahead)
		return
	case !behindSilent && (c.announce || !m.copyable && p.carrier.NeedsAnnounce(m.Length)):
		c.sendAnnounce(c.nextBuffer, m)
	default:
		c.silent++
	}
	c.setHungry(c.hungry || m.Length <= MaxEager)
}

func (c *Conn) setHungry(hungry bool) {
	if p := c.peer; hungry != c.hungry {
		c.hungry = hungry
		p.commit(append(appendStart(p.reserve(6), hungerFrame, c.id), flag(hungry)), urgent)
	}
}

// hasSilent tells whether a send waits that the receiver has not heard of.
// Later ones with its tag must wait too, or they would take its buffer.
func (c *Conn) hasSilent(tag uint64) bool {
	for m := c.unmatched.last; m != nil; m = m.prev {
		if m.Tag == tag {
			return m.request != nil && !m.Announced
		}
	}
	return false
}

// copied tells whether a matched message travels in a frame. Both ends decide alike.
func (m *Message) copied() bool {
	return m.Length == 0 || m.delivery == copyOnly || m.copyable && m.delivery != bulkOnly
}

// transmit starts a send that has been matched with a buffer of room bytes.
func (c *Conn) transmit(m *Message, room uint64) {
	p := c.peer
	if m.Length <= room && m.copied() && m.Length <= MaxEager && (m.Length == 0 || !m.onDevice()) {
		c.sendCopy(fillFrame, m.ID, m)
		c.complete(nil, m)
		return
	}
	c.matched.push(m)
	if m.Length <= room && m.copied() {
		c.Abort(BadArgument, "the message cannot be copied, and the receive buffer is not registered")
		return
	}
	switch {
	case m.Announced:
	case m.Length <= room && p.carrier.Guessed(m):
		// The receiver needs this only to notice that the piece was lost.
		p.commit(appendMessage(p.reserve(messageHeaderSize), confirmFrame, c.id, m.ID, m.Tag, m.Length), lazy)
	case m.Length > room || p.carrier.NeedsAnnounce(m.Length):
		// A message that does not fit is only announced: the receiver fails the connection.
		c.sendAnnounce(m.ID, m)
	}
	if m.Length <= room {
		p.expose(m)
		p.carrier.Send(m)
	}
	p.markDirty()
}

func (c *Conn) sendCopy(kind frameKind, buffer uint32, m *Message) {
	p := c.peer
	b := appendMessage(p.reserve(messageHeaderSize+int(m.Length)), kind, c.id, buffer, m.Tag, m.Length)
	p.commit(append(b, m.bytes(m.Length)...), urgent)
	p.lastData = p.nextSequence()
	m.request.needsFrame = true
}

func (c *Conn) sendAnnounce(buffer uint32, m *Message) {
	p := c.peer
	b := appendMessage(p.reserve(messageHeaderSize+1), announceFrame, c.id, buffer, m.Tag, m.Length)
	p.commit(append(b, flag(m.copyable)), urgent)
	m.Announced = true
}

// fromReceiver acts on a frame, and tells whether it was legal.
func (c *Conn) fromReceiver(f *frame) bool {
	switch {
	case f.kind == receiverCloseFrame:
		c.onClose(f)
	case f.kind == acceptFrame && c.state == dialing:
		c.state = open
		c.peer.pending--
		c.node.observer.Changed(c)
	case c.state != open:
		return false
	case f.kind == offerFrame:
		return c.onOffer(f)
	case f.kind == rekeyFrame:
		// A message that was copied or sent ahead has no use for keys.
		for _, l := range [...]*list{&c.matched, &c.offers} {
			if m := l.withID(f.buffer); m != nil {
				copy(m.Targets[:], f.targets[:f.railCount])
			}
		}
	case f.kind == receivedFrame:
		m := c.matched.withID(f.buffer)
		if m == nil || !m.exposed {
			return false
		}
		if m.delivered = true; m.InFlight == 0 {
			c.complete(&c.matched, m)
		}
	default:
		return false
	}
	return true
}

func (c *Conn) onOffer(f *frame) bool {
	if f.buffer != c.nextBuffer || c.offers.len >= MaxRequests {
		return false
	}
	c.nextBuffer++
	m := c.unmatched.withTag(f.tag)
	if m != nil && m.request == nil {
		c.peer.credit += m.credit
		c.ahead--
		c.complete(&c.unmatched, m)
		return true
	}
	waiting := m != nil
	if !waiting {
		m = c.node.pools.message(c)
		m.Tag, m.Size = f.tag, f.size
	}
	m.ID, m.delivery, m.Ticket = f.buffer, f.delivery, f.ticket
	copy(m.Targets[:], f.targets[:f.railCount])
	if waiting {
		if !m.Announced {
			c.silent--
		}
		c.unmatched.remove(m)
		c.transmit(m, f.size)
	} else {
		c.offers.push(m)
	}
	return true
}

func (p *Peer) onPull(f *frame) bool {
	if f.pull.Rail >= len(p.paths) || p.round.peerPaused || f.pull.Length > p.maxPiece {
		return false
	}
	var m *Message
	switch c := p.outbound.get(f.conn); {
	case c == nil:
	case f.pull.Guess:
		// An offer that has been matched already has had its announcement, or its copy.
		if m = c.offers.withID(f.buffer); m != nil {
			p.expose(m)
		}
	default:
		m = c.matched.withID(f.buffer)
		if m == nil || !m.exposed || f.pull.Offset+uint64(f.pull.Length) > m.Length {
			return false
		}
	}
	p.activate()
	p.markDirty()
	return p.carrier.Serve(m, f.pull)
}
