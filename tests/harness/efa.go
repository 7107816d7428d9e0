package harness

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// An EFAConfig describes machines with EFA NICs. The zero value is a p5en with one NIC, on libfabric 2.6.
type EFAConfig struct {
	Model     string   // p4d, p5 or p5en
	NICs      int      // of each host
	Libfabric string   // a release, as [Libfabric] takes it
	Fabric    string   // "efa" keeps weft off efa-direct, which it otherwise prefers
	Env       []string // more of the settings in tests/efa/README.md
}

// An EFA is the stand-in NICs of tests/efa, under libfabric's own EFA provider. They serve any
// number of processes, on any machines, until the test ends.
type EFA struct {
	t      testing.TB
	config EFAConfig
	base   Setup    // the libfabric, and any settings of weft's
	env    []string // for the NIC and for those that use it
}

// EFACounts is what the NICs have seen so far.
type EFACounts struct {
	Sends, Writes, Reads int // that have ended, well or not

	Refusals   int // operations that found no receive posted
	Overruns   int // completions that were lost because their queue was full
	Faults     int // accesses to memory that had been unmapped
	QueuePairs int // ever created
	DeepestCQ  int

	Errors map[string]int // completions with an error, by its name
}

// NewEFA starts the NICs. When the test ends, it fails if they have counted an overrun or a
// fault. On a machine where the stand-in is not built, it is skipped.
func NewEFA(t testing.TB, config EFAConfig) *EFA {
	t.Helper()
	if _, err := os.Stat(Built("efa-nic")); err != nil {
		t.Skip("the EFA stand-in needs x86-64 and a conda installer")
	}
	config.Model, config.NICs = cmp.Or(config.Model, "p5en"), cmp.Or(config.NICs, 1)
	e := &EFA{t: t, config: config, base: Libfabric(t, cmp.Or(config.Libfabric, "2.6"))}

	if config.NICs > 1 {
		// With its default queues, each endpoint of the efa fabric fills and pins over 100 MB as it opens.
		e.base = e.base.With(Env("FI_EFA_TX_SIZE=256", "FI_EFA_RX_SIZE=1024"))
	}

	folder, err := os.MkdirTemp("", "efa") // t.TempDir's can be too long a path for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(folder) })
	e.env = append([]string{
		"EFA_STANDIN=" + folder, "SYSFS_PATH=" + filepath.Join(folder, "sys"),
		"EFA_STANDIN_MODEL=" + config.Model, fmt.Sprint("EFA_STANDIN_NICS=", config.NICs),
	}, config.Env...)
	e.serve()
	t.Cleanup(func() {
		if counts := e.Counts(); counts.Overruns > 0 || counts.Faults > 0 {
			t.Errorf("the NICs counted overruns or faulting accesses: %+v", counts)
		} else if t.Failed() {
			t.Logf("the NICs of %+v counted %+v", config, counts)
		}
	})
	return e
}

func (e *EFA) serve() {
	nic := e.command("serve")
	nic.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := nic.StdoutPipe()
	if err == nil {
		err = nic.Start()
	}
	if err != nil {
		e.t.Fatalf("start the EFA stand-in: %v", err)
	}
	e.t.Cleanup(func() {
		_ = nic.Process.Signal(syscall.SIGTERM) // Wait reports a NIC that had died
		if err := nic.Wait(); nic.ProcessState.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
			e.t.Errorf("the EFA stand-in ended early: %v", err)
		}
	})
	if !bufio.NewScanner(output).Scan() {
		e.t.Fatal("the EFA stand-in did not start")
	}
}

// Setup puts a process on the NICs of host 0. Each NIC is a device of its own.
func (e *EFA) Setup() Setup {
	// libfabric has no name for efa without efa-direct, so this excludes whatever else might answer.
	provider := "FI_PROVIDER=efa"
	if e.config.Fabric == "efa" {
		provider = "FI_PROVIDER=^efa-direct,verbs,tcp,net,psm3,opx,shm"
	}
	return e.base.With(Env(e.env...), Env(provider, "LD_PRELOAD="+Built("libefa-standin.so")))
}

// Host, added to [EFA.Setup], puts a process on the NICs of another host, from 0 to 63. Hosts
// matter only to cuts, throttles and BytesSent.
func (e *EFA) Host(host int) Setup { return Env(fmt.Sprint("EFA_STANDIN_HOST=", host)) }

// RailName returns the name by which weft knows a NIC.
func (e *EFA) RailName(nic int) string { return fmt.Sprintf("efa_%d-rdm", nic) }

// Rails, added to [EFA.Setup], makes all of a host's NICs one device.
func (e *EFA) Rails() Setup { return railsNamed(e.config.NICs, e.RailName) }

// Place returns the test's own machine, since nothing crosses its network, and the whole setup of a host.
func (e *EFA) Place(host int) (*Machine, Setup) {
	return ThisMachine(e.t), e.Setup().With(e.Host(host), e.Rails())
}

// AwaitLink returns at once, since a cut NIC never leaves the list.
func (e *EFA) AwaitLink(host, nic int) {}

// Cut cuts some of a host's NICs, and returns how to mend them. No NIC notices that its link is
// down, so LinkDown is the same as DropBoth.
func (e *EFA) Cut(how Cut, host int, nics ...int) (mend func()) {
	direction := map[Cut]string{DropOut: "out", DropIn: "in"}[how]
	for _, nic := range nics {
		e.control("cut %d %d %s", host, nic, direction)
	}
	return func() {
		for _, nic := range nics {
			e.control("mend %d %d", host, nic)
		}
	}
}

// Throttle limits what is delivered to each NIC of every host; 0 lifts the limit.
func (e *EFA) Throttle(megabits int) { e.control("throttle all all %d", megabits) }

// ThrottleMachine sets that limit anew for one host.
func (e *EFA) ThrottleMachine(host, megabits int) { e.control("throttle %d all %d", host, megabits) }

// BytesSent returns how much has left through one NIC of a host.
func (e *EFA) BytesSent(host, nic int) int64 {
	bytes, err := strconv.ParseInt(strings.TrimSpace(string(e.control("sent %d %d", host, nic))), 10, 64)
	if err != nil {
		e.t.Errorf("read what the NIC has sent: %v", err)
	}
	return bytes
}

// Counts returns the sums over all hosts and NICs.
func (e *EFA) Counts() (counts EFACounts) {
	if err := json.Unmarshal(e.control("counts"), &counts); err != nil {
		e.t.Errorf("read the NICs' counts: %v", err)
	}
	return counts
}

func (e *EFA) control(format string, args ...any) []byte {
	cmd := e.command(strings.Fields(fmt.Sprintf(format, args...))...)
	output, err := cmd.Output()
	if err != nil {
		e.t.Errorf("%s: %v", cmd, err)
	}
	return output
}

func (e *EFA) command(arguments ...string) *exec.Cmd {
	cmd := exec.Command(Built("efa-nic"), arguments...)
	cmd.Env, cmd.Stderr = e.env, os.Stderr
	return cmd
}

// SlowClose returns how long this libfabric can take to close an endpoint on a cut link. Before
// 2.5 it waits until the NIC gives up, which the stand-in does after 5 s.
func (e *EFA) SlowClose() time.Duration {
	if e.config.Libfabric == "1.22" || e.config.Libfabric == "2.1" {
		return 5 * time.Second
	}
	return 0
}
