package tests

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
	"github.com/weft/weft/tests/nccl"
)

var (
	verbs = flag.Bool("verbs", false, "run the tests that need a virtual machine with Soft-RoCE")
	inVM  = flag.Bool("in-vm", false, "this process is in the virtual machine of scripts/softroce")
)

// enterVM tells whether the test is in a VM with Soft-RoCE. If not, it has started
// one, and run the test there.
func enterVM(t *testing.T) bool {
	switch {
	case *inVM:
		return true
	case *verbs:
		_, subtests, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
		vm := exec.Command(harness.Source("scripts/softroce"), os.Args[0],
			"-test.run", "^"+t.Name()+"$/"+subtests, "-test.v", "-in-vm", "-confined", "-built", harness.Built(""))
		vm.Stdout, vm.Stderr = os.Stdout, os.Stderr
		must(t, vm.Run())
	default:
		t.Skip("the targets 'make test-verbs*' run this")
	}
	return false
}

const emulatedTimeout = 30 * time.Minute

// emulated suits a scenario to the VM's speed.
func emulated() harness.Setup {
	return harness.Options("slow=10", "shrink=8").With(harness.Env(
		"FI_PROVIDER=verbs", "WEFT_PEER_TIMEOUT=30s",
		"WEFT_INSPECT_DIR="+os.TempDir(), // the VM's shared /tmp cannot hold sockets
	))
}

// onEachRelease runs a test on the system's libfabric and on 2.6, whose verbs providers differ most.
func onEachRelease(t *testing.T, test func(*testing.T, harness.Setup)) {
	t.Run("system", func(t *testing.T) { test(t, emulated()) })
	t.Run("2.6", func(t *testing.T) { test(t, emulated().With(harness.Libfabric(t, "2.6"))) })
}

func runOnQueuePairs(t *testing.T, setup harness.Setup, scenarios ...string) {
	for _, scenario := range scenarios {
		t.Run(scenario, func(t *testing.T) { t.Log(countQueuePairs(t, harness.Job{Scenario: scenario, Setup: setup})) })
	}
}

// TestVerbs is a cross-section of the suite, on real queue pairs.
func TestVerbs(t *testing.T) {
	if *verbs {
		harness.ThisMachine(t).Output(exec.Command("make", "-C", harness.Source("."), "BUILD="+harness.Built(""), harness.Built("weft")))
	}
	if !enterVM(t) {
		return
	}
	onEachRelease(t, func(t *testing.T, release harness.Setup) {
		runOnQueuePairs(t, release, "sizes", "to_self", "ends_by_unload connected=1 abi=10", "ends_by_exit connected=1",
			"abort_receiver_midway frozen=1", "abort_repeatedly", "peer_is_killed")
		t.Run("settings for ofi_rxm", func(t *testing.T) {
			setup := release.With(harness.Env("FI_PROVIDER=verbs;ofi_rxm"), harness.SendRecv, harness.Options("fuse=2"))
			runOnQueuePairs(t, setup, "both_ways")
		})
	})
	t.Run("unusable NICs", explainUnusableNICs)
}

func TestVerbsWholeSuite(t *testing.T) {
	if enterVM(t) {
		onEachRelease(t, func(t *testing.T, release harness.Setup) {
			runOnQueuePairs(t, release, slices.Concat(suite, []string{"remap"})...)
		})
	}
}

// These check the ledger alone: some close the plugin twice or never, which leaves no one moment to count queue pairs.
func TestVerbsLifecycle(t *testing.T) {
	if !enterVM(t) {
		return
	}
	onEachRelease(t, func(t *testing.T, release harness.Setup) {
		for _, scenario := range lives {
			t.Run(scenario, func(t *testing.T) {
				harness.Job{Scenario: scenario, Setup: release, Machines: []*harness.Machine{harness.ThisMachine(t)}, Timeout: emulatedTimeout}.Run(t)
			})
		}
	})
}

func TestVerbsTransport(t *testing.T) { runGoTests(t, "internal/transport/msg", "^Test") }

func TestVerbsWindows(t *testing.T) { runGoTests(t, ".", "^TestWindow", "WEFT_TEST_DEVICE=1") }

