// Package process runs the child processes of tests. It reads what each prints,
// and kills it when the test ends. Packages harness and jobtest say what to run.
package process

import (
	"bufio"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience is how long a test waits for what should take a moment.
const Patience = time.Minute

// Hooks change how a process is started and followed. Either may be nil.
type Hooks struct {
	// Launch takes the place of [exec.Cmd.Start], for example to start it in a namespace.
	Launch func(*exec.Cmd) error
	// Line is given each line, which is then not kept for Output and Await.
	Line func(string)
}

// A Process is a child whose output, of both kinds, a test reads by line.
type Process struct {
	*exec.Cmd
	t      testing.TB
	exited chan struct{}
	err    error

	mu    sync.Mutex
	lines []string
	read  int
}

// Start starts a command, which is killed when the test ends.
func Start(t testing.TB, cmd *exec.Cmd, h Hooks) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, exited: make(chan struct{})}
	if h.Launch == nil {
		h.Launch = (*exec.Cmd).Start
	}
	if h.Line == nil {
		h.Line = p.keep
	}
	output, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err == nil {
		err = h.Launch(cmd)
	}
	if err != nil {
		t.Fatalf("start %s: %v", cmd, err)
	}
	go func() {
		defer close(p.exited)
		defer func() {
			// A hook that fails the test ends this goroutine before the process has been waited for.
			if cmd.ProcessState == nil {
				p.kill()
				p.err = cmd.Wait()
			}
		}()
		const longestLine = 1 << 28 // a report in JSON is one line
		lines := bufio.NewScanner(output)
		for lines.Buffer(nil, longestLine); lines.Scan(); {
			h.Line(lines.Text())
		}
		p.err = cmd.Wait()
	}()
	t.Cleanup(p.Kill)
	return p
}

func (p *Process) keep(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lines = append(p.lines, line)
}

// Wait waits until the process has ended and all its output has been read.
func (p *Process) Wait() error {
	<-p.exited
	return p.err
}

// Signal sends a signal, such as SIGSTOP, to the process if it is still there.
func (p *Process) Signal(signal syscall.Signal) { _ = p.Process.Signal(signal) }

// Kill kills the process, with its descendants if it leads a process group, and waits for it.
func (p *Process) Kill() {
	select {
	case <-p.exited:
	default:
		p.kill()
		<-p.exited
	}
}

func (p *Process) kill() {
	if p.SysProcAttr != nil && p.SysProcAttr.Setpgid {
		_ = syscall.Kill(-p.Process.Pid, syscall.SIGKILL)
	}
	p.Signal(syscall.SIGKILL)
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
