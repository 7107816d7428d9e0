package chaos

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

// The clusters of a protocol take turns at its oldest and its newest platform. EFA has no connections to reset.
func TestChaosOnEFA(t *testing.T) {
	platforms := map[string][]harness.EFAConfig{
		"rdma":     {{Model: "p5en", Libfabric: "2.6"}, {Model: "p5", Libfabric: "1.22"}},
		"sendrecv": {{Model: "p4d", Libfabric: "2.6"}, {Model: "p4d", Libfabric: "1.22"}},
	}
	noResets := slices.DeleteFunc(slices.Clone(deck), func(kind faultKind) bool { return kind == resetRail })
	chaos(t, noResets, func(t *testing.T, protocol string, cluster int) harness.Network {
		config := platforms[protocol][cluster%len(platforms[protocol])]
		config.NICs = railsEach
		return harness.NewEFA(t, config)
	})
}

// One of four NICs is cut, and mended: either soon, or after the NIC has given up on what it held.
func TestEFACutNIC(t *testing.T) {
	t.Parallel()
	outages := []struct {
		how    harness.Cut
		nic    int
		length time.Duration
	}{
		{harness.DropBoth, 0, 7 * time.Second},
		{harness.DropBoth, 3, longestStall},
		{harness.DropOut, 1, longestStall},
		{harness.DropIn, 0, longestStall},
	}
	for p, platform := range harness.EFAPlatforms {
		for o, outage := range outages {
			// The last platform is the hardest to close an endpoint on.
			if hardest := p == len(harness.EFAPlatforms)-1 && outage.how == harness.DropOut; !hardest && !harness.InSlice(p+o, 2*len(outages)) {
				continue
			}
			t.Run(fmt.Sprintf("%s/NIC %d %s for %v", platform, outage.nic, outage.how, outage.length), func(t *testing.T) {
				t.Parallel()
				efa := platform.Start(t, 4)
				surviveCutOn(t, efa, harness.Setup{}, outage.how, outage.nic, efa.SlowClose(), func([]*puppet) { time.Sleep(outage.length) })
			})
		}
	}
}
