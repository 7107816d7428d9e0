package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

// awaitWarning waits until one of the processes has given a warning with all the parts.
func awaitWarning(t *testing.T, nodes []*puppet, parts ...string) {
	t.Helper()
	hasAll := func(warning string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(warning, part) })
	}
	await(t, fmt.Sprintf("a warning says %q", parts), func() bool {
		return slices.ContainsFunc(nodes, func(p *puppet) bool { return slices.ContainsFunc(p.warnings(), hasAll) })
	})
}

// Messages of 4 KiB travel in frames, and those of 256 KiB in pieces.
func TestWrongMTU(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, rails, bad, size int, setup harness.Setup) ([]*puppet, link) {
		c, nodes := startCluster(t, 2, rails, setup.With(harness.Options("uniform=1", "pace=0", fmt.Sprint("largest=", size))))
		c.SetMTU(bad, 9000)
		l := connect(nodes[0], nodes[1])
		l.flow()
		return nodes, l
	}
	for _, size := range []int{4 << 10, 256 << 10} {
		t.Run(fmt.Sprint("the only rail, ", size), func(t *testing.T) {
			t.Parallel()
			const timeout = 4 * time.Second
			nodes, l := start(t, 1, 0, size, harness.Env(fmt.Sprint("WEFT_PEER_TIMEOUT=", timeout)))
			since := now()
			for _, e := range l.ends() {
				if failure := e.awaitEvent("failed", e.id); failure.at-since > timeout+starved(gap{since, failure.at}, nodes...) {
					t.Errorf("at %s the connection failed only after %v", e.puppet, failure.at-since)
				}
			}
			awaitWarning(t, nodes, "MTU")
			leave(nodes...)
		})
		for bad := range 2 {
			t.Run(fmt.Sprint(harness.Rail(bad), " of two, ", size), func(t *testing.T) {
				t.Parallel()
				nodes, l := start(t, 2, bad, size, harness.Setup{})
				expectFlowing(t, l)
				if size > 4<<10 { // frames may never try the bad rail
					awaitWarning(t, nodes, "MTU", harness.Rail(bad))
				}
				leave(nodes...)
			})
		}
	}
}

func TestRailWithHeartbeatsButNoDataIsTakenOutOfUse(t *testing.T) {
	t.Parallel()
	for rail := range 2 {
		underBoth(t, harness.Rail(rail), func(t *testing.T, protocol harness.Setup) {
			c, nodes, links := startBusyPair(t, 2, protocol)
			mend := c.DropLarge(rail)
			expectFlowing(t, links...)
			awaitWarning(t, nodes, harness.Rail(rail))
			// Its heartbeats still pass, and must not bring it back to stall the links again.
			since := now()
			time.Sleep(2 * longestStall)
			expectBriefStalls(t, since, links...)
			mend()
			awaitShare(t, nodes[0], rail)
			leave(nodes...)
		})
	}
}

// Addresses of IPv6 are the ones that crowd a handle.
func TestHandshakeNeedsOnlyOneRail(t *testing.T) {
	t.Parallel()
	for _, rails := range []int{3, 4} {
		for _, family := range []string{"AF_INET", "AF_INET6"} {
			t.Run(fmt.Sprint(family, " ", rails), func(t *testing.T) {
				t.Parallel()
				c := harness.NewCluster(t, 2, rails)
				var nodes []*puppet
				for n, m := range c.Machines {
					for rail := range rails {
						m.IP("address add fd00:%d::%d/64 dev %s nodad", rail, n+1, harness.Rail(rail))
					}
					nodes = append(nodes, startPuppet(t, c, n, harness.Options("pace=0").With(harness.Env("NCCL_SOCKET_FAMILY="+family))))
				}
				for working := range rails {
					t.Logf("only %s works", harness.Rail(working))
					mend := c.Cut(harness.DropBoth, working%2, slices.Delete([]int{0, 1, 2, 3}[:rails], working, working+1)...)
					l := newLink(nodes[0], nodes[1])
					l.dial(l.listen())
					for _, e := range l.ends() {
						await(t, l.String()+" is open", func() bool { return l.arrived(0) && e.said("open", e.id) != nil })
					}
					l.flow()
					expectFlowing(t, l)
					reopen(nodes...)
					mend()
				}
				leave(nodes...)
			})
		}
	}
}

// Between bursts nothing is posted at either end, so weft waits for nothing.
func TestMendedRailComesBackUnderLightTraffic(t *testing.T) {
	t.Parallel()
	const size, rail, interval = 256 << 10, 1, 400 * time.Millisecond
	underBoth(t, "4 outages", func(t *testing.T, protocol harness.Setup) {
		c, nodes := startCluster(t, 2, 2, protocol.With(long(size)))
		l, sent := connect(nodes[0], nodes[1]), 0
		// burst sends one message, and tells whether the rail carried its share.
		burst := func() bool {
			before := nodes[0].bytesSent(rail)
			sent++
			l.start(sent)
			await(t, "a burst has arrived", func() bool { return l.arrived(sent) })
			time.Sleep(interval)
			return nodes[0].bytesSent(rail)-before > 0.4*size
		}
		// outage returns how long after its end the rail was back.
		outage := func(length time.Duration) (took, lost time.Duration) {
			mend := c.Cut(harness.DropBoth, 0, rail)
			for until := now() + length; burst() || now() < until; {
			}
			mend()
			mended := now()
			// What TCP had queued crosses at once, so one burst proves nothing.
			var back moment
			await(t, "the rail carries its share", func() bool {
				if back = now(); !burst() {
					return false
				}
				return burst() // twice in a row, so that it was no chance
			})
			return back - mended, starved(gap{mended, back}, nodes...)
		}
		await(t, "both rails are in use", burst)
		first, lost := outage(7 * time.Second)
		if first > shareWithin+lost {
			t.Fatalf("the rail carried its share only after %v", first)
		}
		var last time.Duration
		for range 3 {
			last, _ = outage(time.Second)
		}
		// The hold-back doubles from half a second.
		if last < 3*time.Second {
			t.Errorf("after its fourth failure the rail was back in %v, and after its first in %v", last, first)
		}
		leave(nodes...)
	})
}
