package wire

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/transport"
)

// Peer is what a node shares with one other node: a stream of frames in each
// direction (stream.go), and a path on each rail that heartbeats watch
// (liveness.go, path.go). It is known by that node's incarnation, never by an
// address, so a new process is always a new peer.
type Peer struct {
	node    *Node
	session Session
	stream
	dirty, active bool // whether it is on the node's lists of those names
	established   bool // the peer has shown that it knows this end's token
	version       uint8
	gone          *Error // why it was dropped
	maxPacket     int
	paths         []*path // of the rails that both ends have
	liveness

	// Each end picks a token, and every packet carries a key made of both.
	token, theirToken   uint64
	inKey, outKey       uint64
	serial, theirSerial uint32 // tell a newer token from an older one

	incarnation, secret uint64
	name                string // for people: host, process and address
	host                string
	process             uint32

	blockedTicks int  // for how many ticks the network has refused its sends
	queuedIdle   bool // it is on the node's idle queue
	restingSince time.Duration
}

// Session is what the layer above keeps for one peer.
type Session interface {
	// Deliver reads one frame, acts on it, and tells whether it was legal.
	Deliver(kind uint8, from *Reader) bool
	// SendDue posts what is due, and tells whether the network pushed back.
	SendDue() (blocked bool)
	// Handed reports that packets have gone to the network, after [Peer.Hurry].
	Handed()
	Tick(step time.Duration)
	Need() Need
	// Requests returns how many requests and dials wait on the peer.
	Requests() int
	// End reports that the peer has been dropped. successor is not nil if the same node has
	// greeted this one afresh, which means that it never saw the latest frames.
	End(err *Error, successor Session)
}

// Need is how much a session depends on its peer. Each includes those before it.
type Need uint8

const (
	// Nothing lets the peer be forgotten.
	Nothing Need = iota
	// Connected means that there are connections, all idle.
	Connected
	// Waiting means that something fails if the peer has died.
	Waiting
	// Moving means that an answer is due within a round trip.
	Moving
)

// eagerRetryTicks is for how many ticks a send that the network refuses is
// tried again in every turn. After that it is tried once in each tick, so that
// a dead peer costs the others nothing.
const eagerRetryTicks = 3

func (n *Node) newPeer(incarnation, secret uint64) *Peer {
	n.lastSerial++
	p := &Peer{
		node: n, incarnation: incarnation, secret: secret,
		token: n.config.Random() | 1, serial: n.lastSerial, maxPacket: leastPacket,
	}
	p.session = n.config.NewSession(p)
	n.peers[incarnation] = p
	p.Activate()
	return p
}

func (p *Peer) identify(host string, process uint32) {
	p.host, p.process = host, process
	p.name = fmt.Sprintf("%s (process %d, %s)", host, process, p.address())
}

func (p *Peer) address() string { return p.node.config.Transport.FormatAddress(p.paths[0].address) }

// Session returns what NewSession made for the peer.
func (p *Peer) Session() Session { return p.session }

// Name returns the peer's host, process and address.
func (p *Peer) Name() string { return p.name }

// Established tells whether the peer has answered, so that its rails are known.
func (p *Peer) Established() bool { return p.established }

// Gone tells whether the peer has been dropped.
func (p *Peer) Gone() bool { return p.gone != nil }

// Wake has the peer's packets and its session's pieces sent at the end of this turn.
func (p *Peer) Wake() {
	if !p.dirty {
		p.dirty = true
		p.node.dirty = append(p.node.dirty, p)
	}
}

// Activate starts the peer's timers. They stop once nothing waits on it.
func (p *Peer) Activate() {
	if !p.active {
		p.active = true
		p.lastAnswer = p.node.now
		p.node.active = append(p.node.active, p)
	}
}

// waiting tells whether anything here depends on the peer being alive.
func (p *Peer) waiting() bool { return p.packets.Len() > 0 || p.session.Need() >= Waiting }

func (p *Peer) needsTicks() bool {
	if p.gone != nil {
		return p.session.Need() >= Waiting
	}
	return p.waiting() || p.owesAck() || p.owesGreetings || p.dirty || p.mending()
}

// rest is called when a peer no longer needs ticks. It frees one that has been dropped, and
// queues one without connections to be forgotten later.
func (p *Peer) rest() {
	if p.gone != nil {
		p.closeLinks()
		return
	}
	p.restingSince, p.blockedTicks = p.node.wall, 0
	if p.session.Need() == Nothing {
		p.queueIdle()
	}
}

func (p *Peer) closeLinks() {
	for _, path := range p.paths {
		if path.link != nil {
			path.link.Close()
			path.link = nil
		}
	}
}

func (p *Peer) queueIdle() {
	if !p.queuedIdle {
		p.queuedIdle = true
		p.node.idle.Push(idlePeer{p, p.node.wall})
	}
}

func (p *Peer) tick(step time.Duration) {
	if p.gone == nil {
		p.watch()
	}
	if p.gone == nil {
		p.tickStream()
	}
	p.session.Tick(step)
}

// sendDue sends what is due, and tells whether the network pushed back.
func (p *Peer) sendDue() (blocked bool) {
	blocked = p.session.SendDue()
	if p.gone != nil {
		return false
	}
	// A greeting that a dead rail refuses waits for the next tick.
	if p.greetNow {
		p.sendGreetings()
		p.greetNow = p.owesGreetings && !p.established
		blocked = blocked || p.greetNow
	}
	if p.SendFrames() {
		blocked = true
	}
	if !blocked {
		p.blockedTicks = 0
	}
	p.wasBlocked = blocked
	return blocked
}

// drop gives a peer up, and fails its connections. Its links stay open until its session's
// pieces have ended.
func (p *Peer) drop(err *Error, successor Session) {
	n := p.node
	p.forget()
	p.gone = err
	if n.lastHeard == p {
		n.lastHeard = nil
	}
	p.session.End(err, successor)
	p.discardStream()
	p.Activate()
}

// forget takes the peer out of the node's tables, unless a successor has its place.
func (p *Peer) forget() {
	if n := p.node; n.peers[p.incarnation] == p {
		delete(n.peers, p.incarnation)
	}
	delete(p.node.byKey, p.inKey)
}

// Failure returns an error that names the peer.
func (p *Peer) Failure(kind Kind, cause string) *Error {
	return &Error{Kind: kind, Peer: p.name, Cause: cause}
}

// Log logs an event under the peer's name.
func (p *Peer) Log(level slog.Level, text string) { p.node.config.Log(level, "peer "+p.name+": "+text) }

// Status describes a peer to an operator.
type Status struct {
	Host        string
	Process     uint32
	Address     string
	Incarnation uint64
	Silent      time.Duration // while something waits on it
	Down        transport.RailSet
	Gone        bool
}

// Status describes the peer.
func (p *Peer) Status() Status {
	status := Status{Host: p.host, Process: p.process, Incarnation: p.incarnation, Address: p.address(), Down: p.down, Gone: p.gone != nil}
	if p.gone == nil && p.waiting() {
		status.Silent = p.node.now - p.lastAnswer
	}
	return status
}
