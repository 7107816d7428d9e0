package harness

import (
	"fmt"
	"os"
	"strings"
)

// OneSubnet plugs all rails into one bridge, and gives them addresses on one
// subnet. Where two NICs answer one ARP request, the port that was plugged last
// answers first, so order says which rail's that is.
func (c *Cluster) OneSubnet(order ...int) {
	c.hub.IP("link add shared up type bridge")
	for n, m := range c.Machines {
		for _, rail := range order {
			c.hub.IP("link set %s master shared", port(n, rail))
		}
		for rail := range c.Rails {
			m.IP("address flush dev %s\naddress add %s/16 dev %[1]s", Rail(rail), c.Address(n, rail))
		}
	}
}

// Delivered returns how many bytes the switch has delivered to a machine on a rail.
func (c *Cluster) Delivered(machine, rail int) int64 { return c.hub.BytesSent(port(machine, rail)) }

// SetMTU sets the machines' MTU on a rail, and leaves the switch's at 1,500.
// Above that, small packets pass and large ones vanish.
func (c *Cluster) SetMTU(rail, bytes int) {
	for _, m := range c.Machines {
		m.IP("link set %s mtu %d gso_max_segs 1", Rail(rail), bytes)
	}
}

// DropLarge drops a rail's packets of more than 1,000 bytes, and returns how to mend it.
func (c *Cluster) DropLarge(rail int) (mend func()) {
	for n := range c.Machines {
		c.nft(fmt.Sprintf("add rule bridge faults fuse iifname %q meta length > 1000 drop", port(n, rail)))
	}
	return func() { c.nft("flush chain bridge faults fuse") }
}

// Sysctl sets some of the machine's network settings, each as NAME=VALUE.
func (m *Machine) Sysctl(settings ...string) {
	m.t.Helper()
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		path := "/proc/sys/" + strings.ReplaceAll(name, ".", "/")
		if err := m.Within(func() error { return os.WriteFile(path, []byte(value), 0) }); err != nil {
			m.t.Fatal(err)
		}
	}
}

// Stub adds an interface that is up, has an address, and leads nowhere.
func (m *Machine) Stub(link, address string) {
	m.t.Helper()
	far := NewMachine(m.t)
	m.IP("link add %s type veth peer name far netns %s\naddress add %s dev %[1]s\nlink set %[1]s up", link, far.path(), address)
	far.IP("link set far up")
	Eventually(m.t, link+" is up", func() bool { return m.link(link).Operstate == "UP" })
}

func (m *Machine) path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), m.namespace.Fd()) }
