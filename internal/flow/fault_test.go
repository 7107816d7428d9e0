package flow

import (
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/wire"
)

func TestDeadPeerIsNamedInTime(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		for name, strike := range map[string]func(w *world, a, b *host){
			"killed":  func(_ *world, _, b *host) { b.kill() },
			"frozen":  func(_ *world, _, b *host) { b.frozen = true },
			"one way": func(w *world, a, b *host) { w.cut(way{a.index, b.index, 0}) },
		} {
			t.Run(name, func(t *testing.T) {
				w, a, b := pair(t, tr)
				c := w.addHost(tr)
				in, out, healthy := w.open(b, a), w.open(a, b), w.open(c, a).load(3000, 1, sized(5000))
				_, handle, _ := b.hub.Listen()
				receive, send := a.receive(in.in, a.room(0, 50_000)), a.send(out.out, 0, noise[:50_000])
				healthy.sendRate = 0.2
				w.run(time.Second)
				strike(w, a, b)
				dial := w.dial(a, handle, false)
				w.until(peerTimeout, "fail", func() bool { return receive.done && send.done && dial.Quiet() })
				for _, err := range []*wire.Error{receive.err, send.err, dial.Err()} {
					wantFailure(t, err, wire.PeerLost, "host1", "process 1001", "frames1.0", "nic0", "silent for 9.")
				}
				if len(a.warnings) != 1 {
					t.Errorf("warnings: %q", a.warnings)
				}
				w.until(time.Minute, "the healthy connection", healthy.complete)
				if healthy.longestStall > 500*time.Millisecond {
					t.Errorf("the healthy connection stalled for %v", healthy.longestStall)
				}
			})
		}
	})
}

func TestNoFalseAlarms(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr, 100, 100)
		f := w.open(a, b).load(300, 1, sized(100_000))
		w.run(simTick)
		b.frozen = true
		w.run(4 * time.Second)
		b.frozen = false
		w.run(simTick)
		a.frozen, b.frozen = true, true // the whole job is suspended
		w.run(time.Minute)
		a.frozen = false
		w.run(time.Second)
		b.frozen = false
		w.until(10*time.Second, "transfer", f.complete)
		if warnings := append(a.warnings, b.warnings...); len(warnings) > 0 {
			t.Errorf("warnings: %q", warnings)
		}
		w.finish()
	})
}

func TestShortTimeoutAsksBeforeItGivesUp(t *testing.T) {
	for _, timeout := range []time.Duration{config.LeastPeerTimeout, 700 * time.Millisecond, time.Second} {
		tr := rdma
		tr.timeout = timeout
		w, a, b := pair(t, tr)
		receive := a.receive(w.open(b, a).in, a.room(0, 10))
		if w.run(20 * timeout); receive.done {
			t.Fatalf("with %v, a live peer was given up: %v", timeout, receive.err)
		}
		b.kill()
		w.until(timeout, "fail", func() bool { return receive.done })
		wantFailure(t, receive.err, wire.PeerLost, "host1")
	}
}

func TestSlowRequestIsLoggedOnce(t *testing.T) {
	w, a, b := pair(t, rdma)
	in, out := w.open(b, a), w.open(a, b)
	a.receive(in.in, a.room(7, 10))
	w.run(5 * time.Second)
	a.send(out.out, 8, noise[:50_000])
	if w.run(54 * time.Second); len(a.warnings) != 0 {
		t.Fatalf("too early: %q", a.warnings)
	}
	w.run(3 * time.Minute)
	if len(a.warnings) != 2 || !strings.Contains(a.warnings[0], "host1") ||
		!strings.Contains(a.warnings[0], "not posted its send") || !strings.Contains(a.warnings[1], "not posted its receive") {
		t.Errorf("warnings: %q", a.warnings)
	}
	w.finish()
}

