package tests

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

var (
	verbs = flag.Bool("verbs", false, "run TestVerbs, which needs a virtual machine")
	inVM  = flag.Bool("in-vm", false, "this process is in the virtual machine of scripts/softroce")
)

// TestVerbs runs on real queue pairs. It starts a VM with Soft-RoCE, and in it a copy of itself.
func TestVerbs(t *testing.T) {
	switch {
	case *inVM:
		onSoftRoCE(t)
	case *verbs:
		pattern := flag.Lookup("test.run").Value.String()
		vm := exec.Command(harness.Source("scripts/softroce"), os.Args[0],
			"-test.run", pattern, "-test.v", "-in-vm", "-confined", "-built", harness.Built(""))
		vm.Stdout, vm.Stderr = os.Stdout, os.Stderr
		must(t, vm.Run())
	default:
		t.Skip("'make test-verbs' runs this")
	}
}

func onSoftRoCE(t *testing.T) {
	emulated := harness.Env("FI_PROVIDER=verbs;ofi_rxm", "FI_UNIVERSE_SIZE=16", "WEFT_PEER_TIMEOUT=60s").
		With(harness.Options("slow=10", "shrink=8"))
	both := []string{"sizes", "groups depth=8", "abort_receiver_midway frozen=1", "abort_repeatedly"}
	for _, c := range []struct {
		name      string
		setup     harness.Setup
		scenarios []string
	}{
		{"rdma", harness.RDMA, slices.Concat(both, []string{
			"to_self", "ends_by_finalize connected=1", "ends_by_unload connected=1 abi=10", "ends_by_exit connected=1",
			"abort_posted_receives", "abort_sender_midway",
		})},
		{"sendrecv", harness.SendRecv, both},
		{"two rails", harness.Options("fuse=2"), []string{"both_ways"}},
	} {
		for _, scenario := range c.scenarios {
			t.Run(c.name+"/"+scenario, func(t *testing.T) { countQueuePairs(t, scenario, emulated.With(c.setup)) })
		}
	}
}

// countQueuePairs asks the kernel while the ranks are alive, since their exit would free everything.
func countQueuePairs(t *testing.T, scenario string, setup harness.Setup) {
	var seen, checked atomic.Int64
	harness.Job{
		Scenario: scenario, Setup: setup, Machines: []*harness.Machine{harness.ThisMachine(t)}, Timeout: 3 * time.Minute,
		At: map[string]func(*harness.Rank){
			"connected": func(r *harness.Rank) { seen.Add(queuePairs(t, r)) },
			"nothing-left": func(r *harness.Rank) {
				checked.Add(1)
				if left := queuePairs(t, r); left != 0 {
					t.Errorf("rank %d still has %d queue pairs", r.Number, left)
				}
			},
		},
	}.Run(t)
	if seen.Load() == 0 || checked.Load() == 0 {
		t.Errorf("saw %d queue pairs while connected, and counted %d times afterwards", seen.Load(), checked.Load())
	}
}

func queuePairs(t *testing.T, r *harness.Rank) (count int64) {
	var pairs []struct{ PID int }
	if err := json.Unmarshal(r.Machine.Output(exec.Command(harness.Tool("rdma"), "-j", "resource", "show", "qp")), &pairs); err != nil {
		t.Error(err)
	}
	for _, pair := range pairs {
		if pair.PID == r.PID() {
			count++
		}
	}
	return count
}
