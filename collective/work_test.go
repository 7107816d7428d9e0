package collective_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
)

// onBoardAndByMessages runs a test on ranks that share a board, and on ranks that cannot.
func onBoardAndByMessages(t *testing.T, size int, test func(*testing.T, job)) {
	t.Run("board", func(t *testing.T) { test(t, newJob(t, size)) })
	t.Run("messages", func(t *testing.T) { test(t, newJob(t, size, weft.WithProvider("tcp"))) })
}

func TestEveryCollectiveStartedAtOnceAndAwaitedBackwards(t *testing.T) {
	noise := noise()
	onBoardAndByMessages(t, 3, func(t *testing.T, world job) {
		for _, n := range []int{2, 20_001} {
			tr := newTrial(noise, 3, 3*n, 0, false)
			world.each(t, func(ctx context.Context, g *collective.Group) error {
				src, own, counts := tr.inputs[g.Rank()], g.Rank()*n, []int{n, n, n}
				var heads, transposed []int64
				for _, input := range tr.inputs {
					heads, transposed = append(heads, input[:n]...), append(transposed, input[own:][:n]...)
				}
				var checks []func() error
				start := func(name string, want []int64, call func(dst []int64) *collective.Work) {
					dst := slices.Clone(src[:len(want)])
					work := call(dst)
					checks = append(checks, func() error { return expect(name, work.Wait(ctx), dst, want) })
				}
				type out = []int64
				start("AllReduce", tr.sum, func(dst out) *collective.Work { return collective.StartAllReduce(g, dst, src, collective.Sum) })
				start("ReduceScatter", tr.sum[own:][:n], func(dst out) *collective.Work { return collective.StartReduceScatter(g, dst, src, collective.Sum) })
				start("Reduce", [][]int64{tr.sum, nil, nil}[g.Rank()], func(dst out) *collective.Work { return collective.StartReduce(g, dst, src, collective.Sum, 0) })
				start("Broadcast", tr.inputs[1], func(dst out) *collective.Work { return collective.StartBroadcast(g, dst, 1) })
				start("AllGather", heads, func(dst out) *collective.Work { return collective.StartAllGather(g, dst, src[:n]) })
				start("AllGatherV", heads, func(dst out) *collective.Work { return collective.StartAllGatherV(g, dst, counts, src[:n]) })
				start("Gather", [][]int64{nil, nil, heads}[g.Rank()], func(dst out) *collective.Work { return collective.StartGather(g, dst, src[:n], 2) })
				start("Scatter", tr.inputs[2][own:][:n], func(dst out) *collective.Work { return collective.StartScatter(g, dst, src, 2) })
				start("AllToAll", transposed, func(dst out) *collective.Work { return collective.StartAllToAll(g, dst, src) })
				start("AllToAllV", transposed, func(dst out) *collective.Work { return collective.StartAllToAllV(g, dst, counts, src, counts) })
				clear(counts)
				var err error
				if g.Rank() == 0 { // one rank calls what the others start
					err = g.Barrier(ctx)
				} else {
					start("Barrier", nil, func(out) *collective.Work { return g.StartBarrier() })
				}
				for _, check := range slices.Backward(checks) {
					err = errors.Join(err, check(), check())
				}
				return err
			})
		}
	})
}

// The first collective cannot end until the second has, and nobody waits for it.
func TestWorksProceedTogetherAndUnattended(t *testing.T) {
	onBoardAndByMessages(t, 2, func(t *testing.T, world job) {
		world.each(t, func(ctx context.Context, g *collective.Group) error {
			entered, release, data := make(chan struct{}), make(chan struct{}), []int{1}
			slow := collective.StartAllReduce(g, data, data, collective.NewOp("slow", func(dst, a, b []int) {
				close(entered)
				<-release
				dst[0] = a[0] + b[0]
			}))
			<-entered
			err := sum[float32](ctx, g, 300_000, collective.Sum)
			close(release)
			if err = errors.Join(err, slow.Wait(ctx)); err == nil && data[0] != 2 {
				return fmt.Errorf("got %d", data[0])
			}
			return err
		})
	})
}

func TestWorksEndWithTheirGroup(t *testing.T) {
	onBoardAndByMessages(t, 2, func(t *testing.T, world job) {
		for name, end := range map[string]func(*collective.Group, *collective.Work) error{
			"cancel": func(_ *collective.Group, w *collective.Work) error {
				brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
				defer cancel()
				return w.Wait(brief)
			},
			"close": func(g *collective.Group, w *collective.Work) error {
				return errors.Join(g.Close(), w.Wait(t.Context()))
			},
		} {
			pair := world.first(t, 2)
			pair.each(t, func(ctx context.Context, g *collective.Group) error { return g.Barrier(ctx) })
			var works []*collective.Work
			for range 10 {
				works = append(works, pair[0].StartBarrier())
			}
			if err := end(pair[0], works[9]); !errors.Is(err, map[string]error{"cancel": context.DeadlineExceeded, "close": weft.ErrClosed}[name]) {
				t.Errorf("%s: got %v", name, err)
			}
			for i, w := range append(works, pair[0].StartBarrier()) {
				if w.Wait(t.Context()) == nil {
					t.Errorf("%s: work %d succeeded alone", name, i)
				}
			}
			if err := blames(errors.Join(pair[1].Barrier(t.Context()), pair[1].Barrier(t.Context()), pair[1].Barrier(t.Context()),
				pair[1].Barrier(t.Context()), pair[1].Barrier(t.Context())), 0, weft.ErrPeerClosed); err != nil {
				t.Errorf("%s: %v", name, err)
			}
			if pair[0].HasBoard() {
				t.Errorf("%s: the board is still mapped", name)
			}
		}
	})
}

func TestAWorksOwnErrorsComeFromWait(t *testing.T) {
	newJob(t, 2).each(t, func(ctx context.Context, g *collective.Group) error {
		data := make([]int, 1+g.Rank())
		odd, bad := collective.StartAllReduce(g, data, data, collective.Sum), collective.StartBroadcast(g, data, 2)
		if _, ok := errors.AsType[*collective.MismatchError](odd.Wait(ctx)); !ok || !errors.Is(bad.Wait(ctx), collective.ErrInvalid) {
			return fmt.Errorf("got %w and %w", odd.Wait(ctx), bad.Wait(ctx))
		}
		err := collective.StartAllReduce(g, data[:1], data[:1], collective.NewOp("fragile", func(_, _, _ []int) { panic("in the operation") })).Wait(ctx)
		if err == nil || !strings.Contains(err.Error(), "panicked") {
			return fmt.Errorf("a panic gave %w", err)
		}
		return nil
	})
}
