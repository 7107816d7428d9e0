package wire

import (
	"fmt"
	"log/slog"
	"strings"
	"time"
)

// liveness watches a peer. Only a round trip counts as a sign of life, since a
// path can fail in one direction. A probe goes out on every rail at once, so
// that a dead rail can be told from a peer that is merely slow.
type liveness struct {
	rail          int    // carries the frames
	probe         uint32 // the number of the latest
	echoed        uint32 // the latest that came back, on any rail
	probedAt      time.Duration
	lastAnswer    time.Duration
	heardAt       time.Duration // the latest packet that asks for an answer
	owesGreetings bool
	greetNow      bool // try to send them in the next flush
	down          RailSet
	slowCheckAt   time.Duration
}

// path is the way to a peer on one rail.
type path struct {
	routes    [3]Route // by Port
	port      Port     // sends the frames
	owed      [2]owedGreeting
	heard     [2]uint32 // the peer's latest probes, by the port that sent them
	answered  uint32    // the latest probe that came back
	fresh     bool      // one came back since the latest went out
	askedAt   time.Duration
	asking    bool // since askedAt, with no answer
	lastError error

	misses   int           // probes in a row that only other rails answered
	upSince  time.Duration // while down: since when it has answered
	holdBack time.Duration
	downAt   time.Duration
}

type owedGreeting struct{ probe, echo bool }

// scoutAfter is how long a path is silent before it is also probed from a
// fresh endpoint, and how long such an endpoint stays fresh.
const scoutAfter = 1200 * time.Millisecond

func (p *Peer) watch() {
	n := p.node
	if !p.waiting() {
		p.lastAnswer = n.now
		for i := range p.paths {
			p.paths[i].asking = false
		}
		if n.now-p.heardAt > answerPatience {
			p.forgoAnswers()
		}
		return
	}
	silence := n.now - p.lastAnswer
	if timeout := n.config.PeerTimeout; timeout > 0 && silence >= withMargin(timeout) {
		p.timeOut(silence)
		return
	}
	if n.now-p.probedAt >= p.probeInterval(silence) {
		p.judgeRails()
		p.sendProbe()
	}
}

// answerPatience is how long the network may refuse an answer to a peer that
// nothing here waits on. If it is alive, it asks again.
const answerPatience = time.Second

func (p *Peer) forgoAnswers() {
	for i := range p.paths {
		p.paths[i].owed = [2]owedGreeting{}
	}
	p.owesGreetings, p.owesAck, p.wasBlocked = false, 0, false
}

// probeInterval returns how soon after the last probe the next is due.
func (p *Peer) probeInterval(silence time.Duration) time.Duration {
	const never = time.Duration(1<<63 - 1)
	oldest, _ := p.carrier.Oldest()
	inFlight := p.packets.Len() > 0 || p.round.paused || oldest != nil
	suspect, detour := false, false
	for i := range p.paths {
		path := &p.paths[i]
		// A rail that is held back is watched as closely as one that has begun to miss.
		suspect = suspect || (path.misses > 0) != p.down.Has(i)
		detour = detour || path.port == ScoutPort
	}
	quiet := quietInterval
	if timeout := p.node.config.PeerTimeout; timeout > 0 {
		quiet = min(quiet, timeout/4) // the answer must have time to come
	}
	switch {
	case silence > 2*time.Second:
		return quietInterval / 2
	// Acknowledgements vouch only for the rail that carries the frames.
	case suspect, inFlight && silence >= doubtInterval, oldest != nil && len(p.paths) > 1:
		return doubtInterval
	case silence >= quiet, p.down != 0, detour:
		return quiet
	}
	return never
}

func (p *Peer) sendProbe() {
	n := p.node
	if p.probe++; p.probe == 0 {
		p.probe++
	}
	p.probedAt = n.now
	n.Counters.Heartbeats++
	for rail := range p.paths {
		path := &p.paths[rail]
		if !path.asking {
			path.asking, path.askedAt = true, n.now
		}
		path.fresh = false
		path.owed[FramePort].probe = true
		if silent := p.silentOn(rail); n.config.Scouts && (silent || path.port == ScoutPort) {
			path.owed[ScoutPort].probe = true
			n.rails[rail].scoutStale = n.rails[rail].scoutStale || silent
		}
	}
	p.owesGreetings, p.greetNow = true, true
	p.markDirty()
}

func (p *Peer) silentOn(rail int) bool {
	path := &p.paths[rail]
	return path.asking && p.node.now-path.askedAt >= scoutAfter
}

func (p *Peer) onProbe(g *greeting) {
	path := &p.paths[g.rail]
	heard := &path.heard[flag(g.fromScout)]
	if *heard != 0 && !before(*heard, g.probe) {
		p.node.Counters.Dropped++
		return
	}
	*heard = g.probe
	// It may be this end's connection that has backed off. Go round it until a
	// probe of our own shows that it works.
	if g.deaf && p.node.config.Scouts {
		p.node.rails[g.rail].scoutStale = true
		if path.port != ScoutPort {
			path.port = ScoutPort
			p.sendProbe()
		}
	}
	path.owed[FramePort].echo = true
	path.owed[path.port].echo = true
	p.owesGreetings, p.greetNow, p.blockedTicks = true, true, 0
	p.markDirty()
}

