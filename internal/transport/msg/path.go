package msg

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/weft/weft/internal/base/shortage"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
)

const (
	// crossing is how close together two ends' dials must come up to count as simultaneous.
	crossing = time.Second
	// grace is how long a connection stays open for what is on its way, once no packet goes into it.
	grace = 2 * time.Second
	// unclaimedLife is how long an accepted connection stays open if no link is ever made for its
	// address.
	unclaimedLife = time.Minute
	// A failed dial is followed by a pause, which doubles.
	firstPause, longestPause = 10 * time.Millisecond, 500 * time.Millisecond
	// maxSpares bounds the connections of a path that are not the one in use.
	maxSpares = 8
)

var (
	packetOptions = fabric.ConnOptions{Role: fabric.Frames, Depth: packetDepth}
	errUnused     = errors.New("no link uses it")
)

// path carries the packets between a rail and one address, for every link to it.
//
// Either end dials when it has a packet and no connection, and every dial is
// accepted, so there can be several connections for a while. Packets arrive on
// any of them. Both ends choose the same one to send on, which on TCP lets an
// answer carry the acknowledgement, and the others close after a grace.
type path struct {
	rail    *rail
	address string
	invalid error // what is wrong with the address
	links   []*link
	expires time.Duration // when it closes, if it still has no link

	conns   []*conn
	current *conn         // the one to send on, if any is ready
	chosen  time.Duration // when that last changed
	// heard is a connection that only claims to come from the address: through a
	// relay, say, or from this very rail. It brings packets, and is sent none.
	heard *conn

	backlog  [][]byte // packets that wait for a connection
	pause    time.Duration
	nextDial time.Duration
	shortage error // the local shortage, if any, that made the last dial fail
	lost     bool  // packets may have been lost, and the links have yet to be told
}

func (r *rail) pathTo(address string) *path {
	p := r.paths[address]
	if p == nil {
		p = &path{rail: r, address: address, invalid: r.hub.CheckName([]byte(address))}
		r.paths[address] = p
	}
	return p
}

func (p *path) join(l *link) { p.links = append(p.links, l) }

func (p *path) leave(l *link) {
	p.links = slices.DeleteFunc(p.links, func(other *link) bool { return other == l })
	p.keepFor(grace)
}

func (p *path) keepFor(life time.Duration) {
	p.expires = p.rail.owner.now() + life
	p.rail.timed[p] = true
}

func (p *path) send(packet []byte) error {
	switch {
	case p.current != nil && len(p.backlog) == 0:
		return p.current.sendPacket(packet)
	case p.current != nil:
		if p.sendBacklog(); len(p.backlog) > 0 {
			return transport.ErrAgain
		}
		return p.send(packet)
	case p.invalid != nil:
		return p.invalid
	}
	p.dialIfDue(p.rail.owner.now())
	switch {
	case p.shortage != nil:
		return p.shortage
	case len(p.backlog) == packetDepth:
		return transport.ErrAgain
	}
	p.backlog = append(p.backlog, bytes.Clone(packet))
	p.rail.timed[p] = true
	return nil
}

func (p *path) sendBacklog() {
	for len(p.backlog) > 0 && p.current != nil && p.current.sendPacket(p.backlog[0]) == nil {
		p.backlog = p.backlog[1:]
	}
	if len(p.backlog) == 0 {
		p.backlog = nil
	}
}

func (p *path) dialIfDue(now time.Duration) {
	if len(p.conns) == 0 && now >= p.nextDial {
		p.dial()
	}
}

func (p *path) dial() {
	c := &conn{rail: p.rail, user: p}
	p.conns, p.shortage = append(p.conns, c), nil
	c.dial(p.address, packetOptions, forPackets+hello(p.rail.address))
}

// renew dials afresh. The oldest dial goes on, in case the link is only slow. Any
// later one is given up, since the kernel retries it less and less often.
func (p *path) renew() {
	if p.invalid != nil {
		return
	}
	if dials := p.dials(); len(dials) > 1 {
		dials[len(dials)-1].fail(errSuperseded)
	}
	p.dial()
}

