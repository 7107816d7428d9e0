package harness

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const threadsNamespace = "/proc/thread-self/ns/net"

// A Machine is a network namespace, which ends with the test that made it.
type Machine struct {
	t         testing.TB
	namespace *os.File // nil: the test's own
}

// NewMachine makes a machine that has only a loopback.
func NewMachine(t testing.TB) *Machine {
	t.Helper()
	m := &Machine{t: t}
	err := visit(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			m.namespace, err = os.Open(threadsNamespace)
		}
		return err
	})
	if err != nil {
		t.Fatalf("make a network namespace: %v", err)
	}
	t.Cleanup(func() { m.namespace.Close() })
	m.IP("link set lo up")
	return m
}

// ThisMachine is the network that the test itself is in, as in a VM with RDMA devices.
func ThisMachine(t testing.TB) *Machine { return &Machine{t: t} }

// Rail names a machine's end of the nth veth pair.
func Rail(n int) string { return fmt.Sprintf("rail%d", n) }

// NewPair makes two machines joined by veth pairs, each on a subnet of its own.
func NewPair(t testing.TB, rails int) []*Machine {
	t.Helper()
	pair := []*Machine{NewMachine(t), NewMachine(t)}
	for n := range rails {
		pair[0].Join(pair[1], Rail(n), n)
	}
	return pair
}

// Join adds a veth pair, with the same name at both ends, on 198.18.subnet.0/24.
func (m *Machine) Join(other *Machine, link string, subnet int) {
	m.t.Helper()
	m.IP("link add %[1]s type veth peer name %[1]s netns /proc/%d/fd/%d", link, os.Getpid(), other.namespace.Fd())
	for i, end := range []*Machine{m, other} {
		end.IP("address add 198.18.%d.%d/24 dev %s\nlink set %[3]s up", subnet, i+1, link)
	}
	// libfabric passes over a link until the kernel says that it is running.
	for _, end := range []*Machine{m, other} {
		Eventually(m.t, link+" is up", func() bool { return end.link(link).Operstate == "UP" })
	}
}

// IP runs ip(8) commands, one to a line, such as "link set rail0 down".
func (m *Machine) IP(format string, args ...any) {
	m.t.Helper()
	ip := exec.Command(Tool("ip"), "-batch", "-")
	ip.Stdin = strings.NewReader(fmt.Sprintf(format, args...) + "\n")
	m.Output(ip)
}

// BytesSent returns how much has left through a link.
func (m *Machine) BytesSent(link string) int64 {
	m.t.Helper()
	var table []byte
	err := m.Within(func() (err error) {
		table, err = os.ReadFile("/proc/thread-self/net/dev")
		return err
	})
	_, row, found := strings.Cut(string(table), link+":")
	if !found {
		m.t.Errorf("no counters for %s: %v", link, err)
		return 0
	}
	const sentColumn = 8
	sent, _ := strconv.ParseInt(strings.Fields(row)[sentColumn], 10, 64)
	return sent
}

type linkState struct{ Operstate string }

func (m *Machine) link(name string) linkState {
	m.t.Helper()
	var links [1]linkState
	if err := json.Unmarshal(m.Output(exec.Command(Tool("ip"), "-json", "link", "show", name)), &links); err != nil {
		m.t.Errorf("read the state of %s: %v", name, err)
	}
	return links[0]
}

// Output runs a command on the machine, and marks the test as failed if it fails.
func (m *Machine) Output(cmd *exec.Cmd) []byte {
	m.t.Helper()
	var out, complaints bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &complaints
	err := m.Start(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		m.t.Errorf("%s: %v\n%s", cmd, err, &complaints)
	}
	return out.Bytes()
}

// Start starts a command on the machine.
func (m *Machine) Start(cmd *exec.Cmd) error {
	if m.namespace == nil {
		return cmd.Start()
	}
	return visit(func() error {
		if err := unix.Setns(int(m.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter a network namespace: %w", err)
		}
		return cmd.Start()
	})
}

// visit runs f, which may move its thread to another namespace, and brings the
// thread back. Letting it end instead would kill the ranks that it started.
func visit(f func() error) error {
	runtime.LockOSThread()
	home, err := os.Open(threadsNamespace)
	if err != nil {
		return err
	}
	defer home.Close()
	failure := f()
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("return to the test's namespace: %w", err)
	}
	runtime.UnlockOSThread()
	return failure
}

// Tool finds a program that an ordinary user's PATH may leave out, such as ip or tc.
func Tool(name string) string {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return name
}
