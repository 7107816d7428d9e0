package flow

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft/internal/wire"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed that TestSimulation runs")
	seedCount = flag.Uint64("seeds", 60, "how many seeds it runs")
)

// TestSimulation checks, under a seeded schedule of faults, that each message
// arrives once, whole and in order; that each signal shows once, and after its data; that memory is never touched after it was
// handed back; that only what the schedule aborted or killed fails, and then at
// both ends; and that nothing is left at the end.
func TestSimulation(t *testing.T) {
	total := map[string]uint64{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(t, seed)
			simulate(w, total)
			for _, h := range w.hosts {
				total["resent"] += h.node.Counters.Resent
				total["fences"] += h.hub.Counters.Fences
				total["replacements"] += h.hub.Counters.Replacements
				total["failovers"] += h.node.Counters.Failovers
				total["timeouts"] += h.node.Counters.Timeouts
				if strays := h.hub.Counters.Strays; strays > 0 {
					t.Errorf("%s had %d stray pieces", h.name, strays)
				}
			}
		})
	}
	t.Log(total)
	if *seedCount >= 50 && slices.Contains(slices.Collect(maps.Values(total)), 0) {
		t.Errorf("the schedules left a mechanism untried: %v", total)
	}
}

func pick[T any](w *world, choices ...T) T { return choices[w.rand.IntN(len(choices))] }

func simulate(w *world, total map[string]uint64) {
	tr := pick(w, rdma, connected, sendRecv)
	tr.ownPorts = tr.ownPorts || tr.tagged && w.chance(0.3)
	tr.receipts = tr.ownPorts
	tr.keysFollowPort, tr.noLengths, tr.refusals = !tr.ownPorts && w.chance(0.5), w.chance(0.25), w.chance(0.5)
	tr.endsEarly = !tr.ownPorts && w.chance(0.2)
	tr.depth, tr.maxPiece = pick(w, 4, 64, 64), pick[uint32](w, 1024, 24<<10, 24<<10, 24<<10)
	if tr.landingRoom > 0 && w.chance(0.3) {
		tr.landingRoom = 64
	}
	w.weather = weather{loss: pick(w, 0, 0.01, 0.1), repeat: pick(w, 0, 0.1), again: pick(w, 0, 0.2),
		lostCompletion: pick(w, 0, 0, 0, 0.001), delay: pick(w, 0, 2*time.Millisecond, 6*time.Millisecond)}
	rails := 1 + w.rand.IntN(3)
	for range 2 + w.rand.IntN(3) {
		tr.eagerMax, tr.device = pick(w, -1, 0, 2000, 2000, 2000), w.chance(0.15)
		h := w.addHost(tr, []uint32{100, pick[uint32](w, 100, 25), 100, 400}[:rails+w.rand.IntN(2)]...)
		h.rate = pick[int](w, 0, 0, 0, 100e6, 10e6)
	}
	for range 6 {
		w.addRandomFlow()
	}
	w.addRandomSharing()
	// One outage at a time, since two in a row can rightly look like a death.
	for range 12 {
		w.run(time.Duration(w.rand.IntN(60)) * time.Millisecond)
		w.strike(rails)
	}
	// The worst weather slows a rail to a few kilobytes a second, so only a standstill counts as a hang.
	for !w.over() {
		before := w.progress()
		w.until(time.Minute, "finish anything", func() bool { return w.progress() > before || w.over() })
	}
	for _, s := range w.sharings {
		s.count(total)
	}
	w.weather = weather{}
	w.finish()
}

func (w *world) over() bool {
	return !slices.ContainsFunc(w.flows, func(f *flow) bool { return !f.over() }) &&
		!slices.ContainsFunc(w.sharings, func(s *sharing) bool { return !s.over() || !s.signalsShown() })
}

// progress counts the messages, puts and gets that have ended.
func (w *world) progress() (ended int) {
	for _, f := range w.flows {
		ended += f.received
	}
	for _, s := range w.sharings {
		ended += len(s.transfers) - len(s.pending)
	}
	return ended
}

func (w *world) living() *host {
	for {
		if h := pick(w, w.hosts...); !h.dead {
			return h
		}
	}
}

func (w *world) addRandomFlow() {
	peeks := w.chance(0.2)
	f := w.connect(w.living(), w.living(), peeks || w.chance(0.2))
	f.peeks, f.closeWhenSent = peeks, w.chance(0.5)
	f.sendRate, f.receiveRate = pick(w, 0.03, 0.2, 1), pick(w, 0.03, 0.2, 1)
	size, changes := 5000, pick(w, 1, 1, 0.3, 0.1) // lengths that repeat are guessed at
	f.load(20+w.rand.IntN(40), pick[uint64](w, 1, 3), func() int {
		if w.chance(changes) {
			size = w.rand.IntN(pick(w, 1, 100, 2200, 2200, 30_000, 30_000, 200_000))
		}
		return size
	})
}

func (w *world) addRandomSharing() {
	s := w.share(w.living(), w.living(), 20+w.rand.IntN(60))
	s.rate, s.cancels, s.revokes = pick(w, 0.03, 0.2, 0.9), pick(w, 0, 0.002, 0.05), pick(w, 0, 0.002, 0.02)
	s.silent = w.chance(0.3)
}

// over tells whether a flow has delivered all, or has failed at both ends.
func (f *flow) over() bool {
	if f.complete() {
		return true
	}
	senderOver := f.from.dead || f.out.Quiet()
	// A receiver learns that its sender has died only while it waits for something.
	receiverOver := f.to.dead || f.in == nil || f.in.Quiet() || f.from.dead && f.received == len(f.messages)
	return f.mayFail && (senderOver || f.to.dead && f.sendsDone == len(f.messages)) && receiverOver
}

func (w *world) strike(rails int) {
	a, b := w.living(), w.living()
	outage := func(longest time.Duration) {
		if w.addRandomFlow(); w.chance(0.5) {
			w.addRandomSharing()
		}
		w.after(time.Duration(w.rand.Int64N(int64(longest))), w.abortSomething)
		w.run(time.Duration(w.rand.Int64N(int64(longest))))
	}
	switch w.rand.IntN(12) {
	case 0, 1, 2, 3:
		w.abortSomething()
		w.addRandomFlow()
	case 4, 5:
		w.resets[way{a.index, b.index, w.rand.IntN(rails)}]++
	case 6:
		a.hub.PortFailed(w.rand.IntN(rails))
		a.refuseReopen = rails > 1 && w.chance(0.3)
		w.run(400 * time.Millisecond)
		a.refuseReopen = false
	case 7:
		a.frozen = true
		outage(3 * time.Second)
		a.frozen = false
		w.run(time.Second)
	case 8, 9, 10:
		l := way{a.index, b.index, w.rand.IntN(rails)}
		restore := w.cut(l)
		if w.chance(0.5) {
			restore = w.cutBoth(a, b, l.rail)
		}
		outage(3 * time.Second)
		restore()
		w.run(3 * time.Second)
	case 11:
		if a == b {
			return
		}
		a.kill()
		for _, f := range w.flows {
			f.mayFail = f.mayFail || f.from == a || f.to == a
		}
	}
}

func (w *world) abortSomething() {
	if len(w.flows) == 0 {
		return
	}
	f := w.flows[len(w.flows)-1-w.rand.IntN(min(4, len(w.flows)))]
	switch {
	case f.in != nil && f.to.running() && w.chance(0.5):
		f.mayFail = true
		f.in.Abort(wire.Closed, "aborted")
	case f.from.running():
		f.mayFail = true
		f.out.Abort(wire.Closed, "aborted")
	}
}
