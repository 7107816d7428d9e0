// Package jobtest helps to test programs built on the Go library: it runs the
// test binary again as the processes of a job, over loopback.
package jobtest

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/job/launcher"
)

// Patience is how long a test waits for what should take a moment.
const Patience = time.Minute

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

// A Process is a child whose output, of both kinds, a test reads by line.
type Process struct {
	*exec.Cmd
	t      *testing.T
	exited chan struct{}
	err    error

	mu    sync.Mutex
	lines []string
	read  int
}

// Start runs the test binary's child function with these variables and arguments.
func Start(t *testing.T, env []string, args ...string) *Process {
	return StartCommand(t, env, os.Args[0], args...)
}

// StartCommand runs any command, which is killed when the test ends.
func StartCommand(t *testing.T, env []string, name string, args ...string) *Process {
	t.Helper()
	p := &Process{Cmd: exec.Command(name, args...), t: t, exited: make(chan struct{})}
	p.Env = append(append(os.Environ(), ChildVariable+"=1"), env...)
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := p.StdoutPipe()
	if p.Stderr = p.Stdout; err == nil {
		err = p.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		for lines := bufio.NewScanner(output); lines.Scan(); {
			p.mu.Lock()
			p.lines = append(p.lines, lines.Text())
			p.mu.Unlock()
		}
		p.err = p.Wait()
	}()
	t.Cleanup(p.Kill)
	return p
}

// StartJob starts the ranks of one job.
func StartJob(t *testing.T, size int, env []string, args ...string) []*Process {
	ranks, address := make([]*Process, size), Address(t)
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

// Kill kills the process and its descendants, and waits for it.
func (p *Process) Kill() {
	select {
	case <-p.exited:
	default:
		_ = syscall.Kill(-p.Process.Pid, syscall.SIGKILL)
		<-p.exited
	}
}

// Output returns all that the process has printed.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.lines, "\n")
}

// Await returns the next line that contains text, or fails the test.
func (p *Process) Await(text string) string {
	p.t.Helper()
	for deadline, exited := time.Now().Add(Patience), false; ; {
		if line, ok := p.next(text); ok {
			return line
		}
		if exited || time.Now().After(deadline) {
			p.t.Fatalf("no line with %q in:\n%s", text, p.Output())
		}
		select {
		case <-p.exited:
			exited = true
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (p *Process) next(text string) (string, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.read < len(p.lines) {
		if p.read++; strings.Contains(p.lines[p.read-1], text) {
			return p.lines[p.read-1], true
		}
	}
	return "", false
}

// Exits fails the test unless the process ends with this status.
func (p *Process) Exits(status int) {
	p.t.Helper()
	select {
	case <-p.exited:
		if p.ProcessState.ExitCode() != status {
			p.t.Fatalf("got %v, want exit status %d:\n%s", p.err, status, p.Output())
		}
	case <-time.After(Patience):
		p.t.Fatalf("still running:\n%s", p.Output())
	}
}
