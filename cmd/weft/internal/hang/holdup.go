package hang

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/internal/monitor/inspect"
	"github.com/weft/weft/internal/stats"
)

// The causes of a holdup.
const (
	CauseIdle       = "idle"       // it waits for nobody, and has not posted what the others wait for
	CauseStuck      = "stuck"      // one of its domains does not answer
	CauseSilent     = "silent"     // the process does not answer
	CauseUnreported = "unreported" // no report covers it
	CauseCycle      = "cycle"      // they wait for each other
	CauseLink       = "link"       // they wait for each other, and one does not hear another
	CauseJoin       = "join"       // some ranks wait in Join for others
	CauseCollective = "collective" // they are not in the collective that the rest of their group is in
)

// A Holdup is a process that others wait for and that waits for nobody, or
// several that wait only for each other, or ranks that a Join or a collective lacks.
type Holdup struct {
	Cause     string    `json:"cause"`
	Processes []Suspect `json:"processes"`         // none for a Join, since ranks are not known before they come
	Waiting   int       `json:"waiting"`           // other processes that wait for these, directly or not
	Seconds   float64   `json:"seconds"`           // of the longest wait for one of these
	Summary   string    `json:"summary,omitempty"` // of a Join or a collective: who is where
}

// Suspect names a process of a holdup.
type Suspect struct {
	Instance string `json:"instance,omitempty"` // empty if no report covers it
	Host     string `json:"host"`
	PID      int    `json:"process"`
	Rank     *int   `json:"rank,omitempty"`
}

func (s Suspect) String() string {
	return inspect.Process{Host: s.Host, PID: s.PID, Rank: s.Rank}.String()
}

func suspect(p inspect.Process) Suspect { return Suspect{p.Instance, p.Host, p.PID, p.Rank} }

// unheardAfter is a silence, in seconds, that heartbeats would have broken on a sound link.
const unheardAfter = 3

// A waiter is a process in the graph of who waits for whom.
type waiter struct {
	Suspect
	cause     string // what to report if it turns out to be the only cause of others' waits
	awaits    []*waiter
	awaitedBy []*waiter
	longest   float64 // the longest that another has waited for it
	deaf      bool    // it waits for a peer that it does not hear

	order, low int // of Tarjan's search
	group      int // the order of its component's root; 0 until that is found
}

// FindHoldups follows the waits that have lasted at least some time to their
// ends. Those of joins and collectives come first, as they are in the program's own terms.
func FindHoldups(processes []inspect.Process, atLeast time.Duration) []Holdup {
	holdups := []Holdup{}
	for _, find := range []func([]inspect.Process, time.Duration) []Holdup{inJoins, inCollectives, inRequests} {
		found := find(processes, atLeast)
		slices.SortStableFunc(found, func(a, b Holdup) int {
			return cmp.Or(cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(b.Seconds, a.Seconds))
		})
		holdups = append(holdups, found...)
	}
	return holdups
}

func inRequests(processes []inspect.Process, atLeast time.Duration) (holdups []Holdup) {
	for _, group := range components(buildGraph(processes, atLeast)) {
		if holdup, ok := judge(group); ok {
			holdups = append(holdups, holdup)
		}
	}
	return holdups
}

type graph struct {
	waiters  []*waiter
	byDomain map[string]*waiter // by incarnation
	byName   map[string]*waiter // those whose domains are not known
}

func nameOf(host string, pid int) string { return fmt.Sprint(pid, " ", host) }

