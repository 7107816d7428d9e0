package main

import (
	"testing"

	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/tests/jobtest"
	"github.com/weft/weft/tests/process"
)

func TestMain(m *testing.M) { jobtest.Main(m, main) }

func TestTrainingSurvivesTheLossOfRankZero(t *testing.T) {
	ranks := jobtest.StartJob(t, 4, nil, "-crash-rank", "0")
	ranks[0].Exits(3)
	for _, p := range ranks[1:] {
		p.Await("collective: rank 0 (")
		p.Await("done on 3 ranks: loss 0.000000, last weight 31.000")
		p.Exits(0)
	}
}

// The test restarts the ranks itself, so that the rendezvous dies with rank 0.
func TestTrainingEndsAlikeOnRanksThatWereKilledInTurn(t *testing.T) {
	place := launcher.Place{Size: 3, Rendezvous: jobtest.Address(t)}
	start := func(rank int, stepTime string) *process.Process {
		place.Rank = rank
		return jobtest.Start(t, place.Environment(), "-step-time", stepTime)
	}
	// The rank that is killed last is slow, so that on any machine the others return in time.
	ranks := []*process.Process{start(0, "0"), start(1, "0"), start(2, "400ms")}
	for _, p := range ranks {
		p.Await("training on 3 ranks")
	}
	for victim := range 2 {
		ranks[victim].Kill()
		ranks[victim] = start(victim, "0")
		ranks[victim].Await("training on 3 ranks")
	}
	ranks[2].Kill()
	ranks[1].Await(ranks[0].Await("done on 2 ranks: loss 0.000000, last weight 31.000"))
	ranks[0].Exits(0)
	ranks[1].Exits(0)
}
