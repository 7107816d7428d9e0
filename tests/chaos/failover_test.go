package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

// busy keeps throttled links full, so that a cut always finds pieces on their way.
var busy = harness.Options("pace=0")

const busyMegabits = 20

func startBusyPair(t *testing.T, rails int, setup harness.Setup) (*harness.Cluster, []*puppet, []link) {
	t.Helper()
	c := harness.NewCluster(t, 2, rails)
	nodes, links := busyPairOn(t, c, setup)
	return c, nodes, links
}

func busyPairOn(t *testing.T, network harness.Network, setup harness.Setup) ([]*puppet, []link) {
	t.Helper()
	nodes := startPuppets(t, network, 2, setup.With(busy))
	network.Throttle(busyMegabits)
	return nodes, exchange(nodes[0], nodes[1])
}

// awaitShare waits until a rail carries about as much of what a process sends as its neighbour does.
func awaitShare(t *testing.T, p *puppet, rail int) gap {
	t.Helper()
	const window, leastBytes = 500 * time.Millisecond, 256 << 10
	start, neighbour := now(), rail^1
	await(t, p.network.RailName(rail)+" carries its share", func() bool {
		own, other := p.bytesSent(rail), p.bytesSent(neighbour)
		time.Sleep(window)
		own, other = p.bytesSent(rail)-own, p.bytesSent(neighbour)-other
		return own > leastBytes && own > 0.4*(own+other)
	})
	return gap{start, now()}
}

// surviveCut cuts one of a busy pair's two TCP rails for as long as meanwhile takes.
func surviveCut(t *testing.T, setup harness.Setup, how harness.Cut, rail int, meanwhile func([]*puppet)) {
	surviveCutOn(t, harness.NewCluster(t, 2, 2), setup, how, rail, 0, meanwhile)
}

// slowClose is how long the provider may keep a data endpoint from closing, of which weft then warns.
func surviveCutOn(t *testing.T, network harness.Network, setup harness.Setup, how harness.Cut, rail int, slowClose time.Duration, meanwhile func([]*puppet)) {
	nodes, links := busyPairOn(t, network, setup)
	start := now()
	mend := network.Cut(how, 0, rail)
	meanwhile(nodes)
	expectFlowing(t, links...)
	mend()
	// A strict profile plays a NIC that has no connections, so the TCP below it must not stay backed off.
	if c, ok := network.(*harness.Cluster); ok && slices.ContainsFunc(setup.Env, func(v string) bool { return strings.HasPrefix(v, "STRICT_PROFILE=") }) {
		c.Reset(0, rail)
		c.Reset(1, rail)
	}
	if wait := awaitShare(t, nodes[0], rail); wait.length() > shareWithin+starved(wait, nodes...) {
		t.Errorf("the rail carried its share only after %v", wait.length())
	}
	expectStallsUnder(t, longestStall+slowClose, start, links...)
	namesRelease := func(warning string) bool {
		return slowClose > 0 && strings.Contains(warning, "libfabric 2.5 and newer")
	}
	if !slices.ContainsFunc(slices.Concat(nodes[0].warnings(), nodes[1].warnings()), namesRelease) {
		expectStallsUnder(t, longestStall+min(slowClose, time.Second), start, links...)
	}
	for _, p := range nodes {
		others := slices.DeleteFunc(p.warnings(), namesRelease)
		if len(others) != 1 || !strings.Contains(others[0], "no answer on rail "+network.RailName(rail)) {
			t.Errorf("%s did not warn once, and of the rail: %q", p, others)
		}
	}
	leave(nodes...)
}

func briefly([]*puppet) { time.Sleep(longestStall) }

// By the end, TCP has backed off for longer than the rail may take to come back.
func TestLongOutage(t *testing.T) {
	t.Parallel()
	for rail, how := range []harness.Cut{harness.DropBoth, harness.LinkDown, harness.DropIn} {
		underBoth(t, string(how), func(t *testing.T, protocol harness.Setup) {
			surviveCut(t, protocol, how, rail%2, func(nodes []*puppet) {
				time.Sleep(4 * time.Second)
				early := mostDescriptors(nodes, 6*time.Second)
				time.Sleep(12 * time.Second)
				// A count may fall between two probes' endpoints, but a leak is one for each second.
				if late := mostDescriptors(nodes, 6*time.Second); late > early+4 {
					t.Errorf("while the rail was probed, descriptors rose from %d to %d", early, late)
				}
			})
		})
	}
}

func mostDescriptors(nodes []*puppet, period time.Duration) (most int) {
	for end := now() + period; now() < end; time.Sleep(200 * time.Millisecond) {
		most = max(most, nodes[0].descriptors()+nodes[1].descriptors())
	}
	return most
}

func TestCutRail(t *testing.T) {
	t.Parallel()
	for _, how := range harness.Cuts {
		for rail := range 2 {
			underBoth(t, fmt.Sprint(harness.Rail(rail), " ", how), func(t *testing.T, protocol harness.Setup) {
				surviveCut(t, protocol, how, rail, briefly)
			})
		}
	}
}

