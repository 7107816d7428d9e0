// Training fits a linear model by data-parallel gradient descent. It reduces each
// part of the gradient while it computes the next, carries on when a rank dies,
// and takes the rank back when it is started again. Here a rank is killed every
// two seconds:
//
//	go build ./examples/training
//	weft run -n 4 --restart 100 -- ./training -steps 2000 -kill-every 2s
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
)

var (
	steps     = flag.Int("steps", 200, "how many steps to take")
	stepTime  = flag.Duration("step-time", 10*time.Millisecond, "how long a step's gradient takes, as if on an accelerator")
	quorum    = flag.Int("quorum", 0, "the fewest ranks to go on with (default: more than half of WORLD_SIZE)")
	killEvery = flag.Duration("kill-every", 0, "how often a rank is to kill itself, each in turn")
	crashRank = flag.Int("crash-rank", -1, "a rank that is to exit in step 50")
)

// A trainer is one rank. Its group changes as ranks die and return.
type trainer struct {
	group *collective.Group
	state state
}

// train returns when the steps are done, or at the first failure.
func (t *trainer) train(ctx context.Context) error {
	err := t.align(ctx)
	for err == nil && t.state.Step < int64(*steps) {
		err = t.next(ctx)
	}
	if err != nil {
		return err
	}
	return t.group.Barrier(ctx) // nobody leaves while another may lack the last step
}

// next takes a step, unless somebody waits to be admitted and taught the model.
// Old ranks and newcomers must then go on alike: with align, and next again.
func (t *trainer) next(ctx context.Context) error {
	grown, err := t.group.Grow(ctx)
	switch {
	case err != nil:
		return err
	case grown == t.group:
		return t.state.advance(ctx, t.group)
	}
	t.moveTo(grown)
	return t.align(ctx)
}

func (t *trainer) align(ctx context.Context) error {
	err := t.state.align(ctx, t.group)
	if err == nil {
		fmt.Printf("step %d: training on %d ranks\n", t.state.Step, t.group.Size())
	}
	return err
}

func (t *trainer) moveTo(next *collective.Group) {
	_ = t.group.Close()
	t.group = next
}

func run(ctx context.Context) error {
	rt, err := weft.Open(ctx)
	if err != nil {
		return err
	}
	defer rt.Close()
	if size, err := strconv.Atoi(os.Getenv("WORLD_SIZE")); err == nil && *quorum == 0 {
		*quorum = size/2 + 1
	}
	// A rank that was started again waits here for the others' next Grow.
	var t trainer
	if t.group, err = collective.Join(ctx, rt, collective.WithQuorum(*quorum), collective.WithHostOrder()); err != nil {
		return err
	}
	defer func() { _ = t.group.Close() }()
	for {
		err := t.train(ctx)
		if err == nil {
			t.state.report(t.group)
		}
		if _, failed := errors.AsType[*collective.RankError](err); !failed {
			return err
		}
		fmt.Printf("step %d: %v\n", t.state.Step, err)
		t.state.Wasted++
		survivors, err := t.group.Shrink(ctx)
		if err != nil && t.state.Step == int64(*steps) {
			t.state.report(t.group) // the others have passed the last barrier, and left
			return nil
		} else if err != nil {
			return err
		}
		t.moveTo(survivors)
	}
}

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
