package tests

import (
	"bytes"
	"flag"
	"fmt"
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

	repeatedAborts = flag.Bool("repeated-aborts", false, "let TestVerbs run cases that are known to crash libfabric at times")
)

// TestVerbs runs on real queue pairs. It starts a VM with Soft-RoCE, and in it a copy of itself.
func TestVerbs(t *testing.T) {
	switch {
	case *inVM:
		onSoftRoCE(t)
	case *verbs:
		pattern := flag.Lookup("test.run").Value.String()
		vm := exec.Command(harness.Source("scripts/softroce"), os.Args[0],
			"-test.run", pattern, "-test.v", "-in-vm", "-confined", "-built", harness.Built(""),
			fmt.Sprint("-repeated-aborts=", *repeatedAborts))
		vm.Stdout, vm.Stderr = os.Stdout, os.Stderr
		must(t, vm.Run())
	default:
		t.Skip("'make test-verbs' runs this")
	}
}

// ofi_rxm can crash when a queue pair closes just as a message arrives on it
// (see docs/providers.md). libfabric 2.6 has the narrowest window, so it runs most cases.
func onSoftRoCE(t *testing.T) {
	emulated := harness.Options("slow=10", "shrink=8").With(harness.Env(
		"FI_PROVIDER=verbs;ofi_rxm", "FI_UNIVERSE_SIZE=16", "WEFT_PEER_TIMEOUT=30s",
		"WEFT_INSPECT_DIR="+os.TempDir(), // the VM's shared /tmp cannot hold sockets
	))
	runAll := func(t *testing.T, name string, setup harness.Setup, scenarios ...string) {
		for _, scenario := range scenarios {
			t.Run(name+"/"+scenario, func(t *testing.T) { countQueuePairs(t, scenario, emulated.With(setup)) })
		}
	}
	runAll(t, "system", harness.RDMA, "sizes", "ends_by_unload connected=1 abi=10")
	t.Run("2.6", func(t *testing.T) {
		newer := harness.Libfabric(t, "2.6")
		both := []string{"sizes", "groups depth=8", "abort_receiver_midway frozen=1"}
		runAll(t, "rdma", newer.With(harness.RDMA), slices.Concat(both, []string{
			"to_self", "ends_by_finalize connected=1", "ends_by_unload connected=1 abi=10", "ends_by_exit connected=1",
			"abort_posted_receives", "abort_sender_midway",
		})...)
		runAll(t, "sendrecv", newer.With(harness.SendRecv), both...)
		runAll(t, "two rails", newer.With(harness.Options("fuse=2")), "both_ways")
		t.Run("repeated aborts", func(t *testing.T) {
			if !*repeatedAborts {
				t.Skip("these still meet the crash in ofi_rxm now and then; -repeated-aborts runs them")
			}
			runAll(t, "rdma", newer.With(harness.RDMA), "abort_repeatedly")
			runAll(t, "sendrecv", newer.With(harness.SendRecv), "abort_repeatedly")
		})
	})
}

// countQueuePairs asks the kernel while the ranks are alive, since their exit would free everything.
func countQueuePairs(t *testing.T, scenario string, setup harness.Setup) {
	vm := harness.ThisMachine(t)
	before := queuePairs(t, vm)
	var connected, finished atomic.Int64
	var counted atomic.Bool
	harness.Job{
		Scenario: scenario, Setup: setup, Machines: []*harness.Machine{vm}, Timeout: 2 * time.Minute,
		At: map[string]func(*harness.Rank){
			"connected": func(*harness.Rank) { connected.Add(int64(queuePairs(t, vm) - before)) },
			"nothing-left": func(r *harness.Rank) {
				if finished.Add(1) < int64(len(r.Peers)) {
					harness.Eventually(t, "every rank has finished", counted.Load)
					return
				}
				if after := queuePairs(t, vm); after != before {
					t.Errorf("the kernel had %d queue pairs, and now has %d", before, after)
				}
				counted.Store(true)
			},
		},
	}.Run(t)
	if connected.Load() == 0 || !counted.Load() {
		t.Errorf("saw %d queue pairs while connected; counted them afterwards: %v", connected.Load(), counted.Load())
	}
}

func queuePairs(t *testing.T, vm *harness.Machine) int {
	return bytes.Count(vm.Output(exec.Command(harness.Tool("rdma"), "resource", "show", "qp")), []byte("type RC"))
}
