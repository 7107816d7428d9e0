package wire

// Peek waits for a message with the buffer's tag, or with any, and offers the
// buffer only once it knows that the message fits. If it does not, the request
// reports the message's size and tag, and the message stays queued.
func (c *Conn) Peek(token uint32, buffer Buffer, anyTag bool) {
	c.countRequest()
	if cause := c.refusal(false, []Buffer{buffer}); cause != "" && c.err == nil {
		c.Abort(BadArgument, cause)
	}
	c.pending++
	m := c.node.pools.message(c)
	m.Buffer, m.anyTag, m.since = buffer, anyTag, c.node.now
	m.request = c.node.pools.request(token, 1)
	c.peeks.push(m)
	switch {
	case c.servePeek(m):
	case c.err != nil:
		m.request.failed = true
		c.complete(&c.peeks, m)
	default:
		c.peer.activate()
	}
}

// CancelPeek ends the waiting peek whose token is wanted, and tells whether there
// was one. The connection is unharmed.
func (c *Conn) CancelPeek(wanted func(token uint32) bool) bool {
	for m := c.peeks.first; m != nil; m = m.next {
		if token := m.request.token; wanted(token) {
			c.node.pools.freeRequest(m.request)
			m.request = nil
			c.pending--
			c.complete(&c.peeks, m)
			c.finish(token, errCancelled)
			return true
		}
	}
	return false
}

var errCancelled = &Error{Kind: Closed, Cause: "the receive was cancelled"}

func (c *Conn) servePeeks() {
	for m := c.peeks.first; m != nil && c.err == nil; {
		next := m.next
		c.servePeek(m)
		m = next
	}
}

func (c *Conn) servePeek(m *Message) bool {
	arrival := c.arrivals.first
	if !m.anyTag {
		arrival = c.arrivals.withTag(m.Tag)
	}
	switch {
	case arrival == nil:
		return false
	case arrival.Length > m.Size:
		c.node.observer.Filled(m.request.token, 0, arrival.Length, arrival.Tag)
		c.complete(&c.peeks, m)
	default:
		c.peeks.remove(m)
		m.Tag = arrival.Tag
		c.post(m)
	}
	return true
}
