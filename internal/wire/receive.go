package wire

import "fmt"

// Receive posts a group of buffers. Each takes the next message with its tag,
// and the request finishes when all have one. Messages that arrived before the
// connection failed can still be received.
func (c *Conn) Receive(token uint32, buffers []Buffer) {
	r := c.begin(token, false, buffers)
	if r == nil {
		return
	}
	for i := range buffers {
		m := c.node.pools.message(c)
		m.Buffer, m.request, m.index, m.since = buffers[i], r, uint8(i), c.node.now
		c.post(m)
	}
}

// hasArrived tells whether messages that were sent ahead can fill all buffers.
func (c *Conn) hasArrived(buffers []Buffer) bool {
	var taken [GroupMax]*Message
	for i := range buffers {
		m := c.arrivals.withTag(buffers[i].Tag)
		for _, earlier := range taken[:i] {
			if m == earlier && m != nil {
				m = (&list{first: m.next}).withTag(m.Tag)
			}
		}
		if m == nil || m.payload == nil || m.Length > buffers[i].Size || buffers[i].onDevice() {
			return false
		}
		taken[i] = m
	}
	return true
}

func (c *Conn) post(m *Message) {
	n := c.node
	arrival := c.arrivals.withTag(m.Tag)
	hasPayload := arrival != nil && arrival.payload != nil
	if c.err != nil && (!hasPayload || arrival.Length > m.Size) {
		// An earlier buffer of this group has just failed the connection.
		m.request.failed = true
		c.complete(nil, m)
		return
	}
	m.ID = c.nextBuffer
	c.nextBuffer++
	c.buffers.push(m)
	switch {
	case m.onDevice() || n.config.EagerMax < 0:
		m.delivery = bulkOnly
	case m.Region == nil && m.Size <= uint64(n.config.EagerMax):
		m.delivery = copyOnly
	}
	if c.err == nil && !c.offer(m, arrival) {
		return
	}
	if arrival == nil {
		if c.steady && c.lastLength <= m.Size && m.delivery != copyOnly {
			c.peer.expose(m)
			c.peer.carrier.Guess(m, c.lastLength)
		}
		return
	}
	c.arrivals.remove(arrival)
	c.peer.spent -= arrival.credit
	c.claim(m, arrival.Length, arrival.copyable, arrival.payload, hasPayload)
	n.pools.freeMessage(arrival)
}

// offer tells the sender of a buffer. If its message is here already, or is
// small enough to come ahead, the offer mostly returns credit. That can wait
// until the sender might run short.
func (c *Conn) offer(m, arrival *Message) bool {
	p := c.peer
	filled := arrival != nil && arrival.payload != nil
	var targets []Target
	if !filled && m.Size > 0 && m.delivery != copyOnly {
		writable, err := p.carrier.Expose(m, false)
		if err != nil {
			c.abort(&Error{Kind: Fabric, Peer: p.name, Cause: "prepare a receive buffer", Err: err})
			return false
		}
		if writable {
			p.expose(m)
			targets = m.Targets[:len(p.paths)]
		}
	}
	when := urgent
	comesAhead := arrival == nil && p.granted > 0 && !c.hungry && m.Size <= uint64(c.node.config.EagerMax)
	if filled || comesAhead {
		cost := int(m.Size) + messageCost
		if filled {
			cost = arrival.credit
		}
		if c.unreturned += cost; c.unreturned < returnBytes && m.ID%returnCount != 0 {
			when = lazy
		}
	}
	if when == urgent {
		c.unreturned = 0
	}
	b := appendMessage(p.reserve(longestOffer), offerFrame, c.id, m.ID, m.Tag, m.Size)
	p.commit(appendTargets(order.AppendUint32(append(b, byte(m.delivery)), m.Ticket), targets), when)
	return true
}

// Credit goes back at once when so much has gathered on a connection.
const (
	returnBytes = peerCredit / 16
	returnCount = maxAhead / 4
)

