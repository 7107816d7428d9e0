package wire

import (
	"fmt"

	"github.com/weft/weft/internal/queue"
)

// Listener collects connect requests until they are accepted.
type Listener struct {
	// Token is the caller's own number for the listener.
	Token uint32

	node     *Node
	id       uint32
	backlog  queue.Deque[*Conn]
	mismatch *Error // for the next Accept
}

// Listen returns a new listener and its encoded handle.
func (n *Node) Listen() (*Listener, []byte, error) {
	for n.lastListener++; n.listeners[n.lastListener] != nil; {
		n.lastListener++
	}
	h := Handle{incarnation: n.incarnation, secret: n.secret, listener: n.lastListener,
		process: n.config.Process, provider: n.config.Provider, host: n.config.Host}
	for i := range n.rails {
		h.addresses = append(h.addresses, n.rails[i].Frames)
	}
	encoded, err := h.encode()
	if err != nil {
		return nil, nil, err
	}
	l := &Listener{node: n, id: h.listener}
	n.listeners[l.id] = l
	return l, encoded, nil
}

// Pending tells whether Accept has something to return.
func (l *Listener) Pending() bool { return l.backlog.Len() > 0 || l.mismatch != nil }

// Accept opens the oldest pending connection. It returns nil, nil if there is none.
func (l *Listener) Accept() (*Conn, *Error) {
	if l.backlog.Len() == 0 {
		err := l.mismatch
		l.mismatch = nil
		return nil, err
	}
	c := l.backlog.Pop()
	l.node.backlog--
	c.state = open
	c.peer.commit(appendStart(c.peer.reserve(5), acceptFrame, c.id), urgent)
	return c, nil
}

const listenerClosed = "refused the connection: the listener is closed"

// Close rejects the pending requests. Later ones are rejected as they come.
func (l *Listener) Close() {
	for l.backlog.Len() > 0 {
		c := *l.backlog.At(0)
		c.abort(c.peer.failure(Refused, listenerClosed))
	}
	delete(l.node.listeners, l.id)
}

func (l *Listener) withdraw(c *Conn) {
	for i := range l.backlog.Len() {
		if *l.backlog.At(i) == c {
			l.backlog.Remove(i)
			l.node.backlog--
			return
		}
	}
}

// Dial asks a listener for a connection. With announce, the receiver hears of
// each message at once, and so can peek.
func (n *Node) Dial(h Handle, announce bool) (*Conn, *Error) {
	if h.provider != n.config.Provider {
		return nil, &Error{Kind: Incompatible, Peer: fmt.Sprintf("%s (process %d)", h.host, h.process),
			Cause: fmt.Sprintf("listens on the provider %s, and this end uses %s; set FI_PROVIDER alike on every host",
				h.provider, n.config.Provider)}
	}
	p := n.peers[h.incarnation]
	switch {
	case p != nil && p.secret != h.secret:
		return nil, &Error{Kind: BadArgument, Cause: "the handle is damaged: its secret is wrong"}
	case p == nil && len(n.peers) >= MaxPeers:
		return nil, &Error{Kind: Refused, Cause: fmt.Sprintf("a domain has at most %d peers", MaxPeers)}
	case p == nil:
		p = n.newPeer(h.incarnation, h.secret)
		for _, address := range h.addresses {
			p.addPath(address)
		}
		p.identify(h.host, h.process)
	}
	c := &Conn{node: n, outbound: true, listener: h.listener, announce: announce}
	p.dial(c)
	return c, nil
}

func (p *Peer) dial(c *Conn) {
	n := p.node
	for n.lastConn++; p.outbound.get(n.lastConn) != nil; {
		n.lastConn++
	}
	c.peer, c.id = p, n.lastConn
	p.outbound.add(c)
	p.pending++
	b := order.AppendUint32(appendStart(p.reserve(10+len(n.config.Protocol)), helloFrame, c.id), c.listener)
	p.commit(appendText(b, n.config.Protocol), urgent)
	if !p.established && p.probe == 0 {
		p.sendProbe()
	}
}

func (p *Peer) onHello(f *frame) bool {
	n := p.node
	l := n.listeners[f.listener]
	switch {
	case p.inbound.get(f.conn) != nil:
		return false
	case l == nil:
		p.sendClose(f.conn, false, Refused, true, listenerClosed)
	case n.backlog >= MaxBacklog:
		p.sendClose(f.conn, false, Refused, true,
			fmt.Sprintf("refused the connection: %d connect requests are pending already", MaxBacklog))
	case string(f.payload) != n.config.Protocol:
		cause := fmt.Sprintf("the protocols differ: the listener uses %s and the connector %s; set WEFT_PROTOCOL alike on every host",
			n.config.Protocol, printable(f.payload))
		p.sendClose(f.conn, false, Incompatible, true, cause)
		l.mismatch = p.failure(Incompatible, cause)
		n.report(l.mismatch)
		n.observer.Knocked(l)
	default:
		c := &Conn{node: n, peer: p, id: f.conn, state: knocking, listener: l.id}
		p.inbound.add(c)
		l.backlog.Push(c)
		n.backlog++
		n.observer.Knocked(l)
	}
	return true
}