func TestCutRailOnOtherProviders(t *testing.T) {
	t.Parallel()
	providers := map[string]func(*testing.T) harness.Setup{
		"rxm":               func(*testing.T) harness.Setup { return harness.Rxm },
		"libfabric 2.6":     func(t *testing.T) harness.Setup { return harness.Libfabric(t, "2.6") },
		"GPU memory on efa": func(*testing.T) harness.Setup { return harness.Strict("efa").With(harness.GPU) },
		"GPU memory on cxi": func(*testing.T) harness.Setup {
			return harness.Strict("cxi").With(harness.GPU, harness.Env("FI_CXI_ENABLE_WRITEDATA=1"))
		},
	}
	for name, provider := range providers {
		underBoth(t, name, func(t *testing.T, protocol harness.Setup) {
			// By then TCP has backed off for longer than the rail may take to come back.
			surviveCut(t, provider(t).With(protocol), harness.DropBoth, 0, func([]*puppet) { time.Sleep(7 * time.Second) })
		})
	}
}

// The rail fails after each number of packets in turn: from before the first
// greeting, through accept, to the first pieces.
func TestCutDuringHandshake(t *testing.T) {
	t.Parallel()
	for rail := range 2 {
		underBoth(t, harness.Rail(rail), func(t *testing.T, protocol harness.Setup) {
			c, nodes := startCluster(t, 2, 2, protocol.With(harness.Options("pace=0")))
			for packets := range 32 {
				mend := c.CutAfter(packets, rail)
				expectHandshake(t, nodes, fmt.Sprintf("cut after %d packets", packets))
				if !mend() {
					t.Errorf("fewer than %d packets took the rail", packets)
				}
				reopen(nodes...)
			}
			for _, how := range harness.Cuts {
				// The device needs its links up while it opens.
				for _, p := range nodes {
					newLink(p, p).listen()
				}
				mend := c.Cut(how, rail, rail)
				expectHandshake(t, nodes, string(how))
				mend()
				c.AwaitLink(rail, rail)
				reopen(nodes...)
			}
			leave(nodes...)
		})
	}
}

func expectHandshake(t *testing.T, nodes []*puppet, circumstance string) {
	t.Helper()
	const messages = 6
	l := newLink(nodes[0], nodes[1])
	handle, start := l.listen(), now()
	l.dial(handle)
	l.sender.allow(messages)
	l.receiver.allow(messages)
	await(t, "messages arrive, "+circumstance, func() bool { return l.sender.moved()+l.receiver.moved() == 2*messages })
	if l.expectNoLongStall(t, gap{start, l.receiver.said("moved", l.receiver.id)[messages-1].at}, longestStall); t.Failed() {
		t.Fatal(circumstance)
	}
}

func TestFlappingRailIsHeldBackLongerEachTime(t *testing.T) {
	t.Parallel()
	underBoth(t, "5 times", func(t *testing.T, protocol harness.Setup) {
		c, nodes, links := startBusyPair(t, 2, protocol)
		start := now()
		for flap, holdBack := 1, 500*time.Millisecond; flap <= 5; flap, holdBack = flap+1, 2*holdBack {
			mend := c.Cut(harness.DropBoth, 0, 1)
			await(t, "both have noticed", func() bool { return min(len(nodes[0].warnings()), len(nodes[1].warnings())) >= flap })
			mend()
			wait := awaitShare(t, nodes[0], 1)
			if took := wait.length(); took < holdBack/2 || took > holdBack+shareWithin+starved(wait, nodes...) {
				t.Errorf("after failure %d the rail was back in %v, want about %v", flap, took, holdBack)
			}
			if !slices.ContainsFunc(nodes[0].warnings(), func(w string) bool { return strings.HasSuffix(w, " "+holdBack.String()) }) {
				t.Errorf("no warning says that the rail is held back for %v", holdBack)
			}
		}
		expectBriefStalls(t, start, links...)
		leave(nodes...)
	})
}

func TestSingleRailSurvivesResets(t *testing.T) {
	t.Parallel()
	underBoth(t, "6 times", func(t *testing.T, protocol harness.Setup) {
		c, nodes, links := startBusyPair(t, 1, protocol)
		for i := range 6 {
			// One connection carries the frames, and one the data.
			if reset := c.Reset(i%2, 0); reset < 2 {
				t.Fatalf("only %d connections were reset; the kernel needs CONFIG_INET_DIAG_DESTROY", reset)
			}
			expectFlowing(t, links...)
		}
		leave(nodes...)
	})
}

func TestSingleRailSurvivesAnOutage(t *testing.T) {
	t.Parallel()
	for _, how := range []harness.Cut{harness.LinkDown, harness.DropOut, harness.DropBoth} {
		underBoth(t, string(how), func(t *testing.T, protocol harness.Setup) {
			c, nodes, links := startBusyPair(t, 1, protocol)
			start := now()
			mend := c.Cut(how, 0, 0)
			time.Sleep(start + 7*time.Second - now())
			mend()
			mended := now()
			expectFlowing(t, links...)
			if stalls := links[0].receiver.gaps(gap{start, now()}, 6*time.Second); stalls == nil {
				t.Error("the outage stopped nothing")
			} else {
				t.Logf("messages came again %.2f s after the outage", (stalls[0].to - mended).Seconds())
			}
			leave(nodes...)
		})
	}
}