// runGoTests runs tests of another package, which use what FI_PROVIDER names. They are compiled outside the VM.
func runGoTests(t *testing.T, folder, pattern string, variables ...string) {
	program := harness.Built(t.Name() + ".test")
	if *verbs {
		harness.ThisMachine(t).Output(exec.Command("go", "test", "-c", "-o", program, harness.Source(folder)))
	}
	if !enterVM(t) {
		return
	}
	onEachRelease(t, func(t *testing.T, release harness.Setup) {
		tests := exec.Command(program, "-test.run", pattern, "-test.v")
		tests.Dir, tests.Env = harness.Source(folder), slices.Concat(os.Environ(), release.Env, variables)
		output, err := tests.CombinedOutput()
		if t.Logf("%s", output); err != nil || !bytes.Contains(output, []byte("--- PASS")) {
			t.Errorf("the tests of %s failed, or none ran: %v", folder, err)
		}
	})
}

func TestVerbsManyAborts(t *testing.T) {
	if enterVM(t) {
		onEachRelease(t, func(t *testing.T, release harness.Setup) { runOnQueuePairs(t, release, "abort_in_a_hurry aborts=500") })
	}
}

// countQueuePairs runs a job, and asks the kernel while the ranks are alive, since their exit would free everything.
func countQueuePairs(t *testing.T, job harness.Job) string {
	vm := harness.ThisMachine(t)
	before := queuePairs(t, vm)
	var finished atomic.Int64
	counted := make(chan struct{})
	job.Setup = job.Setup.With(harness.Options("linger=1"))
	job.Machines, job.Timeout = []*harness.Machine{vm}, emulatedTimeout
	if job.At == nil {
		job.At = map[string]func(*harness.Rank){"connected": func(*harness.Rank) {
			if queuePairs(t, vm) == before {
				t.Error("the ranks are connected without a queue pair")
			}
		}}
	}
	hold := func(r *harness.Rank) {
		if finished.Add(1) == int64(len(r.Peers)) {
			if after := queuePairs(t, vm); after != before {
				t.Errorf("the kernel had %d queue pairs, and now has %d", before, after)
			}
			close(counted)
		}
		select {
		case <-counted:
		case <-time.After(2 * time.Minute):
			t.Error("another rank has not finished")
		}
	}
	job.At["doomed"] = func(r *harness.Rank) {
		finished.Add(1)
		r.Kill()
	}
	// A rank is held once it has closed the plugin and has no more to say to the others, in either order.
	var passed sync.Map
	for checkpoint, other := range map[string]string{"nothing-left": "over", "over": "nothing-left"} {
		job.At[checkpoint] = func(r *harness.Rank) {
			passed.Store(fmt.Sprint(checkpoint, r.Number), true)
			if _, both := passed.Load(fmt.Sprint(other, r.Number)); both {
				hold(r)
			}
		}
	}
	output := job.Run(t)
	select {
	case <-counted:
	default:
		t.Error("the queue pairs were not counted")
	}
	return output
}

func queuePairs(t *testing.T, vm *harness.Machine) int {
	return bytes.Count(rdma(vm, "resource", "show", "qp"), []byte("type RC"))
}

func rdma(vm *harness.Machine, arguments ...string) []byte {
	return vm.Output(exec.Command(harness.Tool("rdma"), arguments...))
}

func explainUnusableNICs(t *testing.T) {
	vm := harness.ThisMachine(t)
	provider := ""
	expectCure := func(limit string, want ...string) {
		t.Helper()
		// Root may lock any amount of memory, unless it gives that right up.
		doctor := exec.Command("setpriv", "--bounding-set=-ipc_lock", "prlimit", "--memlock="+limit, harness.Built("weft"), "doctor")
		doctor.Env = append(os.Environ(), "WEFT_INSPECT_DIR="+os.TempDir(), "FI_PROVIDER="+provider)
		output, _ := doctor.CombinedOutput() // it also fails for want of NCCL
		for _, text := range want {
			expectIn(t, string(output), text)
		}
	}
	// Soft-RoCE pins no memory for its queues, so libfabric offers it and the first registration fails.
	expectCure("8388608", "of host memory on rxe0 (verbs)", "the locked-memory limit is 8388608 bytes", "ulimit -l unlimited")

	vm.IP("address flush dev roce0\naddress flush dev roce1")
	defer vm.IP("address add 198.18.0.10/24 dev roce0\naddress add 198.18.0.11/24 dev roce1\nlink set roce0 up")
	expectCure("unlimited", "its interface roce0 has no IP address", "give it one")
	vm.IP("link set roce0 down")
	expectCure("unlimited", "RDMA NIC rxe1 cannot be used", "its port is down")
	provider = "verbs;ofi_rxm"
	expectCure("unlimited", "RDMA NIC rxe1 cannot be used: its port is down")
}

