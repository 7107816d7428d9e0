package collective_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
	"github.com/weft/weft/internal/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m, rankProcess) }

var quiet = weft.WithLogger(slog.New(slog.DiscardHandler))

// A job is ranks that live in this process, each with a runtime of its own.
type job []*collective.Group

func newJob(t *testing.T, size int, opts ...weft.Option) job {
	t.Helper()
	ranks, address := make(job, size), jobtest.Address(t)
	together(t, size, func(ctx context.Context, rank int) error {
		rt, err := weft.Open(ctx, append([]weft.Option{quiet}, opts...)...)
		if err != nil {
			return err
		}
		ranks[rank], err = collective.Join(ctx, rt, collective.WithRank(rank, size), collective.WithRendezvous(address))
		t.Cleanup(func() {
			if err := errors.Join(ranks[rank].Close(), rt.Close()); err != nil {
				t.Error(err)
			}
		})
		return err
	})
	return ranks
}

func together(t *testing.T, size int, f func(ctx context.Context, rank int) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), jobtest.Patience)
	defer cancel()
	var ranks sync.WaitGroup
	for rank := range size {
		ranks.Go(func() {
			if err := f(ctx, rank); err != nil {
				t.Errorf("rank %d of %d: %v", rank, size, err)
				cancel()
			}
		})
	}
	if ranks.Wait(); t.Failed() {
		t.FailNow()
	}
}

func (j job) each(t *testing.T, f func(ctx context.Context, g *collective.Group) error) {
	t.Helper()
	together(t, len(j), func(ctx context.Context, rank int) error { return f(ctx, j[rank]) })
}

// first splits off the first size ranks.
func (j job) first(t *testing.T, size int) job {
	t.Helper()
	part := make(job, len(j))
	j.each(t, func(ctx context.Context, g *collective.Group) (err error) {
		part[g.Rank()], err = g.Split(ctx, min(0, size-1-g.Rank()), 0)
		t.Cleanup(func() { _ = part[g.Rank()].Close() })
		return err
	})
	return part[:size]
}
