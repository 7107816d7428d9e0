package tests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/weft/weft/tests/harness"
)

var oneSidedSuite = []string{
	"one_sided", "one_sided_crowd", "one_sided_sender_leaves", "one_sided_threads",
	"one_sided_abort", "one_sided_abort frozen=1", "one_sided_left_open by=finalize", "one_sided_left_open by=unload",
}

// gpuWithGDRCopy is a fabric that reorders, and windows that the CPU cannot touch.
func gpuWithGDRCopy(profile string) harness.Setup {
	return harness.Strict(profile).With(harness.GPU, harness.GDRCopy(), brief)
}

func TestEveryOneSidedTable(t *testing.T) {
	tables := make(map[string]harness.Setup)
	for _, name := range []string{"gin11", "gin13", "rma13", "rma14"} {
		tables[name] = harness.Options("table=" + name)
	}
	each(t, tables, func(t *testing.T, table harness.Setup) {
		run(t, gpuWithGDRCopy("efa").With(table), "one_sided")
		run(t, table, "one_sided_bad_input")
	})
}

// oneSidedSlice runs the whole suite under -whole. Otherwise the setups take turns, by their numbers.
func oneSidedSlice(number int) (scenarios []string) {
	for s, scenario := range oneSidedSuite {
		if s == 0 || harness.InSlice(number+s, 4) {
			scenarios = append(scenarios, scenario)
		}
	}
	return scenarios
}

func TestOneSided(t *testing.T) {
	for number, c := range []struct {
		name  string
		setup harness.Setup
	}{
		{"tcp", harness.RDMA.With(brief)},
		{"sendrecv", harness.SendRecv.With(brief)},
		{"cxi", gpuWithGDRCopy("cxi")},
		{"verbs with DMA-BUF", gpuWithGDRCopy("verbs").With(harness.Options("dmabuf=1"))},
		{"sanitized", harness.Sanitized.With(brief, harness.Env("ASAN_OPTIONS=detect_leaks=0"))},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			run(t, c.setup, oneSidedSlice(number)...)
		})
	}
	t.Run("efa", func(t *testing.T) {
		t.Parallel()
		run(t, gpuWithGDRCopy("efa"), "one_sided_unmappable", "one_sided_left_open by=exit")
	})
	t.Run("thread scope", func(t *testing.T) {
		t.Parallel()
		run(t, harness.ThreadScope.With(brief), "one_sided_threads", "one_sided_alone")
	})
}

func TestOneSidedOnEFA(t *testing.T) {
	for p, platform := range harness.EFAPlatforms {
		for s, scenario := range oneSidedSuite {
			if harness.InSlice(p*len(oneSidedSuite)+s, 11) {
				t.Run(fmt.Sprint(platform, "/", scenario), func(t *testing.T) {
					t.Parallel()
					runOnEFA(t, platform, 2, scenario)
				})
			}
		}
	}
}

func TestOneSidedNamesALostRank(t *testing.T) {
	for name, at := range map[string]map[string]func(*harness.Rank){
		"killed": {"doomed": (*harness.Rank).Kill},
		"frozen": {
			"doomed":   func(r *harness.Rank) { r.Signal(syscall.SIGSTOP) },
			"survived": func(r *harness.Rank) { r.Peers[len(r.Peers)-1].Kill() },
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.Job{Scenario: "one_sided_lost_rank", Setup: harness.Env("WEFT_PEER_TIMEOUT=3s"), At: at}.Run(t)
		})
	}
}

func TestOneSidedNamesARankThatLeaves(t *testing.T) {
	run(t, harness.RDMA, "one_sided_rank_leaves", "one_sided_rank_leaves pending=1")
}

func TestOneSidedInitSaysWhyItRefuses(t *testing.T) {
	working := gpuWithGDRCopy("efa")
	for cause, setup := range map[string]harness.Setup{
		"cannot load GDRCopy":            harness.Strict("efa").With(harness.GPU),
		"gdrdrv":                         working.With(harness.Env("STRICT_GDRCOPY_FAILS=open")),
		"gdr_pin_buffer":                 working.With(harness.Env("STRICT_GDRCOPY_FAILS=pin")),
		"lo cannot reach GPU memory":     harness.Faults().With(harness.GDRCopy(), harness.Env("STRICT_GPU=1")),
		"has not started weft's":         working.With(harness.Options("network=0")),
		"NCCL_NET names another network": harness.Env("NCCL_NET=IB").With(harness.Options("network=0")),
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			harness.Job{Scenario: "one_sided_refused", Setup: setup.With(harness.Options("cause=" + cause))}.Run(t)
		})
	}
}

// The floor is one write for each piece, and one more operation for a signal. The
// tickets that the target hands out in batches add a little, and it acknowledges every 16th packet.
func TestPutTakesNoMoreOperationsThanTheFloorOnEFA(t *testing.T) {
	for _, c := range []struct{ bytes, rails, signal, floor int }{
		{64, 1, 0, 1}, {64, 1, 1, 2}, {0, 1, 1, 1}, {512 << 10, 4, 0, 4}, {512 << 10, 4, 1, 5},
	} {
		t.Run(fmt.Sprintf("%d bytes, %d rails, %d signals", c.bytes, c.rails, c.signal), func(t *testing.T) {
			t.Parallel()
			efa := harness.NewEFA(t, harness.EFAConfig{NICs: c.rails})
			scenario := fmt.Sprintf("put_counts bytes=%d signal=%d", c.bytes, c.signal)
			output := harness.Job{Scenario: scenario, Setup: efa.Setup().With(efa.Rails())}.Run(t)

			var operations float64
			_, counts, _ := strings.Cut(output, "a put takes ")
			if _, err := fmt.Sscanf(counts, "%g operations", &operations); err != nil {
				t.Fatalf("%v in\n%s", err, output)
			}
			t.Logf("%v operations", operations)
			if floor := float64(c.floor); operations < floor || operations > 1.05*floor+float64(c.signal)/16 {
				t.Errorf("a put takes %v NIC operations, and the floor's %v", operations, floor)
			}
		})
	}
}
