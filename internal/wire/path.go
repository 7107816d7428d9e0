package wire

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/transport"
)

// path is the way to a peer on one rail, and what heartbeats have shown of it.
type path struct {
	peer    *Peer
	link    transport.Link
	rail    int
	address string
	speed   uint32 // the lower of the two ends'

	owesProbe, owesEcho bool
	heard               uint32 // the number of the peer's latest probe
	answered            uint32 // the number of this end's latest probe that was answered
	fresh               bool   // an answer has come since the latest probe left
	asking              bool   // probes have gone unanswered since askedAt
	askedAt             time.Duration
	renewedAt           time.Duration
	disturbed           bool // its connection has broken since the latest answer
	lastError           error

	deliveredAt time.Duration // when a piece last crossed
	recoveredAt time.Duration // when it answered after a long silence
	activity    uint32        // the peer's Node.Activity, which was last seen to change at activeAt
	activeAt    time.Duration

	misses    int           // probes in a row that only other rails answered
	upSince   time.Duration // since when it has answered while down, by Node.wall
	probation time.Duration // for how long it must answer before it is used again
	downAt    time.Duration // when it last went down or came back, by Node.wall
}

// addPath adds the path on the next rail, if this node has one.
func (p *Peer) addPath(address string) {
	if n := p.node; len(p.paths) < len(n.rails) {
		added := &path{peer: p, rail: len(p.paths), address: address}
		added.link = n.config.Transport.Link(added.rail, address, added)
		p.paths = append(p.paths, added)
	}
}

// Rails returns how many rails both ends have. Rail i of one is paired with rail i of the other.
func (p *Peer) Rails() int { return len(p.paths) }

// Link returns the link on a rail.
func (p *Peer) Link(rail int) transport.Link { return p.paths[rail].link }

// Speed returns the lower of the two ends' speeds on a rail.
func (p *Peer) Speed(rail int) uint32 { return p.paths[rail].speed }

// Down returns the rails that are out of use.
func (p *Peer) Down() transport.RailSet { return p.down }

// PieceDelivered notes that a piece has been delivered over a rail, which took a round trip.
func (p *Peer) PieceDelivered(rail int) {
	p.paths[rail].deliveredAt, p.lastAnswer = p.node.now, p.node.now
}

// ActiveAt returns when the peer last reported pieces, of any sender, moving on a rail.
func (p *Peer) ActiveAt(rail int) time.Duration { return p.paths[rail].activeAt }

// RecoveredAt returns when a rail last answered after an outage.
func (p *Peer) RecoveredAt(rail int) time.Duration { return p.paths[rail].recoveredAt }

// send tells whether the network took a packet. An error counts as a loss,
// which heartbeats deal with.
func (t *path) send(packet []byte) bool {
	if err := t.link.Send(packet); err != nil {
		if errors.Is(err, transport.ErrAgain) {
			return false
		}
		t.lastError = err
		return true
	}
	traffic := &t.peer.node.Counters.Packets[t.rail]
	traffic.BytesSent += uint64(len(packet))
	traffic.Sent++
	return true
}

// Disturbed has the peer probed soon, if anything waits on it. The answer shows
// which packets were lost, and a refusal shows a death.
func (t *path) Disturbed() { t.disturbed = true }

// Refused notes that nobody listens at the peer's address on this rail. The peer counts as dead
// once that is so on every rail.
func (t *path) Refused(cause error) {
	t.peer.refused, t.lastError = t.peer.refused.With(t.rail), cause
}

// ask has a probe sent on this path. It tries a fresh connection if the path has long been
// silent, or if only this path's refusal is still lacking to prove a death.
func (t *path) ask() {
	if !t.asking {
		t.asking, t.askedAt = true, t.peer.node.now
	}
	t.fresh, t.owesProbe = false, true
	if refused := t.peer.refused; t.silent() || refused != 0 && !refused.Has(t.rail) {
		t.renew()
	}
}

func (t *path) silent() bool { return t.asking && t.peer.node.now-t.askedAt >= renewAfter }

func (t *path) renew() {
	if now := t.peer.node.now; t.renewedAt == 0 || now-t.renewedAt >= renewAfter {
		t.renewedAt = now
		t.link.Renew()
	}
}

