package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"syscall"
	"time"

	"github.com/weft/weft/collective"
)

const (
	features     = 32
	bucket       = 8   // features whose gradient is reduced together
	batch        = 120 // examples in a step, over all ranks
	learningRate = 0.1
	crashStep    = 50
)

// state is what all ranks have alike, and a newcomer must be given.
type state struct {
	Step    int64
	Weights [features]float64
	Loss    float64

	Wasted int64 // steps that failed
	// The ranks agree on these times, since each step finds the latest of their clocks.
	Began, LastStep, LastKill time.Duration
	Kills                     int64
	Recovering                bool          // no step has succeeded since the last kill
	Lost, WorstLost           time.Duration // from kills to the next good steps
}

// align gives every rank the state of the one that is furthest on: after a failure
// some may be a step ahead, and a newcomer has nothing.
func (s *state) align(ctx context.Context, g *collective.Group) error {
	size := int64(g.Size())
	furthest := []int64{s.Step*size + size - 1 - int64(g.Rank())}
	if err := collective.AllReduce(ctx, g, furthest, furthest, collective.Max); err != nil {
		return err
	}
	encoded := s.encode()
	if err := collective.Broadcast(ctx, g, encoded, int(size-1-furthest[0]%size)); err != nil {
		return err
	}
	_, err := binary.Decode(encoded, binary.LittleEndian, s)
	return err
}

func (s *state) encode() []byte {
	encoded, _ := binary.Append(nil, binary.LittleEndian, s) // every field has a fixed size
	return encoded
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
func (s *state) advance(ctx context.Context, g *collective.Group) error {
	s.sabotage(g)
	var inputs [][features]float64
	var misses []float64
	loss := []float64{0}
	for n := g.Rank(); n < batch; n += g.Size() {
		x, y := example(int(s.Step)*batch + n)
		for i, w := range s.Weights {
			y -= w * x[i]
		}
		inputs, misses, loss[0] = append(inputs, x), append(misses, -y), loss[0]+y*y
	}
	works := []*collective.Work{collective.StartAllReduce(g, loss, loss, collective.Sum)}
	gradient := make([]float64, features)
	for first := 0; first < features; first += bucket {
		part := gradient[first:][:bucket]
		for n, miss := range misses {
			for i := range part {
				part[i] += miss * inputs[n][first+i]
			}
		}
		time.Sleep(*stepTime * bucket / features)
		works = append(works, collective.StartAllReduce(g, part, part, collective.Sum))
	}
	now := []time.Duration{time.Duration(time.Now().UnixNano())}
	err := collective.AllReduce(ctx, g, now, now, collective.Max)
	for _, work := range works {
		err = cmp.Or(work.Wait(ctx), err)
	}
	if err != nil {
		return err
	}
	for i := range s.Weights {
		s.Weights[i] -= learningRate * gradient[i] / batch
	}
	s.Step, s.Loss, s.LastStep = s.Step+1, loss[0]/batch, now[0]
	if s.Began == 0 {
		s.Began, s.LastKill = now[0], now[0]
	}
	if lost := now[0] - s.LastKill; s.Recovering {
		s.Recovering, s.Lost, s.WorstLost = false, s.Lost+lost, max(s.WorstLost, lost)
	}
	return nil
}

// sabotage ends this process, with no warning, if the flags say that it is its turn.
func (s *state) sabotage(g *collective.Group) {
	if s.Step == crashStep && g.JobRank(g.Rank()) == *crashRank {
		os.Exit(3)
	}
	if *killEvery == 0 || s.LastStep-s.LastKill < *killEvery || g.Size() <= max(*quorum, 1) {
		return
	}
	// Newcomers go last, so rank 0 is each of the job's ranks in turn.
	if s.Kills, s.LastKill, s.Recovering = s.Kills+1, s.LastStep, true; g.Rank() == 0 {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
}

func (s *state) report(g *collective.Group) {
	weights, _ := binary.Append(nil, binary.LittleEndian, s.Weights)
	fmt.Printf("done on %d ranks: loss %.6f, last weight %.3f, checksum of the weights %08x\n",
		g.Size(), s.Loss, s.Weights[features-1], crc32.ChecksumIEEE(weights))
	if g.Rank() == 0 && s.Kills > 0 {
		fmt.Printf("%d kills in %v: %.1f%% of steps were useful; from a kill to the next good step took %v on average, and %v at most\n",
			s.Kills, (s.LastStep - s.Began).Round(time.Second), 100*float64(s.Step)/float64(s.Step+s.Wasted),
			(s.Lost / time.Duration(s.Kills)).Round(time.Millisecond), s.WorstLost.Round(time.Millisecond))
	}
}
