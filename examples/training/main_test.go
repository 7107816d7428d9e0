package main

import (
	"testing"

	"github.com/weft/weft/internal/jobtest"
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
