package wire

type connState uint8

const (
	dialing  connState = iota // the sending end waits for accept
	knocking                  // the receiving end waits in a listener's backlog
	open
	draining // it has failed, and the fabric may still touch its memory
	ended
)

// Conn is one end of a one-way connection. The end that dialled sends.
type Conn struct {
	// Token is the caller's own number for the connection.
	Token uint32

	node     *Node
	peer     *Peer
	id       uint32
	outbound bool
	state    connState
	err      *Error
	listener uint32
	announce bool // at once, because the receiver may be waiting to learn sizes

	// hungry says that small messages wait for offers, which therefore cannot wait for a ride.
	hungry bool

	nextBuffer uint32 // how many buffers have been offered
	pending    int    // sends or receive buffers
	held       int    // requests that wait for a frame to leave
	exposed    int

	// The sending end has unmatched sends or unused offers of one tag, never both.
	unmatched, offers, matched list
	ahead, silent              int // of unmatched: sent ahead; not even announced

	// Likewise the receiving end has arrivals or unclaimed buffers.
	buffers, arrivals, peeks list
	unreturned               int // credit in offers that have not left yet
	lastLength               uint64
	steady                   bool // the last two messages were bulk, and of that length
}

// Open tells whether the connection is established and has not failed.
func (c *Conn) Open() bool { return c.state == open }

// Ended tells whether the connection has failed and all its requests with it.
func (c *Conn) Ended() bool { return c.state == ended }

// PeerName names the other end: its host, process and address.
func (c *Conn) PeerName() string { return c.peer.name }

// Err returns why the connection failed, or nil.
func (c *Conn) Err() *Error { return c.err }

// Abort fails the connection at both ends, and drops what has arrived early.
// Its requests end once nothing can touch their memory.
func (c *Conn) Abort(kind Kind, cause string) {
	c.abort(c.peer.failure(kind, cause))
	c.dropArrivals()
}

// Reject is Abort for a request that the node never took. It warns of the cause,
// once for that request and all that fail with it.
func (c *Conn) Reject(kind Kind, cause string) {
	c.Abort(kind, cause)
	c.node.report(c.err)
}

func (c *Conn) abort(err *Error) {
	if c.err != nil {
		return
	}
	cause := err.Cause
	if err.Kind == Closed || err.Kind == Stopped {
		cause = "closed the connection"
		if c.pending > 0 {
			cause = "aborted the connection"
		}
	}
	c.peer.sendClose(c.id, c.outbound, err.Kind, c.exposed == 0, cause)
	c.fail(err, false)
}

func (p *Peer) sendClose(id uint32, outbound bool, failure Kind, quiet bool, cause string) {
	kind := receiverCloseFrame
	if outbound {
		kind = senderCloseFrame
	}
	cause = cause[:min(len(cause), longestReason)]
	b := append(appendStart(p.reserve(8+len(cause)), kind, id), byte(failure), flag(quiet))
	p.commit(appendText(b, cause), urgent)
}

func (c *Conn) onClose(f *frame) {
	kind := PeerClosed
	switch f.failure {
	case Refused, Truncated, Incompatible:
		kind = f.failure
	}
	c.fail(c.peer.failure(kind, printable(f.payload)), f.set)
}

// fail takes the connection out of use. senderQuiet means that the sending end
// has said that no piece is on its way.
func (c *Conn) fail(err *Error, senderQuiet bool) {
	n, p := c.node, c.peer
	c.err = err
	switch c.state {
	case dialing:
		p.pending--
		n.report(err)
	case knocking:
		n.listeners[c.listener].withdraw(c)
	}
	if c.outbound {
		p.outbound.remove(c)
	} else {
		p.inbound.remove(c)
	}
	p.activate() // so that it comes to rest, and is forgotten in time
	c.refundCredit()
	c.state = draining
	n.observer.Changed(c) // the cause is known before any request fails
	if c.held > 0 {
		c.releaseHeld()
	}
	if c.inFlight() || !c.outbound && !senderQuiet && c.exposed > 0 {
		p.fence(c)
		return
	}
	c.end()
}

func (c *Conn) inFlight() bool {
	for _, l := range [...]*list{&c.matched, &c.buffers} {
		for m := l.first; m != nil && c.exposed > 0; m = m.next {
			if m.InFlight > 0 {
				return true
			}
		}
	}
	return false
}

// refundCredit takes what was sent ahead off the books of both ends.
func (c *Conn) refundCredit() {
	for m := c.unmatched.first; m != nil; m = m.next {
		c.peer.credit += m.credit
	}
	for m := c.arrivals.first; m != nil; m = m.next {
		c.peer.spent -= m.credit
		m.credit = 0
	}
}

// releaseHeld ends requests whose frames may now never leave. A receive has
// its data all the same.
func (c *Conn) releaseHeld() {
	c.peer.held.Filter(func(h heldRequest) bool {
		switch {
		case h.conn != c:
			return true
		case c.outbound:
			c.finish(h.token, c.err)
		default:
			c.finish(h.token, nil)
		}
		return false
	})
	c.held = 0
}

// end fails what is left of the requests. Arrivals stay, for later receives.
func (c *Conn) end() {
	for _, l := range [...]*list{&c.matched, &c.unmatched, &c.offers, &c.buffers, &c.peeks} {
		for l.first != nil {
			if m := l.first; m.request != nil && !m.delivered {
				m.request.failed = true
			}
			c.complete(l, l.first)
		}
	}
	c.state = ended
	c.node.observer.Changed(c)
}

func (c *Conn) countRequest() {
	c.peer.pending++
	c.node.requests++
}

// begin counts a request, or fails it.
func (c *Conn) begin(token uint32, outbound bool, buffers []Buffer) *request {
	c.countRequest()
	if cause := c.refusal(outbound, buffers); cause != "" && c.err == nil {
		c.Abort(BadArgument, cause)
	}
	if c.err != nil && (outbound || c.outbound || !c.hasArrived(buffers)) {
		c.finish(token, c.err)
		return nil
	}
	if c.err == nil {
		c.peer.activate()
	}
	c.pending += len(buffers)
	return c.node.pools.request(token, len(buffers))
}

// complete disposes of a message, and ends its request if it was the last.
func (c *Conn) complete(from *list, m *Message) {
	if from != nil {
		from.remove(m)
	}
	if m.exposed {
		c.peer.carrier.Release(m)
		c.exposed--
		c.peer.exposed--
	}
	r := m.request
	c.node.pools.freeMessage(m)
	if r != nil {
		c.completePart(r)
	}
}

func (c *Conn) completePart(r *request) {
	c.pending--
	if r.remaining--; r.remaining > 0 {
		return
	}
	switch {
	case r.failed:
		c.finish(r.token, c.err)
	case r.needsFrame && c.err == nil:
		c.peer.hold(c, r.token)
	default:
		c.finish(r.token, nil)
	}
	c.node.pools.freeRequest(r)
}

func (c *Conn) finish(token uint32, err *Error) {
	c.peer.pending--
	c.node.requests--
	if err != nil {
		c.node.report(err)
	}
	c.node.observer.Finished(token, err)
}
