package harness

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/tests/process"
)

// A Job is one run of a scenario.
type Job struct {
	Scenario string // its name, then any options: "sizes abi=8"
	Setup    Setup
	Ranks    int              // default: as many as the scenario has in tests/host
	RankEnv  map[int][]string // more variables for single ranks
	Machines []*Machine       // rank r runs on machine r modulo their number; default: a new one
	Plugin   string           // default: the one that was built
	Timeout  time.Duration    // default: a minute

	// At says what to do when a rank reaches a checkpoint. That rank waits meanwhile; others do not.
	At map[string]func(*Rank)
}

// A Rank is one process of a running job.
type Rank struct {
	Number  int
	Machine *Machine
	Peers   []*Rank // all the job's ranks, this one included

	process *process.Process
	killed  chan struct{}
}

// PID returns the rank's process ID.
func (r *Rank) PID() int { return r.process.Process.Pid }

// Signal sends a signal, such as SIGSTOP, to a rank that is still there.
func (r *Rank) Signal(signal syscall.Signal) { r.process.Signal(signal) }

// Kill ends the rank on purpose, which does not fail the job. Call it once.
func (r *Rank) Kill() {
	close(r.killed)
	r.Signal(syscall.SIGKILL)
}

// Run runs the job to its end and returns what the ranks printed. It ends the
// test if a rank fails, and shows a command that runs the job by hand.
func (j Job) Run(t testing.TB) string {
	t.Helper()
	var log transcript
	ranks := j.start(t, &log)
	abandon := func(why string) {
		log.fail(why)
		for _, r := range ranks {
			r.Signal(syscall.SIGKILL)
		}
	}
	timeout := cmp.Or(j.Timeout, time.Minute)
	defer time.AfterFunc(timeout, func() { abandon(fmt.Sprintf("still running after %v", timeout)) }).Stop()

	var running sync.WaitGroup
	for _, r := range ranks {
		running.Go(func() {
			if err := r.wait(); err != nil {
				abandon(fmt.Sprintf("rank %d: %v", r.Number, err))
			}
		})
	}
	running.Wait()

	output, failure := log.read()
	if failure != "" {
		t.Fatalf("%s\n%s\nby hand, on %d machine(s): %s", failure, output, max(len(j.Machines), 1), j.byHand())
	}
	return output
}

func (j Job) arguments() []string {
	words := strings.Fields(j.Scenario)
	host, plugin := Built(j.Setup.Folder+"/nccl-host"), Built(j.Setup.Folder+"/libnccl-net-weft.so")
	if j.Ranks > 0 {
		words = append(words, fmt.Sprint("ranks=", j.Ranks))
	}
	return slices.Concat([]string{host, cmp.Or(j.Plugin, plugin), words[0]}, j.Setup.Options, words[1:])
}

func (j Job) byHand() string {
	var words []string
	for _, variable := range j.Setup.Env {
		name, value, _ := strings.Cut(variable, "=")
		words = append(words, fmt.Sprintf("%s=%q", name, value))
	}
	return strings.Join(append(words, j.arguments()...), " ")
}

func (j Job) start(t testing.TB, log *transcript) []*Rank {
	t.Helper()
	arguments := j.arguments()
	ranks := make([]*Rank, cmp.Or(j.Ranks, rankCounts[arguments[2]]))
	if len(ranks) == 0 {
		t.Fatalf("the host has no scenario %q", arguments[2])
	}
	machines := j.Machines
	if machines == nil {
		machines = []*Machine{NewMachine(t)}
	}
	sockets := mesh(t, len(ranks))
	started := make(chan struct{}) // an action may use any of the ranks
	for n := range ranks {
		r := &Rank{Number: n, Machine: machines[n%len(machines)], Peers: ranks, killed: make(chan struct{})}
		cmd := j.command(n)
		cmd.ExtraFiles = sockets[n]
		r.process = r.Machine.StartHost(t, cmd, log.add, func(checkpoint string) {
			select {
			case <-started:
				if act := j.At[checkpoint]; act != nil {
					act(r)
				}
			case <-t.Context().Done():
			}
		})
		ranks[n] = r
	}
	close(started)
	return ranks
}

func (j Job) command(rank int) *exec.Cmd {
	arguments := j.arguments()
	cmd := exec.Command(arguments[0], append(arguments[1:], fmt.Sprint("rank=", rank))...)
	cmd.Env = slices.Concat(plainEnvironment(), j.Setup.Env, j.RankEnv[rank])
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// Command returns the host's command for a scenario of one rank, for a test
// that talks to that rank itself. Start it with [Machine.StartHost].
func (s Setup) Command(scenario string) *exec.Cmd {
	return Job{Scenario: scenario, Setup: s}.command(0)
}

// StartHost starts the C host on the machine, and closes the command's extra files. It
// passes on each line that the host prints, and each checkpoint, at which the host waits meanwhile.
func (m *Machine) StartHost(t testing.TB, cmd *exec.Cmd, line, checkpoint func(string)) *process.Process {
	t.Helper()
	for _, file := range cmd.ExtraFiles {
		defer file.Close()
	}
	resume, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	return process.Start(t, cmd, process.Hooks{Launch: m.Start, Line: func(text string) {
		name, waits := strings.CutPrefix(text, "@")
		if !waits {
			line(text)
			return
		}
		checkpoint(name)
		_, _ = resume.Write([]byte{'\n'}) // Wait reports a process that has died
	}})
}

// wait returns how the rank ended, unless it was killed on purpose.
func (r *Rank) wait() error {
	err := r.process.Wait()
	select {
	case <-r.killed:
		return nil
	default:
		return err
	}
}

// mesh makes a socket pair for every two ranks.
func mesh(t testing.TB, ranks int) [][]*os.File {
	sockets := make([][]*os.File, ranks)
	for a := range sockets {
		sockets[a] = make([]*os.File, ranks)
		for b := range a {
			pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				t.Fatal(err)
			}
			sockets[a][b], sockets[b][a] = os.NewFile(uintptr(pair[0]), "rank"), os.NewFile(uintptr(pair[1]), "rank")
		}
	}
	return sockets
}

// plainEnvironment leaves out the developer's own settings.
func plainEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		prefix, _, _ := strings.Cut(variable, "_")
		return slices.Contains([]string{"WEFT", "FI", "NCCL", "OFI"}, prefix)
	})
}

// transcript is what a job printed, and the first thing that went wrong.
type transcript struct {
	mu      sync.Mutex
	text    strings.Builder
	failure string
}

func (l *transcript) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text.WriteString(line + "\n")
}

func (l *transcript) fail(why string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failure = cmp.Or(l.failure, why)
}

func (l *transcript) read() (text, failure string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String(), l.failure
}

// Eventually waits for a condition, and marks the test as failed if it never holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Errorf("gave up waiting until %s", what)
			return
		}
	}
}
