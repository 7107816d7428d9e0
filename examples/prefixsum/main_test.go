package main

import (
	"fmt"
	"testing"

	"github.com/weft/weft/tests/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m, main) }

func TestPrefixSums(t *testing.T) {
	for rank, p := range jobtest.StartJob(t, 5, nil) {
		p.Await(fmt.Sprintf("rank %d: [%d %d]", rank, rank+1, (rank+1)*(rank+2)/2))
		p.Exits(0)
	}
}
