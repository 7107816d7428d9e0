package wire

import (
	"fmt"
	"math/bits"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/base/plain"
)

// Reach returns the peer behind a handle, and starts to greet it if it is new.
func (n *Node) Reach(h Handle) (*Peer, *Error) {
	if h.provider != n.provider {
		return nil, &Error{Kind: Incompatible, Peer: fmt.Sprintf("%s (process %d)", h.host, h.process),
			Cause: fmt.Sprintf("listens on the provider %s, and this end uses %s; set FI_PROVIDER alike on every host",
				h.provider, n.provider)}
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
	if !p.established && p.probe == 0 {
		p.sendProbe()
	}
	return p, nil
}

func (p *Peer) sendGreetings() {
	p.owesGreetings = false
	for _, path := range p.paths {
		if !path.owesProbe && !path.owesEcho {
			continue
		}
		if path.send(p.greeting(path)) {
			path.owesProbe, path.owesEcho = false, false
		} else {
			p.owesGreetings = true
		}
	}
}

func (p *Peer) greeting(on *path) []byte {
	n := p.node
	g := greeting{
		oldest: OldestVersion, newest: NewestVersion, toSecret: p.secret,
		incarnation: n.incarnation, secret: n.secret,
		token: p.token, serial: p.serial, echoToken: p.theirToken, ack: p.expected,
		rail: uint8(on.rail), echo: on.heard, activity: n.Activity[on.rail], stuck: uint32(p.stuck().Milliseconds()),
		process: n.config.Process, maxPacket: uint32(n.maxPacket),
		host: readOnly(n.config.Host), railCount: len(n.rails),
	}
	if on.owesProbe {
		g.probe, g.deaf = p.probe, on.silent()
	}
	for i := range n.rails {
		g.rails[i].address, g.rails[i].speed = readOnly(n.rails[i].Address), n.rails[i].Speed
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
	p.Activate()
	p.heardAt, p.refused = n.now, 0
	on := p.paths[g.rail]
	if g.probe != 0 {
		on.onProbe(&g)
	}
	// A greeting that echoes another token answers one from before this node last dropped the
	// peer.
	if g.echoToken != p.token {
		return
	}
	if !p.established {
		p.rail = on.rail
		p.establish()
	}
	p.theirsLost, p.theirsSince, p.theirsSaidAt = g.stuck > 0, n.now-time.Duration(g.stuck)*time.Millisecond, n.now
	p.Acknowledge(g.ack)
	on.onEcho(&g)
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

// meetAgain replaces the record of a peer that has dropped this node and now greets it anew.
// The old connections fail, since the peer has forgotten them.
func (n *Node) meetAgain(old *Peer, g *greeting) *Peer {
	cause := "gave up on this process, which it could not reach for too long"
	if old.theirsLost {
		cause = theirsLost
	}
	p := n.newPeer(g.incarnation, g.secret)
	p.learn(g)
	old.drop(old.Failure(PeerLost, cause), p.session)
	p.sendProbe()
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
	p.maxPacket = min(n.maxPacket, int(g.maxPacket))
	for i := len(p.paths); i < g.railCount; i++ {
		p.addPath(string(g.rails[i].address))
	}
	for i, path := range p.paths {
		path.speed, path.heard = max(1, min(n.rails[i].Speed, g.rails[i].speed)), 0
	}
	p.identify(plain.Text(string(g.host)), g.process)
}

func (p *Peer) establish() {
	p.established = true
	p.Activate()
	p.lastAnswer, p.headSince, p.blockedTicks = p.node.now, p.node.now, 0
	p.Wake()
}
