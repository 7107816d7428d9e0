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
	"github.com/weft/weft/tests/jobtest"
)

func sum[T collective.Element](ctx context.Context, g *collective.Group, length int, op collective.Op) error {
	dst := make([]T, length)
	err := collective.AllReduce(ctx, g, dst, slices.Repeat([]T{1}, length), op)
	if _, mismatch := errors.AsType[*collective.MismatchError](err); mismatch && slices.Contains(dst, 1) {
		return errors.New("a result was written")
	}
	return err
}

// count checks that a group works, by having it count itself.
func count(ctx context.Context, g *collective.Group, want int) error {
	n := []int{1}
	if err := collective.AllReduce(ctx, g, n, n, collective.Sum); err != nil || n[0] != want {
		return fmt.Errorf("counted %d ranks, want %d: %w", n[0], want, err)
	}
	return nil
}

func TestEveryRankHearsOfADisagreement(t *testing.T) {
	type call func(ctx context.Context, g *collective.Group) error
	floats := func(n int, op collective.Op) call {
		return func(ctx context.Context, g *collective.Group) error { return sum[float32](ctx, g, n, op) }
	}
	broadcast := func(root int) call {
		return func(ctx context.Context, g *collective.Group) error {
			return collective.Broadcast(ctx, g, make([]byte, 1<<16), root)
		}
	}
	uneven := func(extra int) call {
		return func(ctx context.Context, g *collective.Group) error {
			counts := slices.Repeat([]int{1}, 5)
			return collective.AllToAllV(ctx, g, make([]byte, 5), counts, make([]byte, 5+extra), append([]int{1 + extra}, counts[1:]...))
		}
	}
	gatherFrom := func(rank int) call {
		return func(ctx context.Context, g *collective.Group) error {
			counts := make([]int, 5)
			counts[rank] = 1
			return collective.AllGatherV(ctx, g, make([]byte, 1), counts, make([]byte, counts[g.Rank()]))
		}
	}
	custom := func(name string) collective.Op { return collective.NewOp(name, func(_, _, _ []float32) {}) }
	small, large := floats(10, collective.Sum), floats(300_000, collective.Sum)
	world := newJob(t, 5)
	for _, c := range []struct {
		about      string
		usual, odd call
	}{
		{"collective", large, func(ctx context.Context, g *collective.Group) error { return g.Barrier(ctx) }},
		{"collective", small, broadcast(0)},
		{"collective", small, func(ctx context.Context, g *collective.Group) error { _, err := g.Split(ctx, 0, 0); return err }},
		{"length", small, large},
		{"length", large, floats(0, collective.Sum)},
		{"length", uneven(0), uneven(2)},
		{"length", gatherFrom(0), gatherFrom(1)},
		{"length", floats(10, collective.Average), floats(3_000_000, collective.Average)},
		{"collective", small, func(ctx context.Context, g *collective.Group) error { _, err := g.Grow(ctx); return err }},
		{"type", small, func(ctx context.Context, g *collective.Group) error { return sum[int32](ctx, g, 10, collective.Sum) }},
		{"operation", small, floats(10, collective.Max)},
		{"operation", floats(10, custom("a")), floats(10, custom("b"))},
		{"root", broadcast(0), broadcast(1)},
	} {
		for odd := range world {
			world.each(t, func(ctx context.Context, g *collective.Group) error {
				do := c.usual
				if g.Rank() == odd {
					do = c.odd
				}
				err := do(ctx, g)
				if m, ok := errors.AsType[*collective.MismatchError](err); !ok || m.About != c.about || !slices.Contains(m.Ranks[:], odd) {
					return fmt.Errorf("rank %d had another %s: %w", odd, c.about, err)
				}
				return count(ctx, g, 5)
			})
		}
	}
	world.first(t, 2) // a Split that only one rank called has left no trace
}

func TestBadArgumentsOnOneRankHangNobody(t *testing.T) {
	newJob(t, 3).each(t, func(ctx context.Context, g *collective.Group) error {
		data := make([]int, 7)
		for _, dst := range [][]int{make([]int, 5), data[1:]} {
			if g.Rank() != 1 {
				dst = data[:6]
			}
			err := collective.AllReduce(ctx, g, dst, data[:6], collective.Sum)
			if m, ok := errors.AsType[*collective.MismatchError](err); g.Rank() == 1 && !errors.Is(err, collective.ErrInvalid) || g.Rank() != 1 && (!ok || m.About != "arguments") {
				return fmt.Errorf("unexpected: %w", err)
			}
		}
		for i, err := range []error{
			collective.Broadcast(ctx, g, data, 3),
			collective.Gather(ctx, g, data, data, -1),
			collective.AllGather(ctx, g, data, data[:2]),
			collective.AllGatherV(ctx, g, data, []int{2, 2, 3}, data[:1]),
			collective.AllGatherV(ctx, g, data[:6], []int{2, 2, 2}, data[1:3]),
			collective.AllToAll(ctx, g, data, data),
			collective.AllToAllV(ctx, g, data, []int{7}, data, []int{7}),
			collective.AllToAllV(ctx, g, data, []int{8, -1, 0}, data, []int{8, -1, 0}),
			collective.ReduceScatter(ctx, g, data[1:3], data[:6], collective.Sum),
			collective.Send(ctx, g, 3, data),
			collective.Recv(ctx, g, g.Rank(), data),
		} {
			if !errors.Is(err, collective.ErrInvalid) {
				return fmt.Errorf("call %d: %w", i, err)
			}
		}
		return count(ctx, g, 3)
	})
}