// Each rank has two NICs, and each pair of them a cable and a subnet of its own.
func TestVerbsFailover(t *testing.T) {
	if !enterVM(t) {
		return
	}
	vm := harness.ThisMachine(t)
	cable := func(rank, rail int) string { return fmt.Sprintf("rank%drail%d", rank, rail) }
	address := func(rank, rail int) string { return fmt.Sprintf("198.18.%d.%d", 1+rail, 1+rank) }
	rails := make(map[int][]string)
	for rail := range 2 {
		vm.IP("link add %s type veth peer name %s", cable(0, rail), cable(1, rail))
		defer vm.IP("link delete %s", cable(0, rail))
		for rank := range 2 {
			name := cable(rank, rail)
			vm.IP("address add %s/24 dev %s\nlink set %[2]s up", address(rank, rail), name)
			rdma(vm, "link", "add", "rxe_"+name, "type", "rxe", "netdev", name)
			rails[rank] = []string{fmt.Sprintf("WEFT_RAILS=rxe_%s,rxe_%s", cable(rank, 0), cable(rank, 1))}
		}
	}
	// A cut sends both ends' frames to a hardware address that nobody has. Taking an
	// interface down will not do: once a send has found no route, Soft-RoCE in Linux 6.1
	// makes no more connections on that device, even when the interface is back.
	atBothEnds := func(rail int, command string) {
		for rank := range 2 {
			vm.IP("neighbour %s to %s dev %s", command, address(1-rank, rail), cable(rank, rail))
		}
	}
	cut := func(rail int) { atBothEnds(rail, "replace lladdr 02:00:00:00:00:01") }
	mend := func(rail int) { atBothEnds(rail, "delete") }
	carries := func(t *testing.T, rail int) {
		start, deadline := bytesSent(t, cable(0, rail)), time.Now().Add(3*time.Minute)
		for ; bytesSent(t, cable(0, rail)) < start+4<<20; time.Sleep(500 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Errorf("rail %d carries no data", rail)
				return
			}
		}
	}
	onEachRelease(t, func(t *testing.T, release harness.Setup) {
		disturb := func(sender *harness.Rank) {
			defer sender.Signal(syscall.SIGUSR1)
			for rail := range 2 {
				carries(t, rail)
				cut(rail)
				carries(t, 1-rail)
				mend(rail)
				carries(t, rail)
			}
		}
		done := make(chan struct{})
		output := countQueuePairs(t, harness.Job{Scenario: "bulk_until_told", Setup: release, RankEnv: rails,
			At: map[string]func(*harness.Rank){"flowing": func(r *harness.Rank) {
				go func() {
					defer close(done)
					disturb(r)
				}()
			}}})
		<-done
		t.Log(output)
		for rail := range 2 {
			expectIn(t, output, "on rail rxe_"+cable(0, rail)+"; carrying on")
		}
	})
}

func bytesSent(t *testing.T, link string) (count int64) {
	text, err := os.ReadFile("/sys/class/net/" + link + "/statistics/tx_bytes")
	if _, scanErr := fmt.Sscan(string(text), &count); scanErr != nil {
		t.Errorf("read the counter of %s: %v, %v", link, err, scanErr)
	}
	return count
}

func TestVerbsUnderNCCL(t *testing.T) {
	library := nccl.Release(t, nccl.Newest) // outside the VM first, where it builds faster
	if !enterVM(t) {
		return
	}
	onEachRelease(t, func(t *testing.T, release harness.Setup) {
		for _, scenario := range []string{"data", "aborts"} {
			t.Run(scenario, func(t *testing.T) {
				countQueuePairs(t, harness.Job{Scenario: scenario, Ranks: 2, Setup: release.With(library)})
			})
		}
	})
}