// claim gives a buffer its message, with the payload or without.
func (c *Conn) claim(m *Message, length uint64, copyable bool, payload []byte, hasPayload bool) {
	if length > m.Size {
		c.Abort(Truncated, fmt.Sprintf("a message of %d bytes with tag %d met a receive of only %d bytes", length, m.Tag, m.Size))
		return
	}
	m.Length, m.Sized, m.copyable = length, true, copyable
	switch {
	case hasPayload && length > 0 && m.delivery == bulkOnly:
		c.Abort(Violation, "a message was copied for a buffer that the CPU must not write")
	case hasPayload:
		copy(m.bytes(length), payload)
		if m.InFlight == 0 {
			c.filled(m)
			return
		}
		// The provider holds the buffer until a wrong guess has ended. Should the
		// connection end first, the message has still been received.
		m.delivered = true
		c.node.observer.Filled(m.request.token, int(m.index), m.Length, m.Tag)
		c.peer.carrier.Expect(m)
	case !m.copied():
		c.peer.expose(m)
		c.peer.carrier.Expect(m)
		c.peer.markDirty()
	}
}

func (c *Conn) filled(m *Message) {
	c.node.Counters.MessagesReceived++
	c.steady, c.lastLength = m.Length == c.lastLength && !m.copied(), m.Length
	c.node.observer.Filled(m.request.token, int(m.index), m.Length, m.Tag)
	c.complete(&c.buffers, m)
}

// fromSender acts on a frame, and tells whether it was legal.
func (c *Conn) fromSender(f *frame) bool {
	switch {
	case f.kind == senderCloseFrame:
		c.onClose(f)
		return true
	case c.state != open:
		return false
	case f.kind == hungerFrame:
		c.hungry, c.peer.hurry = f.set, true
		c.peer.markDirty()
		return true
	case f.kind == fillFrame:
		m := c.buffers.withID(f.buffer)
		if m == nil || m.Finished > 0 || m.delivered || m.Sized && !m.copied() {
			return false
		}
		c.claim(m, f.size, true, f.payload, true)
		return true
	case f.kind == confirmFrame:
		// Mostly the piece has overtaken this frame, and the buffer is gone.
		if m := c.buffers.withID(f.buffer); m != nil && !m.Sized {
			if m.Guess > 0 && f.size == uint64(m.Guess) {
				m.Started = 1
			}
			c.claim(m, f.size, false, nil, false)
		}
		return true
	}
	return c.onMessage(f)
}

// onMessage matches an ahead or announce frame, or keeps it for a later receive.
func (c *Conn) onMessage(f *frame) bool {
	ahead := f.kind == aheadFrame
	if m := c.unclaimed(f); m != nil {
		if ahead && m.Finished > 0 {
			return false
		}
		c.claim(m, f.size, ahead || f.set, f.payload, ahead)
		return true
	}
	p := c.peer
	arrival := c.node.pools.message(c)
	arrival.Tag, arrival.Length, arrival.copyable = f.tag, f.size, ahead || f.set
	c.arrivals.push(arrival)
	if ahead {
		arrival.payload, arrival.credit = c.node.pools.copyOf(f.payload), len(f.payload)+messageCost
		p.spent += arrival.credit
	}
	if p.spent > p.granted || c.arrivals.len > MaxRequests+maxAhead {
		return false
	}
	c.servePeeks()
	return true
}

func (c *Conn) unclaimed(f *frame) *Message {
	m := c.buffers.first
	for m != nil && (m.Sized || m.Tag != f.tag || before(m.ID, f.buffer)) {
		m = m.next
	}
	return m
}

func (c *Conn) dropArrivals() {
	for c.arrivals.first != nil {
		c.complete(&c.arrivals, c.arrivals.first)
	}
}

// rekey tells the sender the new keys of the buffers that it may write to.
func (c *Conn) rekey() {
	p := c.peer
	for m := c.buffers.first; m != nil; m = m.next {
		if !m.exposed {
			continue
		}
		writable, err := p.carrier.Expose(m, true)
		if err != nil {
			c.abort(&Error{Kind: Fabric, Peer: p.name, Cause: "register a receive buffer again", Err: err})
			return
		}
		if writable {
			b := order.AppendUint32(appendStart(p.reserve(longestOffer), rekeyFrame, c.id), m.ID)
			p.commit(appendTargets(b, m.Targets[:len(p.paths)]), urgent)
		}
	}
}
