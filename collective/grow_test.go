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

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(jobtest.Patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never came to be that", what)
		}
	}
}

// arrive starts a newcomer, and returns a way to wait for its Join.
func (s site) arrive(rank, size int) func() *collective.Group {
	joined := make(chan *collective.Group, 1)
	go func() {
		g, err := s.join(s.t.Context(), rank, size)
		if err != nil {
			s.t.Error(err)
		}
		joined <- g
	}()
	return func() *collective.Group { return <-joined }
}

// succeed replaces each rank's group by what Grow or Shrink returns.
func (j job) succeed(t *testing.T, by func(*collective.Group, context.Context) (*collective.Group, error)) job {
	t.Helper()
	next := make(job, len(j))
	together(t, len(j), func(ctx context.Context, i int) (err error) {
		if next[i], err = by(j[i], ctx); next[i] != j[i] {
			t.Cleanup(func() { _ = next[i].Close() })
			_ = j[i].Close()
		}
		return err
	})
	return next
}

// grow admits newcomers, and checks the ranks that they all came with.
func (j job) grow(t *testing.T, want []int, newcomers ...func() *collective.Group) job {
	t.Helper()
	eventually(t, "the newcomers wait", func() bool { return j[0].Newcomers() == len(newcomers) })
	next := j.succeed(t, (*collective.Group).Grow)
	for _, joined := range newcomers {
		next = append(next, joined())
	}
	together(t, len(next), func(ctx context.Context, rank int) error {
		if g := next[rank]; g.Rank() != rank || !slices.Equal(jobRanks(g), want) {
			return fmt.Errorf("it is rank %d of %v, not of %v", g.Rank(), jobRanks(g), want)
		}
		return count(ctx, next[rank], len(want))
	})
	return next
}

func jobRanks(g *collective.Group) (ranks []int) {
	for rank := range g.Size() {
		ranks = append(ranks, g.JobRank(rank))
	}
	return ranks
}

func TestGrowAdmitsNewcomersLast(t *testing.T) {
	s := site{t: t, address: jobtest.Address(t)}
	world := s.meet(3)
	if same := world.succeed(t, (*collective.Group).Grow); !slices.Equal(same, world) {
		t.Fatal("nobody waited, yet the group changed")
	}
	// One has a living member's rank, and one counts a larger job.
	world = world.grow(t, []int{0, 1, 2, 1, 7}, s.arrive(1, 3), s.arrive(7, 8))

	// Rank 0 takes the rendezvous with it, and comes back before the others have noticed.
	_ = world[0].Close()
	zero := s.arrive(0, 3)
	world[1:].succeed(t, (*collective.Group).Shrink).grow(t, []int{1, 2, 1, 7, 0}, zero)
}

func TestAJobOfOneGrows(t *testing.T) {
	s := site{t: t, address: jobtest.Address(t)}
	s.meet(1).grow(t, []int{0, 1}, s.arrive(1, 2))
}

func TestNewcomerThatIsNotAdmittedSaysSo(t *testing.T) {
	s := site{t: t, address: jobtest.Address(t)}
	world := s.meet(2)
	ctx, giveUp := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() { _, err := s.join(ctx, 1, 2); failed <- err }()
	eventually(t, "it waits", func() bool { return world[0].Newcomers() == 1 })
	giveUp()
	if err := <-failed; !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "no Grow of the running job") {
		t.Errorf("got %v", err)
	}
	world.grow(t, []int{0, 1})
}

func TestNewcomerWhoseAdmissionIsLostWaitsForTheNext(t *testing.T) {
	s := site{t: t, address: jobtest.Address(t)}
	world, newcomer := s.meet(2), s.arrive(2, 3)
	eventually(t, "it waits", func() bool { return world[0].Newcomers() == 1 })
	world[0].AdmitAndForget()
	world.grow(t, []int{0, 1, 2}, newcomer)
}

