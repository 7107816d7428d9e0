package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weft/weft/tests/harness"
)

// The floor takes an offer and a write for each rail. One sweep posts the offer, the
// next the writes, and the third finds both ends done.
func TestMessageTakesNoMoreStepsThanTheFloorOnEFA(t *testing.T) {
	const floorSweeps = 3
	for _, c := range []struct{ bytes, rails, floorOperations int }{{64, 1, 2}, {64, 4, 2}, {512 << 10, 4, 5}} {
		for ranks := 1; ranks <= 2; ranks++ {
			t.Run(fmt.Sprintf("%d bytes, %d rails, %d processes", c.bytes, c.rails, ranks), func(t *testing.T) {
				t.Parallel()
				efa := harness.NewEFA(t, harness.EFAConfig{NICs: c.rails})
				setup := efa.Setup().With(efa.Rails(), harness.Env("OFI_NCCL_EAGER_MAX_SIZE=-1"))
				output := harness.Job{Scenario: fmt.Sprint("counts bytes=", c.bytes), Setup: setup, Ranks: ranks}.Run(t)

				var operations, sweeps float64
				_, counts, _ := strings.Cut(output, "a message takes ")
				if _, err := fmt.Sscanf(counts, "%g operations and %g sweeps", &operations, &sweeps); err != nil {
					t.Fatalf("%v in\n%s", err, output)
				}
				t.Logf("%v operations and %v sweeps", operations, sweeps)
				if floor := float64(c.floorOperations); operations < floor || operations > 1.05*floor {
					t.Errorf("a message takes %v NIC operations, and the floor's %v", operations, floor)
				}
				if sweeps > 1.1*floorSweeps {
					t.Errorf("a message takes %v sweeps, and the floor's %v", sweeps, floorSweeps)
				}
			})
		}
	}
}