func blames(err error, rank int, kind error) error {
	if failed, ok := errors.AsType[*collective.RankError](err); !ok || failed.Rank != rank || !errors.Is(err, kind) {
		return fmt.Errorf("want rank %d and %q, got: %w", rank, kind.Error(), err)
	}
	return nil
}

func shrinkTo(ctx context.Context, g *collective.Group, size int) error {
	rest, err := g.Shrink(ctx)
	if err != nil {
		return err
	}
	defer rest.Close()
	return count(ctx, rest, size)
}

func TestRankThatLeavesIsNamed(t *testing.T) {
	world := newJob(t, 6)
	for _, linked := range []bool{false, true} {
		for _, leaver := range []int{0, 5} {
			world.first(t, 6).each(t, func(ctx context.Context, g *collective.Group) error {
				// The leaver cannot tell when the others have finished this.
				if linked && count(ctx, g, 6) != nil && g.Rank() == leaver {
					return errors.New("the first collective failed")
				}
				if g.Rank() == leaver {
					return g.Close()
				}
				return errors.Join(blames(g.Barrier(ctx), leaver, weft.ErrPeerClosed), shrinkTo(ctx, g, 5))
			})
		}
	}
}

func TestCancellingFailsTheGroupAndShrinkRestoresIt(t *testing.T) {
	world, gaveUp := newJob(t, 4), make(chan struct{})
	other := world.first(t, 4)
	world.each(t, func(ctx context.Context, g *collective.Group) error {
		switch g.Rank() {
		case 2:
			brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			err := g.Barrier(brief)
			if close(gaveUp); !errors.Is(err, context.DeadlineExceeded) {
				return fmt.Errorf("unexpected: %w", err)
			}
		case 3:
			<-gaveUp
			fallthrough
		default:
			if err := blames(errors.Join(g.Barrier(ctx), g.Barrier(ctx)), 2, weft.ErrPeerClosed); err != nil {
				return err
			}
		}
		return errors.Join(count(ctx, other[g.Rank()], 4), shrinkTo(ctx, g, 4))
	})
}

func TestPanicInAnOperationFailsTheGroup(t *testing.T) {
	newJob(t, 2).each(t, func(ctx context.Context, g *collective.Group) (err error) {
		defer func() { _ = recover() }()
		return blames(sum[int](ctx, g, 1<<18, collective.NewOp("fragile", func(_, _, _ []int) {
			if g.Rank() == 1 {
				panic("in the operation")
			}
		})), 1, weft.ErrPeerClosed)
	})
}

func TestCustomMessageOfAnotherLength(t *testing.T) {
	world := newJob(t, 2)
	for _, length := range []int{1, 100_000} {
		world.first(t, 2).each(t, func(ctx context.Context, g *collective.Group) error {
			var err error
			if g.Rank() == 0 {
				err = errors.Join(collective.Send(ctx, g, 1, make([]byte, length)), g.Barrier(ctx))
			} else {
				err = collective.Recv(ctx, g, 0, make([]byte, 10))
			}
			if want := fmt.Sprintf("rank 0 sends %d bytes to rank 1, but rank 1 expects 10", length); err == nil || !strings.Contains(err.Error(), want) {
				return fmt.Errorf("unexpected: %w", err)
			}
			return nil
		})
	}
}

func TestCloseEndsACollectiveAndOnlyOneRuns(t *testing.T) {
	g, errs := newJob(t, 2)[0], make(chan error)
	for range 2 {
		go func() { errs <- g.Barrier(t.Context()) }()
	}
	if err := <-errs; !errors.Is(err, collective.ErrInvalid) {
		t.Errorf("the second of two calls: %v", err)
	}
	if err := errors.Join(g.Close(), <-errs); !errors.Is(err, weft.ErrClosed) {
		t.Errorf("the first: %v", err)
	}
	if _, err := g.Shrink(t.Context()); !errors.Is(err, weft.ErrClosed) {
		t.Errorf("Shrink: %v", err)
	}
}

func TestJoinOptionsAreHonoured(t *testing.T) {
	address := jobtest.Address(t)
	join := func(ctx context.Context, rank int, opts ...collective.Option) (*collective.Group, error) {
		rt, err := weft.Open(ctx, quiet)
		if err != nil {
			return nil, err
		}
		t.Cleanup(func() { _ = rt.Close() })
		return collective.Join(ctx, rt, append(opts, collective.WithRank(rank, 2), collective.WithRendezvous(address))...)
	}
	together(t, 2, func(ctx context.Context, rank int) error {
		if rank == 1 {
			if _, err := join(ctx, rank, collective.WithJob("theirs")); err == nil || !strings.Contains(err.Error(), "ours") {
				return fmt.Errorf("a rank of another job got %w", err)
			}
		}
		g, err := join(ctx, rank, collective.WithJob("ours"), collective.WithDevice(99))
		if err != nil {
			return err
		}
		defer g.Close()
		if err := g.Barrier(ctx); err == nil || !strings.Contains(err.Error(), "device 99") {
			return fmt.Errorf("a device that does not exist gave %w", err)
		}
		return nil
	})
}
