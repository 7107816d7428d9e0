package flow

import (
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/weft/weft/internal/transport"
)

// port is a [transport.Port], and how far its replacement has come. A replacement starts in
// replace, and the transport closes the port in replaceNow.
type port struct {
	transport.Port
	rail       int
	owner      *session // nil if all peers share it
	address    string   // empty unless it is open
	state      portState
	generation uint32        // changes whenever it closes or opens
	deadline   time.Duration // when it must leave its state, by [wire.Node.Wall]
	replacedAt time.Duration // by the same clock
}

type portState uint8

const (
	serving   portState = iota
	emptying            // it is about to be replaced, and its users are draining
	closing             // the transport is closing it, on another thread if that takes long
	reopening           // the transport is opening the next; its users carry on over other rails
	lost                // it could not be opened again; another attempt follows every reopenInterval
)

const (
	// emptyPatience is how long a shared port waits for its other users.
	emptyPatience = 250 * time.Millisecond
	// replaceInterval keeps a failing port from being replaced in a tight loop.
	replaceInterval = 60 * time.Millisecond
	reopenInterval  = time.Second
)

func newPort(p transport.Port, rail int, owner *session) *port {
	return &port{Port: p, rail: rail, owner: owner, address: p.Address(), generation: 1, replacedAt: -replaceInterval}
}

func (p *port) open() bool     { return p.state <= emptying }
func (p *port) changing() bool { return p.state == emptying || p.state == closing }

// PortFailed has every port on a rail replaced.
func (h *Hub) PortFailed(rail int) {
	if shared := h.rails[rail].port; shared != nil {
		h.replace(shared)
		return
	}
	for _, p := range h.node.Peers() {
		if s := sessionOf(p); !p.Gone() && rail < len(s.lanes) {
			s.breakRail(rail)
		}
	}
}

// users returns the sessions that may have pieces on a port.
func (h *Hub) users(p *port) (users []*session) {
	if p.owner != nil {
		return []*session{p.owner}
	}
	for _, peer := range h.node.Active() {
		if s := sessionOf(peer); (s.touchable > 0 || s.pieces > 0 || s.round.paused && !peer.Gone()) && p.rail < len(s.lanes) {
			users = append(users, s)
		}
	}
	return users
}

// replace starts to replace a port. It first pauses the peers that share the port and lets
// their pieces finish. Otherwise each of them would lose pieces and have to replace its own
// port, and the replacements would spread around a ring of ranks.
func (h *Hub) replace(p *port) {
	if p.state != serving {
		return
	}
	p.state, p.deadline = emptying, 0
	h.replacing = append(h.replacing, p)
	if p.owner != nil {
		p.owner.round.replacing++
	}
	h.announceChange(p)
}

func (h *Hub) announceChange(p *port) {
	if p.owner == nil {
		h.changes++
		h.activateWindows()
	}
	for _, s := range h.users(p) {
		s.pause()
	}
}

// activateWindows starts the timers of the peers that may put at any time. No request waits on
// such a peer, so it would otherwise not be told that the port has changed.
func (h *Hub) activateWindows() {
	if h.ticketHolders == 0 {
		return
	}
	for _, p := range h.node.Peers() {
		if sessionOf(p).touchable > 0 {
			p.Activate()
		}
	}
}

// tendPorts moves each replacement along. It runs at each tick, which is the only time at
// which ports close.
func (h *Hub) tendPorts() {
	wall := h.node.Wall()
	for _, p := range slices.Clone(h.replacing) {
		if p.deadline == 0 {
			p.deadline = wall + emptyPatience
		}
		switch {
		case p.state == lost && p.owner != nil && p.owner.peer.Gone():
			h.doneReplacing(p)
		case p.state == lost && wall >= p.deadline,
			p.state == emptying && wall-p.replacedAt >= replaceInterval && (wall >= p.deadline || h.emptied(p)):
			h.replaceNow(p)
		}
	}
}

func (h *Hub) emptied(p *port) bool {
	return !slices.ContainsFunc(h.users(p), func(s *session) bool {
		return !s.round.broken.Has(p.rail) && !s.settled(p.rail)
	})
}

func (h *Hub) replaceNow(p *port) {
	retry := p.state == lost
	if !retry {
		for _, s := range h.users(p) {
			if !s.settled(p.rail) {
				s.markBroken(p.rail)
			}
		}
		h.Counters.Replacements++
		p.state, p.address = closing, ""
	}
	p.deadline = 1<<63 - 1
	p.Replace(func() { h.portClosed(p) }, func(err error) { h.portReopened(p, err, retry) })
}

func (h *Hub) portClosed(p *port) {
	if p.generation++; p.state == closing {
		p.state = reopening
	}
	if p.owner == nil {
		h.rails[p.rail].fetched = false
	}
	for _, s := range h.users(p) {
		s.lanes[p.rail].used = false
		s.peer.Wake()
	}
}

func (h *Hub) portReopened(p *port, err error, retry bool) {
	name := h.rails[p.rail].name
	p.replacedAt = h.node.Wall()
	if err != nil {
		if p.state, p.deadline = lost, p.replacedAt+reopenInterval; !retry {
			h.config.Log(slog.LevelWarn, fmt.Sprintf("cannot reopen the data endpoint on %s, and will keep trying: %v", name, err))
		}
		return
	}
	h.config.Log(slog.LevelInfo, "replaced the data endpoint on "+name)
	p.state, p.address = serving, p.Address()
	p.generation++
	h.doneReplacing(p)
	h.announceChange(p)
}

func (h *Hub) doneReplacing(p *port) {
	h.replacing = slices.DeleteFunc(h.replacing, func(other *port) bool { return other == p })
	if p.owner != nil {
		p.owner.round.replacing--
	}
}

// PortAddress returns the address of the port that a rail's peers share, if there is one and it is open.
func (h *Hub) PortAddress(rail int) string {
	if p := h.rails[rail].port; p != nil {
		return p.address
	}
	return ""
}
