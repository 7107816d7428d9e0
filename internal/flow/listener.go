package flow

import (
	"fmt"

	"github.com/weft/weft/internal/base/queue"
	"github.com/weft/weft/internal/wire"
)

// MaxBacklog is the most connect requests pending in a domain.
const MaxBacklog = 1 << 16

// Listener collects connect requests until they are accepted.
type Listener struct {
	// Changed, if set, is called when Accept has something new to return. It must
	// not call back into the hub.
	Changed func()

	hub      *Hub
	id       uint32
	backlog  queue.Deque[*Conn]
	mismatch *wire.Error // for the next Accept
}

// Listen returns a new listener and its encoded handle.
func (h *Hub) Listen() (*Listener, []byte, error) {
	for h.lastListener++; h.listeners[h.lastListener] != nil; {
		h.lastListener++
	}
	handle, err := h.node.Handle(h.lastListener)
	if err != nil {
		return nil, nil, err
	}
	l := &Listener{hub: h, id: h.lastListener}
	h.listeners[l.id] = l
	return l, handle, nil
}

// Pending tells whether Accept has something to return.
func (l *Listener) Pending() bool { return l.backlog.Len() > 0 || l.mismatch != nil }

// Accept opens the oldest pending connection. It returns nil, nil if there is none.
func (l *Listener) Accept() (*Conn, *wire.Error) {
	h := l.hub
	if l.backlog.Len() == 0 {
		err := l.mismatch
		l.mismatch = nil
		return nil, err
	}
	if h.conns.full() {
		return nil, tooManyConns()
	}
	c := l.backlog.Pop()
	h.backlog--
	c.state, c.id = open, h.conns.add(c)
	c.session.peer.Commit(c.frame(acceptFrame, 0), wire.Urgent)
	return c, nil
}

func tooManyConns() *wire.Error {
	return &wire.Error{Kind: wire.Refused, Cause: fmt.Sprintf("a domain has at most %d connections", MaxConns)}
}

const listenerClosed = "refused the connection: the listener is closed"

// Close rejects the pending requests. Later ones are rejected as they come.
func (l *Listener) Close() {
	for l.backlog.Len() > 0 {
		(*l.backlog.At(0)).Abort(wire.Refused, listenerClosed)
	}
	delete(l.hub.listeners, l.id)
}

func (l *Listener) withdraw(c *Conn) {
	for i := range l.backlog.Len() {
		if *l.backlog.At(i) == c {
			l.backlog.Remove(i)
			l.hub.backlog--
			return
		}
	}
}

func (l *Listener) changed() {
	if l.Changed != nil {
		l.Changed()
	}
}

// Dial asks a listener for a connection. See [Conn] for what announces means.
func (h *Hub) Dial(handle wire.Handle, announces bool) (*Conn, *wire.Error) {
	if h.conns.full() {
		return nil, tooManyConns()
	}
	peer, err := h.node.Reach(handle)
	if err != nil {
		return nil, err
	}
	c := &Conn{hub: h, outbound: true, listener: handle.Listener, announces: announces}
	c.id, h.sendsAlone = h.conns.add(c), h.sendsAlone || announces
	sessionOf(peer).dial(c)
	return c, nil
}

func (s *session) dial(c *Conn) {
	h := s.hub
	for h.lastConn++; s.outbound.get(h.lastConn) != nil; {
		h.lastConn++
	}
	c.session, c.number = s, h.lastConn
	s.outbound.add(c)
	s.requests++
	b := order.AppendUint32(c.frame(helloFrame, 6), c.listener)
	s.peer.Commit(append(b, wire.Flag(c.announces), wire.Flag(h.traits.Tagged)), wire.Urgent)
}

func protocolName(tagged bool) string {
	if tagged {
		return "sendrecv"
	}
	return "rdma"
}

func (s *session) onHello(r *wire.Reader) bool {
	h := s.hub
	c := &Conn{hub: h, session: s, state: unaccepted, number: r.Uint32(), listener: r.Uint32(), announces: r.Uint8() != 0}
	switch l, tagged := h.listeners[c.listener], r.Uint8() != 0; {
	case r.Bad() || s.inbound.get(c.number) != nil:
		return false
	case l == nil:
		c.sendClose(wire.Refused, listenerClosed)
	case h.backlog >= MaxBacklog:
		c.sendClose(wire.Refused, fmt.Sprintf("refused the connection: %d connect requests are pending already", MaxBacklog))
	case tagged != h.traits.Tagged:
		cause := fmt.Sprintf("the protocols differ: the listener uses %s and the connector %s; set WEFT_PROTOCOL alike on every host",
			protocolName(h.traits.Tagged), protocolName(tagged))
		c.sendClose(wire.Incompatible, cause)
		l.mismatch = s.peer.Failure(wire.Incompatible, cause)
		h.node.Report(l.mismatch)
		l.changed()
	default:
		s.grant()
		s.inbound.add(c)
		l.backlog.Push(c)
		h.backlog++
		l.changed()
	}
	return true
}

func (s *session) onAccept(r *wire.Reader) bool {
	c := s.outbound.get(r.Uint32())
	if c == nil {
		return true
	}
	if c.state != dialing {
		return false
	}
	c.state = open
	s.requests--
	c.changed()
	return true
}