func buildGraph(processes []inspect.Process, atLeast time.Duration) []*waiter {
	g := graph{byDomain: make(map[string]*waiter), byName: make(map[string]*waiter)}
	for _, p := range processes {
		w := &waiter{Suspect: suspect(p), cause: CauseIdle}
		g.waiters = append(g.waiters, w)
		if p.Error != "" {
			w.cause, g.byName[nameOf(p.Host, p.PID)] = CauseSilent, w
		}
		for domain := range p.Domains() {
			if g.byDomain[domain.Incarnation] = w; domain.Stuck {
				w.cause = CauseStuck
			}
		}
	}
	for i, p := range processes {
		// A process that is stuck is a cause, whatever it was waiting for.
		if w := g.waiters[i]; w.cause == CauseIdle {
			for domain := range p.Domains() {
				g.addWaits(w, domain, atLeast)
			}
		}
	}
	return g.waiters
}

func (g *graph) addWaits(w *waiter, domain stats.Domain, atLeast time.Duration) {
	waits := make(map[string]float64) // by the peer's incarnation
	for _, c := range domain.Connections {
		if c.Oldest != nil && c.Oldest.Seconds >= atLeast.Seconds() {
			waits[c.Peer] = max(waits[c.Peer], c.Oldest.Seconds)
		}
	}
	for _, peer := range domain.Peers {
		seconds, waiting := waits[peer.Incarnation]
		unheard := peer.SilentSeconds >= max(unheardAfter, atLeast.Seconds()) // even a connect, which has no request
		if !waiting && !unheard {
			continue
		}
		if awaited := g.waiterOf(peer); awaited != w {
			w.awaits, awaited.awaitedBy = append(w.awaits, awaited), append(awaited.awaitedBy, w)
			awaited.longest, w.deaf = max(awaited.longest, seconds, peer.SilentSeconds), w.deaf || unheard
		}
	}
}

func (g *graph) waiterOf(peer stats.Peer) *waiter {
	name := nameOf(peer.Host, peer.Process)
	w := cmp.Or(g.byDomain[peer.Incarnation], g.byName[name])
	if w == nil {
		w = &waiter{Suspect: Suspect{Host: peer.Host, PID: peer.Process}, cause: CauseUnreported}
		g.waiters, g.byName[name] = append(g.waiters, w), w
	}
	return w
}

// components returns the graph's strongly connected components, by Tarjan's algorithm.
func components(waiters []*waiter) (groups [][]*waiter) {
	var stack []*waiter
	var visit func(w *waiter)
	visited := 0
	visit = func(w *waiter) {
		visited++
		w.order, w.low = visited, visited
		base := len(stack)
		stack = append(stack, w)
		for _, next := range w.awaits {
			if next.order == 0 {
				visit(next)
			}
			if next.group == 0 {
				w.low = min(w.low, next.low)
			}
		}
		if w.low == w.order {
			for _, member := range stack[base:] {
				member.group = w.order
			}
			groups, stack = append(groups, slices.Clone(stack[base:])), stack[:base]
		}
	}
	for _, w := range waiters {
		if w.order == 0 {
			visit(w)
		}
	}
	return groups
}

// judge tells whether waiting ends at a component.
func judge(group []*waiter) (Holdup, bool) {
	holdup := Holdup{Cause: group[0].cause}
	for _, w := range group {
		if slices.ContainsFunc(w.awaits, func(next *waiter) bool { return next.group != w.group }) {
			return Holdup{}, false
		}
		holdup.Processes, holdup.Seconds = append(holdup.Processes, w.Suspect), max(holdup.Seconds, w.longest)
	}
	if len(group) > 1 {
		holdup.Cause = CauseCycle
	}
	if slices.ContainsFunc(group, func(w *waiter) bool { return w.deaf }) {
		holdup.Cause = CauseLink
	}
	holdup.Waiting = countBehind(group)
	return holdup, holdup.Waiting > 0 || holdup.Cause != CauseIdle
}

func countBehind(group []*waiter) int {
	reached := make(map[*waiter]bool)
	for queue := slices.Clone(group); len(queue) > 0; queue = queue[1:] {
		if w := queue[0]; !reached[w] {
			reached[w], queue = true, append(queue, w.awaitedBy...)
		}
	}
	return len(reached) - len(group)
}