func (t *path) onProbe(g *greeting) {
	p := t.peer
	if t.heard != 0 && !before(t.heard, g.probe) {
		p.node.Counters.Dropped++
		return
	}
	if t.heard = g.probe; g.deaf {
		t.renew() // it may be this end's connection that has backed off
	}
	t.owesEcho, p.owesGreetings, p.greetNow, p.blockedTicks = true, true, true, 0
	p.Wake()
}

func (t *path) onEcho(g *greeting) {
	p, now := t.peer, t.peer.node.now
	if g.echo == 0 || !before(t.answered, g.echo) || before(p.probe, g.echo) {
		return
	}
	if t.asking && now-t.askedAt >= quietInterval {
		t.recoveredAt = now
	}
	if g.activity != t.activity {
		t.activity, t.activeAt = g.activity, now
	}
	t.answered, t.fresh, t.asking, t.disturbed, t.lastError = g.echo, true, false, false, nil
	// A mended rail can deliver old echoes long after their sender has frozen.
	if p.echoed == 0 || before(p.echoed, g.echo) {
		p.echoed, p.lastAnswer = g.echo, now
	}
	if t.rail == p.rail && p.sent > 0 && before(p.packets.At(0).probe, g.echo) {
		// Small packets pass here and this one does not, as when the MTU is wrong.
		if p.headLosses++; p.headLosses >= lossesToBlame && now-p.headSince >= blameAfter {
			p.Blame(t.rail, "packets keep vanishing")
		}
		p.resend()
	}
}

// judgeRails compares the rails' answers since the latest probe, and is where a failover
// starts. Frames move at once to a rail that answers. A rail that keeps missing probes is
// marked down, which package flow sees through [Peer.Down] and answers with a round. If no rail
// answers, the peer is at fault and no rail is judged.
func (p *Peer) judgeRails() {
	answering := -1
	for rail, path := range p.paths {
		if path.fresh && (answering < 0 || p.down.Has(answering)) {
			answering = rail
		}
	}
	if answering < 0 {
		return
	}
	if !p.paths[p.rail].fresh || p.down.Has(p.rail) && !p.down.Has(answering) {
		p.rail = answering
		p.resend()
	}
	n := p.node
	for rail, path := range p.paths {
		switch {
		case !path.fresh && path.deliveredAt < p.probedAt:
			path.upSince = n.wall
			if path.misses++; path.misses >= missesToDown && !p.down.Has(rail) {
				path.takeDown("no answer on rail", firstProbation)
			}
		case p.down.Has(rail) && n.wall-path.upSince >= path.probation:
			path.bringUp()
		default:
			path.misses = 0
		}
	}
	if p.down.Len() == len(p.paths) {
		p.paths[answering].bringUp() // the only rail that answers serves no probation
	}
}

// Blame takes a rail out of use that carries heartbeats but loses what is larger,
// unless it is the last.
func (p *Peer) Blame(rail int, fault string) {
	if !p.down.Has(rail) && p.down.Len()+1 < len(p.paths) {
		p.paths[rail].takeDown("heartbeats get through but "+fault+" (check the firewall and the MTU) on rail", firstDataProbation)
	}
}

// Forgive ends the probation of the rails that are down but answer probes.
func (p *Peer) Forgive() {
	for rail := range p.down.All() {
		if p.paths[rail].misses == 0 {
			p.paths[rail].bringUp()
		}
	}
}

func (t *path) takeDown(fault string, leastProbation time.Duration) {
	p, n := t.peer, t.peer.node
	if n.wall-t.downAt > flapMemory {
		t.probation = 0
	}
	t.probation = min(max(2*t.probation, leastProbation), longestProbation)
	t.downAt, t.upSince = n.wall, n.wall
	p.down = p.down.With(t.rail)
	n.Counters.Failovers++
	p.Log(slog.LevelWarn, fmt.Sprintf("%s %s; carrying on over the others, and taking it back once it has answered for %v",
		fault, n.rails[t.rail].Name, t.probation))
}

func (t *path) bringUp() {
	p := t.peer
	p.down, t.misses, t.downAt = p.down.Without(t.rail), 0, p.node.wall
	p.Log(slog.LevelInfo, "rail "+p.node.rails[t.rail].Name+" answers again")
}
