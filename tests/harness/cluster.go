package harness

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// A Network joins machines by rails that a test can cut and slow. A [Cluster] does so for TCP, and an [EFA] for EFA.
type Network interface {
	// Place says where a machine's processes start, and how they make one device of all its rails.
	Place(machine int) (*Machine, Setup)
	// RailName returns what weft calls a rail.
	RailName(rail int) string
	// Cut cuts some of a machine's rails, and returns how to mend them.
	Cut(how Cut, machine int, rails ...int) (mend func())
	// AwaitLink waits until a process that starts would find a mended rail.
	AwaitLink(machine, rail int)
	// Throttle limits what is delivered to every machine on each rail.
	Throttle(megabits int)
	// ThrottleMachine changes that limit for one machine.
	ThrottleMachine(machine, megabits int)
	// BytesSent returns how much has left a machine on a rail.
	BytesSent(machine, rail int) int64
}

// A Cluster is machines whose rails meet in a switch, one bridge for each rail.
// Packets are dropped in the switch, where no sender can notice.
type Cluster struct {
	Machines []*Machine
	Rails    int

	hub *Machine
}

// A Cut is a way for a machine's rail to fail.
type Cut string

// The ways to cut a rail.
const (
	LinkDown Cut = "link down"
	DropOut  Cut = "outgoing dropped"
	DropIn   Cut = "incoming dropped"
	DropBoth Cut = "both ways dropped"
)

// Cuts lists every kind of cut.
var Cuts = []Cut{LinkDown, DropOut, DropIn, DropBoth}

const switchRules = `table bridge faults {
	set mute { type ifname; }
	set deaf { type ifname; }
	chain cuts { type filter hook forward priority 0; iifname @mute drop; oifname @deaf drop; }
	chain fuse { type filter hook forward priority 1; }
}`

// NewCluster makes a cluster, which ends with the test.
func NewCluster(t testing.TB, machines, rails int) *Cluster {
	t.Helper()
	c := &Cluster{Rails: rails, hub: NewMachine(t)}
	var wiring []string
	for rail := range rails {
		wiring = append(wiring, fmt.Sprintf("link add bridge%d up type bridge", rail))
	}
	for n := range machines {
		m := NewMachine(t)
		c.Machines = append(c.Machines, m)
		for rail := range rails {
			wiring = append(wiring, fmt.Sprintf("link add %s up master bridge%d type veth peer name %s netns /proc/%d/fd/%d",
				port(n, rail), rail, Rail(rail), os.Getpid(), m.namespace.Fd()))
		}
	}
	c.hub.IP("%s", strings.Join(wiring, "\n"))
	c.nft(switchRules) // some kernels ignore rules that are older than the bridge
	for n, m := range c.Machines {
		for rail := range rails {
			m.IP("address add %s/24 dev %s\nlink set %[2]s up", c.Address(n, rail), Rail(rail))
		}
	}
	for n := range machines {
		for rail := range rails {
			c.AwaitLink(n, rail)
		}
	}
	return c
}

// AwaitLink waits until the kernel says that a link is running. Before that,
// libfabric passes over it.
func (c *Cluster) AwaitLink(machine, rail int) {
	Eventually(c.hub.t, Rail(rail)+" is up", func() bool {
		return c.Machines[machine].link(Rail(rail)).Operstate == "UP" && c.hub.link(port(machine, rail)).Operstate == "UP"
	})
}

// Address returns a machine's IP address on a rail.
func (c *Cluster) Address(machine, rail int) string {
	return fmt.Sprintf("198.18.%d.%d", rail, machine+1)
}

// Setup makes all of a machine's rails one device.
func (c *Cluster) Setup() Setup { return Rails(c.Rails) }

// Place returns a machine, and the cluster's setup.
func (c *Cluster) Place(machine int) (*Machine, Setup) { return c.Machines[machine], c.Setup() }

// RailName returns the name of a rail's interface.
func (c *Cluster) RailName(rail int) string { return Rail(rail) }

// BytesSent returns how much has left a machine on a rail.
func (c *Cluster) BytesSent(machine, rail int) int64 {
	return c.Machines[machine].BytesSent(Rail(rail))
}

func port(machine, rail int) string { return fmt.Sprintf("port%d-%d", machine, rail) }

// Cut cuts some of a machine's rails at once, and returns how to mend them.
func (c *Cluster) Cut(how Cut, machine int, rails ...int) (mend func()) {
	set := func(linkState, verb string) {
		var lines []string
		for _, rail := range rails {
			if how == LinkDown {
				lines = append(lines, fmt.Sprintf("link set %s %s", Rail(rail), linkState))
			}
			if how == DropOut || how == DropBoth {
				lines = append(lines, fmt.Sprintf("%s element bridge faults mute { %q }", verb, port(machine, rail)))
			}
			if how == DropIn || how == DropBoth {
				lines = append(lines, fmt.Sprintf("%s element bridge faults deaf { %q }", verb, port(machine, rail)))
			}
		}
		if script := strings.Join(lines, "\n"); how == LinkDown {
			c.Machines[machine].IP("%s", script)
		} else {
			c.nft(script)
		}
	}
	set("down", "add")
	return func() { set("up", "delete") }
}

// CutAfter lets so many more IP packets cross a rail between the first two
// machines, and drops the rest. Mending it tells whether it dropped any.
func (c *Cluster) CutAfter(packets, rail int) (mend func() bool) {
	c.nft(fmt.Sprintf("add rule bridge faults fuse iifname { %q, %q } ether type ip numgen inc mod 1000000000 >= %d counter drop",
		port(0, rail), port(1, rail), packets))
	return func() bool {
		defer c.nft("flush chain bridge faults fuse")
		return !strings.Contains(c.nft("list chain bridge faults fuse"), "counter packets 0 ")
	}
}

// Reset resets a machine's TCP connections on a rail, and returns their number.
func (c *Cluster) Reset(machine, rail int) int {
	ss := exec.Command(Tool("ss"), "--kill", "--tcp", "--numeric", "--no-header", "state", "established", "src", c.Address(machine, rail))
	return strings.Count(string(c.Machines[machine].Output(ss)), "\n")
}

// Throttle limits what the switch delivers to each machine on each rail. It
// queues 20 ms of traffic, and drops the rest.
func (c *Cluster) Throttle(megabits int) {
	for n := range c.Machines {
		c.ThrottleMachine(n, megabits)
	}
}

// ThrottleMachine sets that limit anew for one machine.
func (c *Cluster) ThrottleMachine(machine, megabits int) {
	var script strings.Builder
	for rail := range c.Rails {
		fmt.Fprintf(&script, "qdisc replace dev %s root tbf rate %dmbit burst 32k latency 20ms\n", port(machine, rail), megabits)
	}
	tc := exec.Command(Tool("tc"), "-batch", "-")
	tc.Stdin = strings.NewReader(script.String())
	c.hub.Output(tc)
}

func (c *Cluster) nft(script string) string {
	nft := exec.Command(Tool("nft"), "--file", "-")
	nft.Stdin = strings.NewReader(script + "\n")
	return string(c.hub.Output(nft))
}

// Within runs f on a thread that is in the machine's network.
func (m *Machine) Within(f func() error) error {
	return visit(func() error {
		if err := unix.Setns(int(m.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter a network namespace: %w", err)
		}
		return f()
	})
}
