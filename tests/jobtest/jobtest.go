// Package jobtest helps to test programs built on the Go library: it runs the
// test binary again as the processes of a job, over loopback. Package harness
// does the like for the plugin, and both start theirs with package process.
package jobtest

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/tests/process"
)

// Patience is how long a test waits for what should take a moment.
const Patience = process.Patience

// ChildVariable is set in the processes that a test starts.
const ChildVariable = "WEFT_TEST_CHILD"

// Main is a TestMain. In a child process it runs child in place of the tests.
// Either way it fails if a goroutine or a libfabric object is left.
func Main(m *testing.M, child func()) {
	code := 0
	if os.Getenv(ChildVariable) != "" {
		child()
	} else {
		// Children inherit these.
		_ = os.Setenv("FI_TCP_IFACE", "lo")
		_ = os.Setenv("FI_NET_IFACE", "lo")
		_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // or each would sleep for a second
		code = m.Run()
	}
	if err := goleak.Find(); code == 0 && err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	if ledger := fabric.Ledger(); code == 0 && !ledger.Empty() {
		fmt.Fprintln(os.Stderr, "the ledger is not empty:", ledger)
		code = 1
	}
	os.Exit(code)
}

// Start runs the test binary's child function with these variables and arguments.
func Start(t *testing.T, env []string, args ...string) *process.Process {
	return StartCommand(t, env, os.Args[0], args...)
}

// StartCommand runs any command, which is killed when the test ends.
func StartCommand(t *testing.T, env []string, name string, args ...string) *process.Process {
	t.Helper()
	return process.Start(t, Command(env, name, args...), process.Hooks{})
}

// Command returns a command in which the test binary would run its child function.
func Command(env []string, name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Env = append(append(os.Environ(), ChildVariable+"=1"), env...)
	// Not Pdeathsig: it fires when the parent's thread ends, as each domain's does.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// StartJob starts the ranks of one job.
func StartJob(t *testing.T, size int, env []string, args ...string) []*process.Process {
	ranks, address := make([]*process.Process, size), Address(t)
	for rank := range ranks {
		place := launcher.Place{Rank: rank, Size: size, Job: t.Name(), Rendezvous: address}
		ranks[rank] = Start(t, append(place.Environment(), env...), args...)
	}
	return ranks
}

// Address returns a free host:port on loopback.
func Address(t *testing.T) string {
	address, err := launcher.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	return address
}
