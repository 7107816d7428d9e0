package wire

import (
	"fmt"
	"log/slog"
	"time"
)

// Peer is what a node shares with one other node. It is known by that node's
// incarnation, never by an address, so a new process is always a new peer.
type Peer struct {
	node    *Node
	carrier Carrier
	name    string // for people: host, process and address
	host    string
	process uint32

	incarnation, secret uint64
	// Each end picks a token, and every packet carries a key made of both. The
	// peer is established once it has shown that it knows ours.
	token, theirToken   uint64
	inKey, outKey       uint64
	serial, theirSerial uint32
	established         bool
	version             uint8
	gone                *Error // why the peer was dropped

	maxPacket int
	maxPiece  uint32
	speeds    []uint32
	paths     []path // of the rails that both ends have
	stream
	liveness
	round round

	outbound, inbound connTable
	doomed            []doomedConn
	pending           int // requests and dials that wait on the peer
	exposed           int // messages whose memory the fabric may touch

	credit         int // left to send ahead
	granted, spent int // the peer's credit here

	dirty, active, acking bool // on the node's lists
	blockedTicks          int
	queuedIdle            bool
	restingSince          time.Duration
}

// longMessage takes several times longer to post than a packet, where posting copies.
const longMessage = 128 << 10

// eagerRetryTicks is for how many ticks a send that the network refuses is
// tried again in every turn. After that it is tried once in each tick, so that
// a dead peer costs the others nothing.
const eagerRetryTicks = 3

func (n *Node) newPeer(incarnation, secret uint64) *Peer {
	n.lastSerial++
	p := &Peer{
		node: n, incarnation: incarnation, secret: secret,
		token: n.config.Random() | 1, serial: n.lastSerial,
		maxPacket: leastPacket,
		granted:   min(peerCredit, n.creditLeft),
		// Peers start as if both had paused, so that the first resume brings the addresses.
		round: round{paused: true, peerPaused: true},
	}
	n.creditLeft -= p.granted
	p.carrier = n.config.NewCarrier(p)
	n.peers[incarnation] = p
	p.activate()
	return p
}

func (p *Peer) identify(host string, process uint32) {
	p.host, p.process = host, process
	p.name = fmt.Sprintf("%s (process %d, %s)", host, process,
		p.node.network.FormatAddress(p.paths[0].routes[FramePort].Address))
}

// addPath adds the path on the next rail, if this node has one.
func (p *Peer) addPath(address string) {
	if len(p.paths) < len(p.node.rails) {
		if admit := p.node.config.Admit; admit != nil {
			admit(len(p.paths), address)
		}
		p.paths = append(p.paths, path{routes: [3]Route{FramePort: {Address: address}, ScoutPort: {Address: address}}})
	}
}

func (p *Peer) connections() int { return p.outbound.len() + p.inbound.len() }

func (p *Peer) markDirty() {
	if !p.dirty {
		p.dirty = true
		p.node.dirty = append(p.node.dirty, p)
	}
}

// activate starts the peer's timers.
func (p *Peer) activate() {
	if !p.active {
		p.active = true
		p.lastAnswer = p.node.now
		p.node.active = append(p.node.active, p)
	}
}

// waiting tells whether anything here depends on the peer being alive.
func (p *Peer) waiting() bool {
	return p.pending > 0 || p.packets.Len() > 0 || p.established && p.round.paused || p.carrierBusy()
}

func (p *Peer) needsTicks() bool {
	if p.gone != nil {
		return len(p.round.draining) > 0 || p.carrierBusy()
	}
	return p.waiting() || p.owesAck > 0 || p.owesGreetings || p.dirty
}

// rest follows the last tick that a peer needed.
func (p *Peer) rest() {
	if p.gone != nil {
		p.forgetRoutes()
		return
	}
	p.restingSince, p.blockedTicks = p.node.uptime, 0
	if p.connections() == 0 {
		p.queueIdle()
	}
}

func (p *Peer) queueIdle() {
	if !p.queuedIdle {
		p.queuedIdle = true
		p.node.idle.Push(idlePeer{p, p.node.uptime})
	}
}

func (p *Peer) forgetRoutes() {
	for rail := range p.paths {
		for port := range p.paths[rail].routes {
			p.node.network.Forget(rail, Port(port), &p.paths[rail].routes[port])
		}
	}
}

func (p *Peer) tick(step time.Duration) {
	if p.gone == nil {
		p.watch()
	}
	if p.gone == nil {
		p.watchTransfers(step)
		p.logSlowRequests()
		p.tickStream()
	}
	p.tickRound()
}

// flush sends what is due, and tells whether the network pushed back.
func (p *Peer) flush() (blocked bool) {
	if len(p.doomed) > 0 {
		p.failDoomed()
	}
	if p.round.paused || len(p.round.draining) > 0 {
		p.advanceRound()
	}
	if p.gone != nil {
		return false
	}
	// Offers go ahead of long pieces, so that the peer can start its own before it
	// turns to copying these. A refusal is met again below.
	if p.hurry && p.exposed > 0 {
		if oldest, _ := p.carrier.Oldest(); oldest != nil && oldest.Length >= longMessage {
			p.sendPackets()
		}
	}
	blocked = p.carrier.Pump()
	// A greeting that a dead rail refuses waits for the next tick.
	if p.greetNow {
		p.sendGreetings()
		p.greetNow = p.owesGreetings && !p.established
		blocked = blocked || p.greetNow
	}
	if p.established && p.sendPackets() {
		blocked = true
	}
	if !blocked {
		p.blockedTicks = 0
	}
	p.wasBlocked = blocked
	return blocked
}

func (p *Peer) failDoomed() {
	doomed := p.doomed
	p.doomed = nil
	for _, d := range doomed {
		d.conn.abort(d.err)
	}
}

// drop ends the relation with a peer, and fails its connections. The peer
// itself lasts until their pieces are out of the way.
func (p *Peer) drop(err *Error) {
	n := p.node
	p.gone = err
	delete(n.peers, p.incarnation)
	delete(n.byKey, p.inKey)
	if n.lastHeard == p {
		n.lastHeard = nil
	}
	n.creditLeft += p.granted
	for _, c := range append(p.outbound.sorted(), p.inbound.sorted()...) {
		c.fail(err, false)
	}
	p.discardStream()
	p.activate()
}

func (p *Peer) failure(kind Kind, cause string) *Error {
	return &Error{Kind: kind, Peer: p.name, Cause: cause}
}

func (p *Peer) logInfo(format string, args ...any) { p.log(slog.LevelInfo, format, args...) }

func (p *Peer) log(level slog.Level, format string, args ...any) {
	p.node.observer.Log(level, "peer "+p.name+": "+fmt.Sprintf(format, args...))
}

// report logs an error, the first time that it fails anything. A peer that closes
// has done so on purpose, so only a caller that is still waiting has cause to warn.
func (n *Node) report(err *Error) {
	if err.reported || err.Kind == Closed || err.Kind == Stopped {
		return
	}
	err.reported = true
	level := slog.LevelWarn
	if err.Kind == PeerClosed {
		level = slog.LevelInfo
	}
	n.observer.Log(level, err.Error())
}