func (p *path) dials() []*conn {
	return slices.DeleteFunc(slices.Clone(p.conns), func(c *conn) bool { return c.ready || !c.dialled })
}

func (p *path) accept(request *fabric.Request) {
	genuine := request.ComesFrom([]byte(p.address)) && p.address != p.rail.address
	if len(p.links) == 0 {
		p.keepFor(unclaimedLife)
	}
	switch c := p.rail.accept(request, p, packetOptions); {
	case c == nil:
	case genuine:
		p.conns = append(p.conns, c)
		if spares := slices.DeleteFunc(slices.Clone(p.conns), func(c *conn) bool { return c == p.current }); len(spares) > maxSpares {
			spares[0].fail(errSuperseded)
		}
	default:
		p.heard.fail(errSuperseded)
		p.heard = c
	}
}

func (p *path) up(c *conn) {
	if c == p.heard {
		return
	}
	p.pause, p.nextDial, p.shortage = 0, 0, nil
	if old := p.current; old == nil || p.prefers(c, old) {
		// Unless the two have crossed, one end has renewed the path because packets were stuck.
		p.lost = p.lost || old != nil && !crossed(c, old)
		p.current = c
	}
	p.chosen, p.rail.timed[p] = c.since, true
	p.sendBacklog()
	p.report()
}

func crossed(a, b *conn) bool {
	return a.dialled != b.dialled && (a.since-b.since).Abs() < crossing
}

// prefers tells whether to send on a rather than on b. The newer wins or, of two
// that have crossed, the one that the lower address dialled.
func (p *path) prefers(a, b *conn) bool {
	if crossed(a, b) {
		return a.dialled == (p.rail.address < p.address)
	}
	return a.since > b.since
}

func (p *path) down(c *conn) {
	if c == p.heard {
		p.heard = nil
		return
	}
	p.conns = slices.DeleteFunc(p.conns, func(other *conn) bool { return other == c })
	now := p.rail.owner.now()
	if c == p.current {
		p.current, p.chosen, p.lost = nil, now, true
		for _, spare := range p.conns {
			if spare.ready && (p.current == nil || p.prefers(spare, p.current)) {
				p.current = spare
			}
		}
	}
	if c.dialled && len(p.conns) == 0 && (!c.ready || now-c.since < firstPause) {
		p.pause = min(max(2*p.pause, firstPause), longestPause)
		p.nextDial, p.shortage = now+p.pause, shortage.Of(c.failure)
	}
}

func (p *path) gone(c *conn) {
	if len(p.conns) == 0 && len(p.backlog) > 0 && !c.ready {
		p.backlog, p.lost = nil, true // what waited for this dial would be stale by the next
	}
	if errors.Is(c.failure, fabric.ErrNobodyListens) {
		p.tell(func(events transport.LinkEvents) { events.Refused(c.failure) })
	}
	p.report()
}

func (p *path) report() {
	if p.lost {
		p.lost = false
		p.tell(transport.LinkEvents.Disturbed)
	}
}

// tell gives news to each link, which may close links in turn.
func (p *path) tell(news func(transport.LinkEvents)) {
	for _, l := range slices.Clone(p.links) {
		if !l.port.closed {
			news(l.events)
		}
	}
}

// tick runs the path's timers, and tells whether it still has something to wait for.
func (p *path) tick(now time.Duration) bool {
	if len(p.links) == 0 && now >= p.expires {
		p.close()
		return false
	}
	if p.sendBacklog(); len(p.backlog) > 0 {
		p.dialIfDue(now)
	}
	spares := false
	for _, c := range slices.Clone(p.conns) {
		if c == p.current || !c.ready {
			continue
		}
		if now-p.chosen >= grace {
			c.fail(errSuperseded)
		} else {
			spares = true
		}
	}
	return spares || len(p.backlog) > 0 || len(p.links) == 0
}

func (p *path) close() {
	delete(p.rail.paths, p.address)
	p.heard.fail(errUnused)
	for len(p.conns) > 0 {
		p.conns[0].fail(errUnused)
	}
}
