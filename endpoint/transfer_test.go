package endpoint_test

import (
	"testing"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

func TestEveryProgressMode(t *testing.T) {
	for _, mode := range []config.Progress{config.ProgressAuto, config.ProgressThread, config.ProgressCaller} {
		t.Run(mode.String(), func(t *testing.T) {
			eachProtocol(t, func(r *rig) {
				r.settings.Progress, r.settings.Rails = mode, [][]string{{"lo", "lo"}}
				out, in := r.connect(r.start(), r.start(), 0, 9*mebibyte)
				for _, size := range []int{1, 8192, 8193, 100_000, 9 * mebibyte} {
					r.transfer(out, in, size, nil)
				}
			})
		})
	}
}

func TestMessagesAllocateNothing(t *testing.T) {
	eachProtocol(t, func(r *rig) {
		rt := r.start()
		out, in := r.connect(rt, rt, 0, mebibyte)
		engine := out.Engine()
		for _, size := range []int{8, 4096, mebibyte} {
			exchange := func() {
				in.post(flow.Recv, in.memory, in.region)
				out.post(flow.Send, out.memory[:size], out.region)
				for sent, received := false, false; !sent || !received; engine.Poll() {
					sent, _ = out.request.Result()
					received, _ = in.request.Result()
				}
			}
			r.transfer(out, in, size, nil)
			if allocations := testing.AllocsPerRun(200, exchange); allocations != 0 {
				r.Errorf("%v allocations for a message of %d bytes", allocations, size)
			}
		}
	})
}

// The registration behind a narrow handle may have lost the rest of its range.
func TestNarrowHandleSurvivesAReplacement(t *testing.T) {
	r := newRig(t)
	rt := r.start()
	out, in := r.connect(rt, rt, 0, mebibyte)
	part := in.memory[4096:200_000]
	narrow, err := in.Register(span(part))
	r.ok(err)
	defer narrow.Release()
	if hits := rt.Snapshot(false).Devices[0].Totals.CacheHits; hits != 1 {
		t.Fatalf("%d cache hits", hits)
	}
	in.region.Release()
	in.post(flow.Recv, part, narrow)
	in.FailData()
	r.eventually("a replacement", func() bool { return rt.Snapshot(false).Devices[0].Totals.Replacements > 0 })
	out.post(flow.Send, out.memory[:len(part)], out.region)
	if r.wait(out) != 0 || r.wait(in) != 0 {
		t.Fatalf("send: %v; receive: %v", out.Err(), in.Err())
	}
	r.transfer(out, &end{in.Conn, part, narrow, in.request}, len(part), nil)
}

func TestReleaseAbortsOnlyItsUsers(t *testing.T) {
	eachProtocol(t, func(r *rig) {
		a, b := r.start(), r.start()
		out, in := r.connect(a, b, 0, mebibyte)
		_, first := r.connect(a, b, 0, mebibyte)
		_, second := r.connect(a, b, 0, mebibyte)
		first.post(flow.Recv, first.memory, first.region)
		second.post(flow.Recv, first.memory, first.region)
		r.transfer(out, in, mebibyte, func() {
			// The sender cannot answer while its turn is held, so the fence has to wait.
			out.Engine().Do(func() {
				first.region.Release()
				for _, aborted := range []*end{first, second} {
					if done, failure := aborted.request.Result(); !done || failure != wire.Closed {
						r.Errorf("after the fence: done %v, kind %d", done, failure)
					}
				}
			})
		})
	})
}

func TestBufferOutsideItsRegion(t *testing.T) {
	r := newRig(t)
	rt := r.start()
	out, in := r.connect(rt, rt, 0, mebibyte)
	earlier := &end{Conn: in.Conn, request: progress.NewRequest()}
	defer progress.FreeRequest(earlier.request)
	earlier.post(flow.Recv, in.memory, in.region)
	in.post(flow.Recv, out.memory, in.region)
	if r.wait(in) != wire.BadArgument || r.wait(earlier) != wire.BadArgument {
		t.Errorf("got %v", in.Err())
	}
	if warnings := r.logged("lies outside its registered"); warnings != 1 {
		t.Errorf("%d warnings", warnings)
	}
}

// BenchmarkExchange is the engine's own cost for a small message: both ends run
// on one thread, so nothing waits and no cache line travels.
func BenchmarkExchange(b *testing.B) {
	r := newRig(b)
	r.settings.Provider = "shm"
	out, in := r.connect(r.start(), r.start(), 0, mebibyte)
	for b.Loop() {
		in.post(flow.Recv, in.memory, in.region)
		out.post(flow.Send, out.memory[:8], out.region)
		for _, e := range [...]*end{out, in} {
			for done := false; !done; done, _ = e.request.Result() {
				e.Engine().Poll()
			}
		}
	}
}