func TestIdleAndBusyPeersSendNoHeartbeats(t *testing.T) {
	w, a, b := pair(t, rdma)
	f := w.open(a, b)
	before := a.node.Counters.Heartbeats + b.node.Counters.Heartbeats
	w.until(time.Minute, "transfer", f.load(3000, 1, sized(30_000)).complete)
	w.run(time.Minute)
	if sent := a.node.Counters.Heartbeats + b.node.Counters.Heartbeats - before; sent != 0 || a.hub.TickInterval() != 0 {
		t.Errorf("%d heartbeats, and a tick every %v", sent, a.hub.TickInterval())
	}
}

func TestNewProcessOnAnOldAddress(t *testing.T) {
	w, a, b := pair(t, rdma)
	old := w.open(a, b)
	b.kill()
	reborn := w.addHostAt(b.index, rdma)
	lost := a.send(old.out, 0, noise[:50_000])
	w.until(time.Second, "transfer", w.connect(a, reborn, false).load(5, 1, sized(50_000)).complete)
	w.until(peerTimeout, "fail", func() bool { return lost.done })
	wantFailure(t, lost.err, wire.PeerLost, "host1")
	if reborn.node.Counters.Dropped == 0 {
		t.Error("the old process's packets were not counted")
	}
}

// endless keeps a flow supplied with large messages.
func endless(f *flow) *flow {
	f.sendRate = 0.05
	return f.load(20_000, 1, sized(70_000))
}

// share returns the part of a host's bytes that a rail carries over the next while.
func share(h *host, rail int, while time.Duration) float64 {
	sum := func() (part, all float64) {
		for _, traffic := range h.hub.Counters.Pieces {
			all += float64(traffic.BytesSent)
		}
		return float64(h.hub.Counters.Pieces[rail].BytesSent), all
	}
	part0, all0 := sum()
	h.world.run(while)
	part, all := sum()
	return (part - part0) / (all - all0)
}

func TestFailoverAndReturn(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		for _, cut := range [][]way{{{0, 1, 0}}, {{1, 0, 0}}, {{0, 1, 1}}, {{0, 1, 0}, {1, 0, 0}}} {
			w, a, b := pair(t, tr, 100, 100)
			f := endless(w.open(a, b))
			f.sendRate /= 5 // a minute of it is costly under the race detector
			w.run(time.Second)
			var restores []func()
			for _, l := range cut {
				restores = append(restores, w.cut(l))
			}
			w.run(20 * time.Second)
			for _, restore := range restores {
				restore()
			}
			w.run(4 * time.Second)
			if got := share(a, cut[0].rail, time.Second); got < 0.4 || f.longestStall >= 2*time.Second {
				t.Errorf("cut %v: stalled for %v, and the rail came back with %.2f of the bytes", cut, f.longestStall, got)
			}
			if w.run(30 * time.Second); a.node.Counters.Failovers > 1 || b.node.Counters.Failovers > 1 {
				t.Errorf("cut %v: one outage took the rail down more than once", cut)
			}
			w.finish()
		}
	})
}

func TestFlappingRailIsHeldBackLonger(t *testing.T) {
	w, a, b := pair(t, rdma, 100, 100)
	endless(w.open(a, b))
	var previous time.Duration
	for flap := range 5 {
		restore := w.cutBoth(a, b, 1)
		w.run(2 * time.Second)
		restore()
		clear(w.outages)
		held := w.until(time.Minute, "take the rail back", func() bool { return share(a, 1, 100*time.Millisecond) > 0 })
		if held <= previous {
			t.Errorf("flap %d was held back for %v, the one before for %v", flap, held, previous)
		}
		previous = held
	}
}

func TestSingleRailSurvives(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr)
		w.weather.delay = 3 * time.Millisecond
		f := w.open(a, b).load(400, 1, sized(100_000))
		w.run(50 * time.Millisecond)
		w.until(2*time.Second, "replace an endpoint", func() bool {
			w.resets[way{a.index, b.index, 0}]++
			return a.hub.Counters.Replacements+b.hub.Counters.Replacements > 0
		})
		w.run(100 * time.Millisecond)
		restore := w.cutBoth(a, b, 0)
		if w.run(7 * time.Second); f.complete() {
			t.Fatal("the transfer ended before the outage")
		}
		restore()
		w.until(10*time.Second, "transfer", f.complete)
		w.finish()
	})
}

