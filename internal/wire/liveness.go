package wire

import (
	"fmt"
	"strings"
	"time"

	"github.com/weft/weft/internal/transport"
)

// liveness watches a peer. Only a round trip counts as a sign of life, since a
// path can fail in one direction. A probe goes out on every rail at once, so
// that a dead rail can be told from a peer that is merely slow.
type liveness struct {
	rail          int    // the rail that carries the frames
	probe         uint32 // the number of the latest probe
	echoed        uint32 // the latest probe that was answered, on any rail
	probedAt      time.Duration
	lastAnswer    time.Duration
	heardAt       time.Duration // when the latest packet that asks for an answer arrived
	usedAt        time.Duration // when something last waited on the peer, by Node.wall
	owesGreetings bool
	greetNow      bool // try to send the owed greetings at the end of this turn
	theirsLost    bool // the peer says that a packet of its own keeps getting lost
	theirsSince   time.Duration
	theirsSaidAt  time.Duration
	down          transport.RailSet
	refused       transport.RailSet // the rails on which nobody listens at the peer's address
}

const (
	checkMTU   = "check that every host and switch on the way has the same MTU"
	theirsLost = "sends heartbeats that arrive, but its larger packets do not; " + checkMTU
)

// stuck returns for how long the oldest packet has waited, if heartbeats have shown it to be lost.
func (p *Peer) stuck() time.Duration {
	if p.headLosses == 0 {
		return 0
	}
	return p.node.now - p.headSince
}

// theirsStuck is stuck for the peer's oldest packet. The peer does not say when that
// has been acknowledged after all, so its complaint counts only while it repeats it.
func (p *Peer) theirsStuck() time.Duration {
	if now := p.node.now; p.theirsLost && now-p.theirsSaidAt < 2*quietInterval {
		return now - p.theirsSince
	}
	return 0
}

// watch runs at each tick. It gives up a peer that is dead or out of reach, and otherwise
// judges the rails and sends the next probe when that is due.
func (p *Peer) watch() {
	n := p.node
	if !p.waiting() {
		p.watchIdle()
		return
	}
	p.usedAt = n.wall
	silence, timeout := n.now-p.lastAnswer, n.config.PeerTimeout
	switch {
	case p.established && p.refused.Len() == len(p.paths):
		p.giveUp("has died: nothing listens at its address any more")
	case timeout > 0 && silence >= WithMargin(timeout):
		p.timeOut(silence)
	case timeout > 0 && p.stuck() >= WithMargin(timeout) && silence < p.stuck()/2:
		p.giveUp(fmt.Sprintf("answers heartbeats, but a packet of %d bytes has not got through for %.1f s; %s",
			len(p.packets.At(0).bytes), p.stuck().Seconds(), checkMTU))
	case timeout > 0 && p.theirsStuck() >= WithMargin(timeout) && silence < p.theirsStuck()/2:
		p.giveUp(theirsLost)
	case n.now-p.probedAt >= p.probeInterval(silence):
		p.judgeRails()
		p.sendProbe()
	}
}

// watchIdle is for a peer that nothing waits on. Its silence does not count.
func (p *Peer) watchIdle() {
	n := p.node
	p.lastAnswer = n.now
	if p.mending() {
		if n.now-p.probedAt >= quietInterval/2 {
			p.judgeRails()
			p.sendProbe()
		}
		return
	}
	for _, path := range p.paths {
		path.asking = false
	}
	if n.now-p.heardAt > answerPatience {
		p.forgoAnswers()
	}
}

// mending tells whether a rail is down and should still be probed, so that it is back in use by
// the time that traffic resumes.
func (p *Peer) mending() bool {
	return p.down != 0 && p.node.wall-p.usedAt < mendingPatience && p.session.Need() > Nothing
}

// forgoAnswers forgets the echoes and acknowledgements that the network would not take, so that
// the peer's timers can stop.
func (p *Peer) forgoAnswers() {
	for _, path := range p.paths {
		path.owesProbe, path.owesEcho = false, false
	}
	p.owesGreetings, p.wasBlocked, p.ackNow, p.told, p.implied = false, false, false, p.expected, p.expected
}

// probeInterval returns how soon after the last probe the next is due.
func (p *Peer) probeInterval(silence time.Duration) time.Duration {
	const never = time.Duration(1<<63 - 1)
	n, moving := p.node, p.session.Need() == Moving
	suspect := p.refused != 0 || p.packets.Len() > 0 && n.now-p.headSince >= 2*doubtInterval
	for rail, path := range p.paths {
		// A rail on probation is probed as often as one that has begun to miss probes.
		suspect = suspect || path.disturbed || (path.misses > 0) != p.down.Has(rail)
		// Acknowledgements show only that the frames' rail works, so the others need probes.
		suspect = suspect || moving && len(p.paths) > 1 && n.now-path.deliveredAt >= doubtInterval
	}
	quiet := quietInterval
	if timeout := n.config.PeerTimeout; timeout > 0 {
		quiet = min(quiet, timeout/4) // the answer must have time to come
	}
	switch {
	case silence > 2*time.Second:
		return quietInterval / 2
	case suspect, (moving || p.packets.Len() > 0) && silence >= doubtInterval:
		return doubtInterval
	case silence >= quiet, p.down != 0:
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
	for _, path := range p.paths {
		path.ask()
	}
	p.owesGreetings, p.greetNow = true, true
	p.Wake()
}

// Answering tells whether the peer has just shown itself to be alive and in reach.
func (p *Peer) Answering() bool { return p.gone == nil && p.node.now-p.lastAnswer <= 2*doubtInterval }

func (p *Peer) timeOut(silence time.Duration) {
	n := p.node
	var nics []string
	for _, rail := range n.rails[:len(p.paths)] {
		nics = append(nics, fmt.Sprintf("%s (%s)", rail.Name, n.config.Transport.FormatAddress(rail.Address)))
	}
	likely := "it has died, is frozen or is cut off"
	if !p.established {
		likely = "it never answered, so it has died or a firewall or a missing route is in the way"
	}
	p.giveUp(fmt.Sprintf("silent for %.1f s on %s; %s", silence.Seconds(), strings.Join(nics, ", "), likely))
}

// giveUp drops a peer that cannot be reached, and blames it unless the fault is local.
func (p *Peer) giveUp(cause string) {
	n := p.node
	err := p.Failure(PeerLost, cause)
	for _, path := range p.paths {
		if path.lastError != nil {
			err.Err = path.lastError
		}
	}
	if lack := n.config.Shortage(err.Err); lack != nil {
		err.Kind, err.Cause, err.Err = Fabric, "cannot be reached because of a shortage in this process", lack
	}
	if p.session.Requests() > 0 || p.undelivered() {
		n.Counters.Timeouts++
		n.Report(err)
	}
	p.drop(err, nil)
}
