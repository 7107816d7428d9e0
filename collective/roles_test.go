package collective_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/tests/jobtest"
	"github.com/weft/weft/tests/process"
)

// A role is what a child process does once it has joined. It closes the group.
type role func(ctx context.Context, g *collective.Group) error

var roles = map[string]role{"elastic": elastic, "short": short, "traffic": traffic, "late": lateContact}

func play(r role) {
	ctx := context.Background()
	rt, err := weft.Open(ctx, quiet)
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	quorum, _ := strconv.Atoi(os.Getenv("QUORUM"))
	g, err := collective.Join(ctx, rt, collective.WithQuorum(quorum))
	if err == nil {
		err = r(ctx, g)
	}
	if err != nil {
		log.Fatal(err)
	}
}

// elastic shrinks and grows until it is killed, and names each group that works.
func elastic(ctx context.Context, g *collective.Group) error {
	for named := false; ; time.Sleep(5 * time.Millisecond) {
		next, err := g, count(ctx, g, g.Size())
		if err == nil && !named {
			fmt.Printf("working in %d: %v\n", g.Size(), jobRanks(g))
			named = true
		}
		if err == nil {
			next, err = g.Grow(ctx)
		}
		if _, failed := errors.AsType[*collective.RankError](err); failed {
			next, err = g.Shrink(ctx)
		}
		if next != g {
			_, g, named = g.Close(), next, false
		}
		if err != nil {
			return err
		}
	}
}

// awaitGroup waits until the latest group that each process has named is the same one, of them all.
func awaitGroup(t *testing.T, ranks ...*process.Process) {
	t.Helper()
	defer func() {
		for i := 0; t.Failed() && i < len(ranks); i++ {
			t.Log(ranks[i].Output())
		}
	}()
	latest := func(p *process.Process) string {
		output := p.Output()
		return output[strings.LastIndex(output, "\n")+1:]
	}
	eventually(t, "they work in one group", func() bool {
		for _, p := range ranks {
			if latest(p) != latest(ranks[0]) || !strings.HasPrefix(latest(p), fmt.Sprintf("working in %d:", len(ranks))) {
				return false
			}
		}
		return true
	})
}

// The second death of each round falls before, in or after the others' Shrink or Grow.
func TestAnyRankIsReplacedWhateverElseDies(t *testing.T) {
	place := launcher.Place{Size: 4, Rendezvous: jobtest.Address(t)}
	ranks, random := make([]*process.Process, place.Size), rand.New(rand.NewPCG(5, 6))
	restart := func(rank int) {
		if ranks[rank] != nil {
			ranks[rank].Kill()
		}
		place.Rank = rank
		ranks[rank] = jobtest.Start(t, place.Environment(), "elastic")
	}
	for rank := range ranks {
		restart(rank)
	}
	for round := range 10 {
		awaitGroup(t, ranks...)
		restart(round % 4)
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		restart(random.IntN(4))
	}
	awaitGroup(t, ranks...)
}

func TestNewProcessesWithEveryRankStillJoinTheRunningJob(t *testing.T) {
	var ranks []*process.Process
	for address := jobtest.Address(t); len(ranks) < 4; awaitGroup(t, ranks...) {
		for rank := range 2 {
			ranks = append(ranks, jobtest.Start(t, launcher.Place{Rank: rank, Size: 2, Rendezvous: address}.Environment(), "elastic"))
		}
	}
}

// short has one rank use up its descriptors before the ranks have connected.
func short(ctx context.Context, g *collective.Group) error {
	defer g.Close()
	if strconv.Itoa(g.Rank()) == os.Args[2] {
		if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{}); err != nil {
			return err
		}
	}
	data := make([]byte, g.Size()<<16)
	fmt.Println(collective.AllToAll(ctx, g, data, data))
	next, err := g.Shrink(ctx)
	if err == nil {
		fmt.Println("shrunk to", next.Size())
	}
	return errors.Join(err, next.Close())
}

func TestRankThatIsShortOfDescriptorsBlamesNobodyAndStops(t *testing.T) {
	for _, victim := range []int{0, 2} {
		t.Run(fmt.Sprint(victim), func(t *testing.T) {
			t.Parallel() // it mostly waits
			for rank, p := range jobtest.StartJob(t, 3, nil, "short", strconv.Itoa(victim)) {
				blame := p.Await(fmt.Sprintf("collective: rank %d (", victim))
				if rank != victim {
					p.Await("shrunk to 2")
					continue
				}
				if refusal := p.Await("collective: shrink:"); !strings.Contains(blame, "ulimit -n") || !strings.Contains(refusal, "ulimit -n") {
					t.Errorf("the cause is not named in:\n%s", p.Output())
				}
				p.Exits(1)
			}
		})
	}
}