func TestDataPathThatNeverWorksFails(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr)
		f := w.open(a, b)
		send, receive := a.send(f.out, 0, noise[:50_000]), b.receive(f.in, b.room(0, 50_000))
		w.firewalled[way{a.index, b.index, 0}] = true
		w.until(peerTimeout, "fail", func() bool { return send.done && receive.done })
		wantFailure(t, send.err, wire.PeerLost, "host1", "firewall", "MTU")
		wantFailure(t, receive.err, wire.PeerLost, "host0", "firewall", "MTU")
	})
}

func TestFenceAgainstAFrozenPeer(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr)
		var flows []*flow
		for range 20 {
			flows = append(flows, w.open(b, a))
		}
		w.weather.delay = 5 * time.Millisecond
		for _, f := range flows {
			f.load(50, 1, sized(200_000)).mayFail = true
		}
		w.run(30 * time.Millisecond)
		b.frozen = true
		start := w.now
		for _, f := range flows {
			f.in.Abort(wire.Closed, "aborted")
			w.until(time.Second, "drain", f.in.Quiet)
		}
		if took := w.now - start; took > 600*time.Millisecond || a.hub.Counters.Replacements != 1 {
			t.Errorf("took %v and %d replacements", took, a.hub.Counters.Replacements)
		}
		b.frozen = false
		w.until(time.Second, "tell the peer", flows[len(flows)-1].out.Quiet)
		w.finish()
	})
}

func TestReplacementDoesNotSpreadAroundARing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		tr.ownPorts = false
		w := newWorld(t, 1)
		for range 4 {
			w.addHost(tr).rate = 100e6 // pieces must take longer than a tick, or they end before any port closes
		}
		w.weather.delay = 2 * time.Millisecond
		var ring []*flow
		for i, h := range w.hosts {
			ring = append(ring, w.connect(h, w.hosts[(i+1)%4], false).load(200, 1, sized(100_000)))
		}
		w.run(500 * time.Millisecond)
		w.hosts[0].hub.PortFailed(0)
		for i, f := range ring {
			w.until(10*time.Second, "transfer", f.complete)
			if got := w.hosts[i].hub.Counters.Replacements; got != uint64(max(0, 1-i)) {
				t.Errorf("host %d replaced %d endpoints", i, got)
			}
		}
		w.finish()
	})
}

// Frozen peers never give back their places in the data endpoint's queue.
func TestFrozenPeersLeaveRoomForOthers(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr)
		out, in := w.open(a, b), w.open(b, a)
		frozen := w.addHost(tr)
		to, from := w.open(a, frozen), w.open(frozen, a)
		for range 2 * tr.depth {
			frozen.receive(to.in, frozen.room(0, 20_000))
			frozen.send(from.out, 0, noise[:20_000])
		}
		w.run(2 * simTick)
		frozen.frozen = true
		for range 2 * tr.depth {
			a.send(to.out, 0, noise[:20_000])
			a.receive(from.in, a.room(0, 20_000))
		}
		w.run(simTick)
		out.load(20, 1, sized(20_000))
		in.load(20, 1, sized(20_000))
		w.until(200*time.Millisecond, "the healthy connections", func() bool { return out.complete() && in.complete() })
	})
}

func TestPieceThatSatOutAnOutageDoesNotDelayTheNextRound(t *testing.T) {
	w, a, b := pair(t, rdma)
	f := w.open(a, b)
	w.until(time.Second, "transfer", f.load(1, 1, sized(10_000)).complete)
	sessionOf(f.out.Peer()).lanes[0].took = 2 * time.Second
	w.firewalled[way{a.index, b.index, 0}] = true // so that one piece vanishes
	f.load(1, 1, sized(10_000))
	w.run(5 * simTick)
	clear(w.firewalled)
	w.until(peerTimeout, "transfer", f.complete)
}
