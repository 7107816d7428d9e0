package tests

import (
	"fmt"
	"slices"
	"testing"

	"github.com/weft/weft/tests/harness"
)

var efaScenarios = slices.Concat(suite, []string{"remap", "reload", "calls_during_exit", "forks"})

// runOnEFA runs a scenario on NICs of its own, so that what they count is that scenario's.
func runOnEFA(t *testing.T, platform harness.EFAPlatform, rails int, scenario string) (*harness.EFA, string) {
	efa := platform.Start(t, rails)
	return efa, harness.Job{Scenario: scenario, Setup: efa.Setup().With(efa.Rails(), brief)}.Run(t)
}

func TestEFA(t *testing.T) {
	for p, platform := range harness.EFAPlatforms {
		for r, rails := range []int{1, 4} {
			t.Run(fmt.Sprintf("%s,rails=%d", platform, rails), func(t *testing.T) {
				t.Parallel()
				t.Run("traffic", func(t *testing.T) { expectTraffic(t, platform, rails) })
				for s, scenario := range efaScenarios {
					// An abort opens a new AV on every rail, and 1.22 fills 40 MB for each. Beside
					// other packages' tests that leaves too little of the time that an abort may take.
					needsQuiet := platform.Libfabric == "1.22" && rails > 1 && slices.Contains(aborts, scenario)
					if harness.Whole() || harness.InSlice(2*p+r+s, 11) && !needsQuiet {
						t.Run(scenario, func(t *testing.T) {
							t.Parallel()
							runOnEFA(t, platform, rails, scenario)
						})
					}
				}
			})
		}
	}
}

// expectTraffic checks that a healthy job takes the platform's path, uses every rail and has no operation fail.
func expectTraffic(t *testing.T, p harness.EFAPlatform, rails int) {
	efa, output := runOnEFA(t, p, rails, "bulk verbose=1")
	expectIn(t, output, "libfabric "+p.Libfabric+",", "provider "+p.Fabric+" ", "protocol "+p.Protocol+" ")

	counts := efa.Counts()
	if writes := counts.Writes > 0; writes != (p.Protocol == "rdma") {
		t.Errorf("the NICs did %d writes under %s", counts.Writes, p.Protocol)
	}
	// The provider tries again when a receiver is not ready, and a last packet may find that its peer has left.
	delete(counts.Errors, "receiver not ready")
	delete(counts.Errors, "bad remote queue pair")
	if len(counts.Errors) > 0 {
		t.Errorf("operations failed: %v", counts.Errors)
	}

	var sent []float64
	for nic := range rails {
		sent = append(sent, float64(efa.BytesSent(0, nic)))
	}
	expectEqualShares(t, sharesOf(sent))
}
