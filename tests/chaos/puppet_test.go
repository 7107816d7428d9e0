package chaos

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
	"github.com/weft/weft/tests/process"
)

// A puppet is a process that runs tests/host/scenarios/puppet.c. It checks every
// byte itself, and on leaving that nothing leaked; it fails the test by exiting.
type puppet struct {
	t        *testing.T
	host     string
	network  harness.Network
	machine  int
	process  *process.Process
	commands *os.File
	killed   atomic.Bool
	exited   chan struct{}

	mu     sync.Mutex
	events map[subject][]event
	log    []event // all else that it printed
}

type subject struct {
	kind string
	id   int64
}

type event struct {
	at   moment
	text string
}

var lastID atomic.Int64

// startPuppet starts a process on a machine. It is killed when the test ends, if it has not left.
func startPuppet(t *testing.T, network harness.Network, machine int, setup harness.Setup) *puppet {
	t.Helper()
	p := &puppet{
		t: t, host: fmt.Sprint("node", machine), network: network, machine: machine,
		exited: make(chan struct{}), events: make(map[subject][]event),
	}
	on, rails := network.Place(machine)
	theirs, ours, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd := rails.With(setup).Command("puppet verbose=1 hostname=" + p.host)
	p.commands, cmd.ExtraFiles = ours, []*os.File{theirs}
	p.process = on.StartHost(t, cmd, p.note, func(string) {})
	go p.awaitExit()
	t.Cleanup(func() {
		p.kill()
		p.commands.Close()
		if t.Failed() {
			t.Logf("%s printed:\n%s", p, p.transcript())
		}
	})
	return p
}

func (p *puppet) awaitExit() {
	defer close(p.exited)
	err := p.process.Wait()
	status := p.process.ProcessState.Sys().(syscall.WaitStatus)
	if err != nil && (!p.killed.Load() || status.Signal() != syscall.SIGKILL) {
		p.t.Errorf("%s: %v", p, err)
	}
}

func (p *puppet) note(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var about subject
	var seconds float64
	var text string
	if n, _ := fmt.Sscan(line, &about.kind, &about.id, &seconds, &text); n < 3 || about.kind == "rank" {
		p.log = append(p.log, event{now(), line})
		return
	}
	p.events[about] = append(p.events[about], event{moment(seconds * float64(time.Second)), text})
}

func (p *puppet) String() string { return fmt.Sprintf("%s (process %d)", p.host, p.pid()) }

func (p *puppet) pid() int { return p.process.Process.Pid }

func (p *puppet) tell(verb string, id int64, argument string) {
	_, _ = fmt.Fprintln(p.commands, verb, id, argument) // Wait reports a process that has died
}

// said returns the events so far of one kind about one connection.
func (p *puppet) said(kind string, id int64) []event {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clip(p.events[subject{kind, id}])
}

func (p *puppet) awaitEvent(kind string, id int64) event {
	p.t.Helper()
	await(p.t, fmt.Sprintf("%s says %q of %d", p, kind, id), func() bool { return p.said(kind, id) != nil || p.gone() })
	if p.said(kind, id) == nil {
		p.t.Fatalf("%s is gone", p)
	}
	return p.said(kind, id)[0]
}

func (p *puppet) gone() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *puppet) signal(s syscall.Signal) { p.process.Signal(s) }

func (p *puppet) kill() {
	p.killed.Store(true)
	p.signal(syscall.SIGKILL)
	<-p.exited
}

// leave has processes close everything and check for leaks, and waits for them.
func leave(puppets ...*puppet) {
	for _, p := range puppets {
		p.commands.Close()
	}
	for _, p := range puppets {
		p.t.Helper()
		await(p.t, p.String()+" has left", p.gone)
	}
}

// reopen unloads and loads the plugin, after which it is a stranger to its peers.
func reopen(puppets ...*puppet) {
	id := lastID.Add(1)
	for _, p := range puppets {
		p.tell("reopen", id, "")
	}
	for _, p := range puppets {
		p.awaitEvent("ready", id)
	}
}

func (p *puppet) heapBytes() int {
	id := lastID.Add(1)
	p.tell("weigh", id, "")
	bytes, _ := strconv.Atoi(p.awaitEvent("weight", id).text)
	return bytes
}

// starved returns about how long processes were ready to run but had no core, within
// a period. No promise covers that time, so it is added to each limit.
func starved(period gap, puppets ...*puppet) (total time.Duration) {
	for _, p := range puppets {
		var first, last int64
		for _, sample := range p.said("starved", 0) {
			last, _ = strconv.ParseInt(sample.text, 10, 64)
			if sample.at <= period.from || first == 0 {
				first = last
			}
			if sample.at >= period.to {
				break
			}
		}
		total += time.Duration(last - first)
	}
	return total
}

func (p *puppet) descriptors() int {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.pid()))
	if err != nil {
		p.t.Error(err)
	}
	return len(open)
}

// bytesSent returns how much the process's machine has sent on a rail.
func (p *puppet) bytesSent(rail int) float64 { return float64(p.network.BytesSent(p.machine, rail)) }

func (p *puppet) warnings() (warnings []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, line := range p.log {
		if _, text, found := strings.Cut(line.text, " WARN "); found {
			warnings = append(warnings, text)
		}
	}
	return warnings
}

// transcript returns the log, without the events that a warning repeats.
func (p *puppet) transcript() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var text strings.Builder
	for _, line := range p.log {
		if !strings.Contains(line.text, " s earlier: ") {
			fmt.Fprintf(&text, "%.3f %s\n", line.at.Seconds(), strings.TrimPrefix(line.text, "rank 0 "))
		}
	}
	return text.String()
}
