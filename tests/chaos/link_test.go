package chaos

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

const endless = math.MaxInt64

// An end is one process's side of a link.
type end struct {
	*puppet
	id int64
}

// A link is a connection that carries checked messages.
type link struct{ sender, receiver end }

func newLink(from, to *puppet) link {
	id := lastID.Add(1)
	return link{end{from, id}, end{to, id}}
}

func (l link) String() string {
	return fmt.Sprintf("connection %d from %s to %s", l.sender.id, l.sender.puppet, l.receiver.puppet)
}

func (l link) ends() []end { return []end{l.sender, l.receiver} }

// listen returns the handle, in hexadecimal.
func (l link) listen() string {
	l.receiver.tell("listen", l.receiver.id, "")
	return l.receiver.awaitEvent("handle", l.receiver.id).text
}

func (l link) dial(handle string) { l.sender.tell("connect", l.sender.id, handle) }

func (l link) flow() {
	l.sender.allow(endless)
	l.receiver.allow(endless)
}

// allow lets an end post messages, up to a total.
func (e end) allow(messages int) { e.tell("allow", e.id, fmt.Sprint(messages)) }

func (e end) close() { e.tell("close", e.id, "") }

func (e end) moved() int { return len(e.said("moved", e.id)) }

func (e end) failed() bool { return e.said("failed", e.id) != nil }

// A gap is a time between two messages.
type gap struct{ from, to moment }

func (g gap) length() time.Duration { return g.to - g.from }

// gaps returns the times within a period in which no message ended, for at least so long.
func (e end) gaps(period gap, least time.Duration) (gaps []gap) {
	last := period.from
	for _, message := range append(e.said("moved", e.id), event{at: period.to}) {
		if at := min(message.at, period.to); at > last {
			if at-last >= least {
				gaps = append(gaps, gap{last, at})
			}
			last = at
		}
	}
	return gaps
}

// starting spaces out the costly part of the tests, which would starve those that are running.
var starting = make(chan struct{}, 3)

// startCluster starts one process on each of some new machines.
func startCluster(t *testing.T, machines, rails int, setup harness.Setup) (*harness.Cluster, []*puppet) {
	t.Helper()
	c := harness.NewCluster(t, machines, rails)
	return c, startPuppets(t, c, machines, setup)
}

// startPuppets starts one process on each of a network's first machines.
func startPuppets(t *testing.T, network harness.Network, machines int, setup harness.Setup) (puppets []*puppet) {
	t.Helper()
	starting <- struct{}{}
	defer func() { <-starting }()
	for machine := range machines {
		puppets = append(puppets, startPuppet(t, network, machine, setup))
	}
	for _, p := range puppets {
		p.awaitEvent("ready", 0)
	}
	return puppets
}

// connect returns an open link on which nothing is posted yet.
func connect(from, to *puppet) link {
	l := newLink(from, to)
	l.dial(l.listen())
	for _, e := range l.ends() {
		e.awaitEvent("open", e.id)
	}
	return l
}

// exchange has two processes send to each other without end.
func exchange(a, b *puppet) []link {
	links := []link{connect(a, b), connect(b, a)}
	for _, l := range links {
		l.flow()
	}
	expectFlowing(a.t, links...)
	return links
}

// expectFlowing waits until each link has carried enough to use all its buffers again.
func expectFlowing(t *testing.T, links ...link) {
	t.Helper()
	const slots = 12
	var before []int
	for _, l := range links {
		before = append(before, l.receiver.moved())
	}
	for i, l := range links {
		failed := func() bool { return l.sender.failed() || l.receiver.failed() }
		await(t, l.String()+" carries messages", func() bool { return l.receiver.moved() > before[i]+slots || failed() })
		if failed() {
			t.Fatalf("%s has failed", l)
		}
	}
}

// expectBriefStalls checks that links flow, and have not stood still for long since a moment.
func expectBriefStalls(t *testing.T, since moment, links ...link) {
	t.Helper()
	expectStallsUnder(t, longestStall, since, links...)
}

func expectStallsUnder(t *testing.T, limit time.Duration, since moment, links ...link) {
	t.Helper()
	expectFlowing(t, links...)
	for _, l := range links {
		l.expectNoLongStall(t, gap{since, now()}, limit)
	}
}

func (l link) expectNoLongStall(t *testing.T, period gap, limit time.Duration) {
	t.Helper()
	for _, g := range l.receiver.gaps(period, limit) {
		if lost := starved(g, l.sender.puppet, l.receiver.puppet); g.length() >= limit+lost {
			t.Errorf("%.3f %s stalled for %v, with %v spent waiting for a core", g.from.Seconds(), l, g.length(), lost)
		}
	}
}

// expectWarnings checks that a process has warned so often, and mentioned all parts each time.
func expectWarnings(t *testing.T, p *puppet, count int, parts ...string) {
	t.Helper()
	warnings := p.warnings()
	if len(warnings) != count {
		t.Errorf("%s warned %d times, want %d", p, len(warnings), count)
	}
	for _, warning := range warnings {
		for _, part := range parts {
			if !strings.Contains(warning, part) {
				t.Errorf("%s did not mention %q in: %s", p, part, warning)
			}
		}
	}
}

// expectPeerLost checks that an end fails with ncclRemoteError, not long before the timeout and not after it.
func expectPeerLost(t *testing.T, e end, since moment, timeout time.Duration) {
	t.Helper()
	expectFailure(t, e, since, timeout/2, timeout)
}

func expectFailure(t *testing.T, e end, since moment, least, timeout time.Duration) {
	t.Helper()
	failure := e.awaitEvent("failed", e.id)
	limit := timeout + starved(gap{since, failure.at}, e.puppet)
	if took := failure.at - since; failure.text != fmt.Sprint(ncclRemoteError) || took < least || took > limit {
		t.Errorf("at %s, connection %d failed with result %s after %v; want %d within %v",
			e.puppet, e.id, failure.text, took, ncclRemoteError, limit)
	}
}