func TestMembersThatJoinAgainMeetAnew(t *testing.T) {
	address, runtimes := jobtest.Address(t), make([]*weft.Runtime, 3)
	join := func(ctx context.Context, rank int) (g *collective.Group, err error) {
		if runtimes[rank] == nil {
			if runtimes[rank], err = weft.Open(ctx, quiet); err != nil {
				return nil, err
			}
			t.Cleanup(func() { _ = runtimes[rank].Close() })
		}
		g, err = collective.Join(ctx, runtimes[rank], collective.WithRank(rank, 3), collective.WithRendezvous(address))
		t.Cleanup(func() { _ = g.Close() })
		return g, err
	}
	old := make(job, 3)
	together(t, 3, func(ctx context.Context, rank int) (err error) { old[rank], err = join(ctx, rank); return err })

	// While the old group is open, and grows: a member that is early is no newcomer.
	early := make(chan error)
	go func() { _, err := join(t.Context(), 2); early <- err }()
	eventually(t, "it waits", func() bool { return old[0].Waiting() == 1 })
	old.grow(t, []int{0, 1, 2})
	together(t, 2, func(ctx context.Context, rank int) error { _, err := join(ctx, rank); return err })
	if err := <-early; err != nil {
		t.Fatal(err)
	}
}

func TestMeetingsInARowAtOneAddress(t *testing.T) {
	s := site{t: t, address: jobtest.Address(t)}
	together(t, 3, func(ctx context.Context, rank int) error {
		for range 5 {
			g, err := s.join(ctx, rank, 3)
			if err == nil {
				err = errors.Join(count(ctx, g, 3), g.Close())
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func TestQuorum(t *testing.T) {
	s := site{t: t, address: jobtest.Address(t)}
	world := s.meet(4, collective.WithQuorum(3))
	world.first(t, 2).succeed(t, (*collective.Group).Shrink)
	_ = world[0].Close()
	world = world[1:].succeed(t, (*collective.Group).Shrink)
	_ = world[2].Close()
	world[:2].wantNoQuorum(t)
	if _, err := s.join(t.Context(), 0, 2, collective.WithQuorum(-1)); !errors.Is(err, collective.ErrInvalid) {
		t.Errorf("a negative quorum gave %v", err)
	}
}

func (j job) wantNoQuorum(t *testing.T) {
	t.Helper()
	j.each(t, func(ctx context.Context, g *collective.Group) error {
		if next, err := g.Shrink(ctx); next != nil || err == nil || !strings.Contains(err.Error(), "no quorum") {
			return fmt.Errorf("it got %v and %w", next, err)
		}
		return nil
	})
}

func TestAJobBelowItsQuorumGrowsButDoesNotShrink(t *testing.T) {
	s := site{t: t, address: jobtest.Address(t)}
	world := s.meet(2, collective.WithQuorum(4)).grow(t, []int{0, 1, 2}, s.arrive(2, 3))
	_ = world[2].Close()
	world[:2].wantNoQuorum(t)
}

func TestANewcomerThatCannotConnectIsTurnedAway(t *testing.T) {
	s := site{t: t, address: jobtest.Address(t)}
	world, failed := s.meet(3), make(chan error, 1)
	go func() { _, err := s.join(t.Context(), 3, 4, collective.WithDevice(99)); failed <- err }()
	eventually(t, "it waits", func() bool { return world[0].Newcomers() == 1 })
	world = world.succeed(t, (*collective.Group).Grow)
	world.each(t, func(ctx context.Context, g *collective.Group) error { return count(ctx, g, 3) })
	if err := <-failed; err == nil || !strings.Contains(err.Error(), "could not connect to its newcomers") {
		t.Errorf("the newcomer got %v", err)
	}
	world.grow(t, []int{0, 1, 2, 3}, s.arrive(3, 4))
}

func TestAGroupFromSplitTakesNoNewcomers(t *testing.T) {
	s := site{t: t, address: jobtest.Address(t)}
	world, newcomer := s.meet(3), s.arrive(3, 4)
	eventually(t, "it waits", func() bool { return world[0].Newcomers() == 1 })
	part := world.first(t, 2)
	for range 10 {
		if same := part.succeed(t, (*collective.Group).Grow); !slices.Equal(same, part) {
			t.Fatal("a part of the job took its newcomer")
		}
		time.Sleep(10 * time.Millisecond)
	}
	world.grow(t, []int{0, 1, 2, 3}, newcomer)
}
