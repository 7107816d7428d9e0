package collective_test

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
	"github.com/weft/weft/tests/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m, rankProcess) }

var quiet = weft.WithLogger(slog.New(slog.DiscardHandler))

// A job is ranks that live in this process, each with a runtime of its own.
type job []*collective.Group

func newJob(t *testing.T, size int, opts ...weft.Option) job {
	t.Helper()
	return site{t, jobtest.Address(t), opts}.meet(size)
}

// A site is a rendezvous, and how the runtimes that come to it are opened.
type site struct {
	t       *testing.T
	address string
	opts    []weft.Option
}

func (s site) meet(size int, opts ...collective.Option) job {
	s.t.Helper()
	ranks := make(job, size)
	together(s.t, size, func(ctx context.Context, rank int) (err error) {
		ranks[rank], err = s.join(ctx, rank, size, opts...)
		return err
	})
	return ranks
}

func (s site) join(ctx context.Context, rank, size int, opts ...collective.Option) (*collective.Group, error) {
	rt, err := weft.Open(ctx, append([]weft.Option{quiet}, s.opts...)...)
	if err != nil {
		return nil, err
	}
	g, err := collective.Join(ctx, rt, append([]collective.Option{collective.WithRank(rank, size), collective.WithRendezvous(s.address)}, opts...)...)
	s.t.Cleanup(func() {
		if err := errors.Join(g.Close(), rt.Close()); err != nil {
			s.t.Error(err)
		}
	})
	return g, err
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
