package wire

import (
	"errors"
	"math/bits"
	"unsafe"
)

// sendOn tells whether the network took a packet. An error counts as a loss,
// which heartbeats deal with.
func (p *Peer) sendOn(rail int, from Port, packet []byte) bool {
	if from == ScoutPort {
		p.node.rails[rail].scoutWanted = true
	}
	path := &p.paths[rail]
	err := p.node.network.SendPacket(rail, from, &path.routes[from], packet)
	if err == nil {
		return true
	}
	if errors.Is(err, ErrAgain) {
		return false
	}
	path.lastError = err
	return true
}

func (p *Peer) sendGreetings() {
	p.owesGreetings = false
	for rail := range p.paths {
		path := &p.paths[rail]
		for _, port := range [...]Port{FramePort, ScoutPort} {
			owed := &path.owed[port]
			if !owed.probe && !owed.echo {
				continue
			}
			if p.sendOn(rail, port, p.greeting(rail, port, owed.probe)) {
				*owed = owedGreeting{}
			} else {
				p.owesGreetings = true
			}
		}
	}
}

func (p *Peer) greeting(rail int, from Port, probe bool) []byte {
	n := p.node
	g := greeting{
		oldest: OldestVersion, newest: NewestVersion, toSecret: p.secret,
		incarnation: n.incarnation, secret: n.secret,
		token: p.token, serial: p.serial, echoToken: p.theirToken, ack: p.expected,
		rail: uint8(rail), fromScout: from == ScoutPort, echoes: p.paths[rail].heard,
		process: n.config.Process, credit: uint32(p.granted),
		maxPacket: uint32(n.config.MaxPacket), maxPiece: n.config.MaxPiece,
		host: readOnly(n.config.Host), railCount: len(n.rails),
	}
	if probe {
		g.probe, g.deaf = p.probe, p.silentOn(rail)
	}
	for i := range n.rails {
		g.rails[i].address, g.rails[i].speed = readOnly(n.rails[i].Frames), n.rails[i].Speed
	}
	n.scratch = g.append(n.scratch[:0])
	return n.scratch
}

func readOnly(text string) []byte {
	return unsafe.Slice(unsafe.StringData(text), min(len(text), longestText))
}

func (n *Node) receiveGreeting(packet []byte) {
	var g greeting
	if !g.parse(packet) || g.toSecret != n.secret || commonVersion(g.oldest, g.newest) == 0 ||
		int(g.rail) >= len(n.rails) {
		n.Counters.Dropped++
		return
	}
	p := n.greetedBy(&g)
	if p == nil || int(g.rail) >= len(p.paths) {
		n.Counters.Dropped++
		return
	}
	p.activate()
	p.heardAt = n.now
	if g.probe != 0 {
		p.onProbe(&g)
	}
	// What echoes another token was meant for an earlier relation with this node.
	if g.echoToken != p.token {
		return
	}
	if !p.established {
		p.rail = int(g.rail)
		p.establish()
	}
	p.acknowledge(g.ack)
	p.onEcho(int(g.rail), g.echoes)
}

// greetedBy returns the peer that a greeting is from, or nil if it is stale.
func (n *Node) greetedBy(g *greeting) *Peer {
	p := n.peers[g.incarnation]
	switch {
	case p == nil:
		if n.leaving || len(n.peers) >= MaxPeers {
			return nil
		}
		p = n.newPeer(g.incarnation, g.secret)
	case g.secret != p.secret:
		return nil
	case g.token == p.theirToken:
		return p
	case p.theirToken != 0 && !before(p.theirSerial, g.serial):
		return nil
	case p.established:
		return n.meetAgain(p, g)
	}
	p.learn(g)
	return p
}

// meetAgain starts afresh with a node that has dropped this one. Connect
// requests that it never saw are carried over.
func (n *Node) meetAgain(old *Peer, g *greeting) *Peer {
	var dials []*Conn
	for _, c := range old.outbound.sorted() {
		if c.state == dialing {
			old.outbound.remove(c)
			old.pending--
			dials = append(dials, c)
		}
	}
	old.drop(old.failure(PeerLost, "gave up on this process, which it could not reach for too long"))
	p := n.newPeer(g.incarnation, g.secret)
	p.learn(g)
	for _, c := range dials {
		p.dial(c)
	}
	return p
}

// learn takes a peer's description from its greeting.
func (p *Peer) learn(g *greeting) {
	n := p.node
	p.theirToken, p.theirSerial = g.token, g.serial
	delete(n.byKey, p.inKey)
	p.inKey, p.outKey = p.token^bits.RotateLeft64(g.token, 1), g.token^bits.RotateLeft64(p.token, 1)
	n.byKey[p.inKey] = p
	p.version = commonVersion(g.oldest, g.newest)
	p.maxPacket = min(n.config.MaxPacket, int(g.maxPacket))
	p.maxPiece = min(n.config.MaxPiece, g.maxPiece)
	p.credit = int(min(g.credit, peerCredit))
	for i := len(p.paths); i < g.railCount; i++ {
		p.addPath(string(g.rails[i].address))
	}
	p.speeds = p.speeds[:0]
	for i := range p.paths {
		p.speeds = append(p.speeds, max(1, min(n.rails[i].Speed, g.rails[i].speed)))
		p.paths[i].heard = [2]uint32{}
	}
	p.identify(printable(g.host), g.process)
}

func (p *Peer) establish() {
	p.established = true
	p.activate()
	p.lastAnswer, p.blockedTicks = p.node.now, 0
	p.markDirty()
}
