package tests

import (
	"testing"

	"github.com/weft/weft/tests/harness"
)

func TestEFA(t *testing.T) {
	for fabric, config := range map[string]harness.EFAConfig{"efa-direct": {NICs: 2}, "efa": {Fabric: "efa", Libfabric: "1.22", NICs: 2}} {
		t.Run(fabric, func(t *testing.T) {
			efa := harness.NewEFA(t, config)
			output := harness.Job{Scenario: "sizes verbose=1", Setup: efa.Setup().With(efa.Rails(), brief)}.Run(t)
			expectIn(t, output, "provider "+fabric+" ")
			if counts := efa.Counts(); counts.Writes == 0 || efa.BytesSent(0, 1) == 0 {
				t.Errorf("the NICs counted %+v", counts)
			}
		})
	}
}