func (p *Peer) onEcho(rail int, echoes [2]uint32) {
	path := &p.paths[rail]
	port := FramePort
	if before(echoes[FramePort], echoes[ScoutPort]) && echoes[ScoutPort] != 0 {
		port = ScoutPort
	}
	echo := echoes[port]
	if echo == 0 || before(echo, path.answered) || before(p.probe, echo) {
		return
	}
	if echo != path.answered {
		path.answered, path.fresh, path.asking, path.lastError = echo, true, false, nil
		// A mended rail can deliver old echoes long after their sender has frozen.
		if p.echoed == 0 || before(p.echoed, echo) {
			p.echoed, p.lastAnswer = echo, p.node.now
		}
	} else if port == path.port || port == ScoutPort {
		return
	}
	rerouted := port != path.port
	path.port = port
	if rail == p.rail && (rerouted || p.sent > 0 && before(p.packets.At(0).probe, echo)) {
		p.resend()
	}
}

// judgeRails compares the rails' answers since the latest probe.
func (p *Peer) judgeRails() {
	answering := -1
	for rail := range p.paths {
		if p.paths[rail].fresh && (answering < 0 || p.down.Has(answering)) {
			answering = rail
		}
	}
	if answering < 0 {
		return
	}
	if !p.paths[p.rail].fresh {
		p.rail = answering
		p.resend()
	}
	now := p.node.now
	for rail := range p.paths {
		switch path := &p.paths[rail]; {
		case !path.fresh:
			path.upSince = now
			if path.misses++; path.misses >= missesToDown && !p.down.Has(rail) {
				p.takeDown(rail)
			}
		case p.down.Has(rail) && now-path.upSince >= path.holdBack:
			p.bringUp(rail)
		default:
			path.misses = 0
		}
	}
	if p.down.Len() == len(p.paths) {
		p.bringUp(answering) // no rail is held back while it is the only one
	}
}

func (p *Peer) takeDown(rail int) {
	n, path := p.node, &p.paths[rail]
	if path.holdBack == 0 || n.uptime-path.downAt > flapMemory {
		path.holdBack = firstHoldBack
	} else {
		path.holdBack = min(2*path.holdBack, lastHoldBack)
	}
	path.downAt = n.uptime
	p.down = p.down.With(rail)
	n.Counters.Failovers++
	p.log(slog.LevelWarn, "no answer on rail %s; carrying on over the others, and taking it back once it has answered for %v",
		n.rails[rail].Name, path.holdBack)
}

func (p *Peer) bringUp(rail int) {
	p.down &^= 1 << rail
	p.paths[rail].misses = 0
	p.paths[rail].downAt = p.node.uptime
	p.logInfo("rail %s answers again", p.node.rails[rail].Name)
}

func (p *Peer) timeOut(silence time.Duration) {
	n := p.node
	var nics []string
	var lastError error
	for rail := range p.paths {
		nics = append(nics, fmt.Sprintf("%s (%s)", n.rails[rail].Name, n.network.FormatAddress(n.rails[rail].Frames)))
		if p.paths[rail].lastError != nil {
			lastError = p.paths[rail].lastError
		}
	}
	likely := "it has died, is frozen or is cut off"
	if !p.established {
		likely = "it never answered, so it has died or a firewall or a missing route is in the way"
	}
	err := p.failure(PeerLost, fmt.Sprintf("silent for %.1f s on %s; %s", silence.Seconds(), strings.Join(nics, ", "), likely))
	err.Err = lastError
	if p.pending > 0 || p.undelivered() {
		n.Counters.Timeouts++
		n.report(err)
	}
	p.drop(err)
}

func (p *Peer) logSlowRequests() {
	n := p.node
	if p.pending == 0 || n.now-p.slowCheckAt < time.Second {
		return
	}
	p.slowCheckAt = n.now
	// One line speaks for all that became slow together, as a stuck job has thousands.
	var first Wait
	count := 0
	for _, conns := range [...]map[uint32]*Conn{p.outbound.byID, p.inbound.byID} {
		for _, c := range conns {
			if m, wait := c.oldest(); m != nil && !m.logged && wait.For >= slowRequest {
				c.markLogged()
				first = wait
				count++
			}
		}
	}
	if count > 0 {
		p.log(slog.LevelWarn, "is alive, but a %s with tag %d has waited %.0f s: %s (connections affected: %d)",
			first.Request, first.Tag, first.For.Seconds(), first.Reason, count)
	}
}

// markLogged covers the requests behind the oldest too. Otherwise each would be
// logged as it came to the front, just when the wait is over.
func (c *Conn) markLogged() {
	for _, l := range [...]*list{&c.matched, &c.unmatched, &c.buffers, &c.peeks} {
		for m := l.first; m != nil; m = m.next {
			m.logged = true
		}
	}
}
