// Training fits a linear model by data-parallel gradient descent, and carries on
// when a rank dies. Here rank 0 exits, with no warning, in step 50:
//
//	weft run -n 4 --keep-going -- go run ./examples/training -crash-rank 0
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
)

const (
	features     = 32
	batch        = 120 // examples in a step, over all ranks
	steps        = 200
	learningRate = 0.1
	crashStep    = 50
)

type model struct {
	step    int
	weights [features]float64
	loss    float64
}

// example makes the nth example, whose true weights are 0, 1, 2 and so on.
func example(n int) (x [features]float64, y float64) {
	random := rand.New(rand.NewPCG(1, uint64(n)))
	for i := range x {
		x[i] = random.NormFloat64()
		y += float64(i) * x[i]
	}
	return x, y
}

// advance takes one step. The model changes only if the step succeeds.
func (m *model) advance(ctx context.Context, g *collective.Group) error {
	sums := make([]float64, features+1) // the gradient, then the loss
	for n := g.Rank(); n < batch; n += g.Size() {
		x, y := example(m.step*batch + n)
		miss := -y
		for i, w := range m.weights {
			miss += w * x[i]
		}
		for i := range x {
			sums[i] += miss * x[i]
		}
		sums[features] += miss * miss
	}
	if err := collective.AllReduce(ctx, g, sums, sums, collective.Sum); err != nil {
		return err
	}
	for i := range m.weights {
		m.weights[i] -= learningRate * sums[i] / batch
	}
	m.step, m.loss = m.step+1, sums[features]/batch
	return nil
}

// align gives every rank rank 0's model. After a failure some may be a step ahead.
func (m *model) align(ctx context.Context, g *collective.Group) error {
	state := append([]float64{float64(m.step), m.loss}, m.weights[:]...)
	if err := collective.Broadcast(ctx, g, state, 0); err != nil {
		return err
	}
	m.step, m.loss = int(state[0]), state[1]
	copy(m.weights[:], state[2:])
	return nil
}

func (m *model) train(ctx context.Context, g *collective.Group, crashRank int) error {
	err := m.align(ctx, g)
	for err == nil && m.step < steps {
		if m.step == crashStep && g.JobRank(g.Rank()) == crashRank {
			os.Exit(3)
		}
		err = m.advance(ctx, g)
	}
	return err
}

func run(ctx context.Context, crashRank int) error {
	rt, err := weft.Open(ctx)
	if err != nil {
		return err
	}
	defer rt.Close()
	group, err := collective.Join(ctx, rt)
	if err != nil {
		return err
	}
	defer func() { _ = group.Close() }()

	var m model
	for {
		err := m.train(ctx, group, crashRank)
		if err == nil {
			fmt.Printf("done on %d ranks: loss %.6f, last weight %.3f\n", group.Size(), m.loss, m.weights[features-1])
		}
		if _, failed := errors.AsType[*collective.RankError](err); !failed {
			return err
		}
		fmt.Printf("step %d: %v\n", m.step, err)
		survivors, err := group.Shrink(ctx)
		if err != nil {
			return err
		}
		_ = group.Close()
		group = survivors
	}
}

func main() {
	crashRank := flag.Int("crash-rank", -1, "a rank that is to die on the way")
	flag.Parse()
	if err := run(context.Background(), *crashRank); err != nil {
		log.Fatal(err)
	}
}
