package networks

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weft/weft/tests/harness"
)

// readdress replaces the addresses of a rail. A # in one stands for the machine's number.
func readdress(c *harness.Cluster, rail int, addresses ...string) {
	for n, m := range c.Machines {
		m.IP("address flush dev %s", harness.Rail(rail))
		for _, address := range addresses {
			m.IP("address add %s dev %s", strings.ReplaceAll(address, "#", fmt.Sprint(n+1)), harness.Rail(rail))
		}
	}
}

// addHelpers gives every machine the same addresses on interfaces that lead nowhere.
func addHelpers(c *harness.Cluster) {
	for _, m := range c.Machines {
		m.Stub("docker_gwbridge", "172.18.0.1/16")
		m.Stub("br-0123456789ab", "172.19.0.1/16")
		m.Stub("enx0", "169.254.3.1/24")
	}
}

func TestHelpersAreNotOffered(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, 2, 1)
	addHelpers(c)
	for _, setting := range []string{"NCCL_SOCKET_IFNAME=", "NCCL_SOCKET_IFNAME=^docker0,lo"} {
		run(t, c, harness.Job{Setup: harness.Env(setting)}).offers("rail0").isQuiet()
	}
}

// Only the address that ends in the machine's number reaches the other machine.
func TestAnInterfaceUsesItsPrimaryAddress(t *testing.T) {
	t.Parallel()
	for name, addresses := range map[string][]string{
		"before others":      {"198.18.0.#/24", "198.19.0.9/24", "198.19.1.9/24 label rail0:1"},
		"after a service's":  {"198.19.0.9/32", "198.18.0.#/24"},
		"after a link-local": {"169.254.0.9/16", "198.18.0.#/24"},
		"among deprecated":   {"fd00:1::9/64 nodad preferred_lft 0", "fd00::#/64 nodad", "fd00:2::9/64 nodad preferred_lft 0"},
		"among tentative":    {"fd00:1::9/64", "fd00::#/64 nodad", "fd00:2::9/64"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.NewCluster(t, 2, 1)
			for _, m := range c.Machines {
				m.Sysctl("net.ipv6.conf.rail0.dad_transmits=200")
			}
			readdress(c, 0, addresses...)
			run(t, c, harness.Job{}).offers("rail0").isQuiet()
		})
	}
}

func TestTheSubnetOfNCCLsRootIsPreferred(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, 2, 2)
	run(t, c, harness.Job{Setup: harness.Env("NCCL_COMM_ID=" + c.Address(0, 1) + ":1234")}).offers("rail1").isQuiet()
}

func TestIPv6Alone(t *testing.T) {
	onEachProvider(t, func(t *testing.T, provider harness.Setup) {
		c := harness.NewCluster(t, 2, 2)
		readdress(c, 0, "fd00::#/64 nodad")
		readdress(c, 1, "fd00:1::#/64 nodad")
		run(t, c, harness.Job{Setup: provider}).offers("rail0 rail1").isQuiet()
		run(t, c, harness.Job{Setup: provider.With(c.Setup())}).offers("rail0+rail1").isQuiet()
	})
}

func TestIPv6WhereItLeadsOut(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, 2, 1)
	readdress(c, 0, "fd00::#/64 nodad")
	for _, m := range c.Machines {
		m.Stub("aux0", "198.19.0.1/24")
		m.IP("route add default via fd00::99")
	}
	run(t, c, harness.Job{}).offers("rail0").isQuiet()
}

// The machines have different numbers for the link, which a link-local address carries.
func TestLinkLocalAlone(t *testing.T) {
	onEachProvider(t, func(t *testing.T, provider harness.Setup) {
		c := &harness.Cluster{Machines: []*harness.Machine{harness.NewMachine(t), harness.NewMachine(t)}}
		c.Machines[0].IP("link add spare0 type veth peer name spare1")
		c.Machines[0].Join(c.Machines[1], harness.Rail(0), 0)
		readdress(c, 0, "fe80::#/64 nodad")
		run(t, c, harness.Job{Setup: provider}).offers("rail0").isQuiet()
	})
}

func TestVersionsOfIP(t *testing.T) {
	t.Parallel()
	c := harness.NewCluster(t, 2, 1)
	readdress(c, 0, "fd00::#/64 nodad")
	c.Machines[0].IP("address add 198.18.0.1/24 dev rail0")
	brief := harness.Env("WEFT_PEER_TIMEOUT=1s")
	run(t, c, harness.Job{Scenario: "unreachable", Setup: brief}).warnsFirst("one host chose IPv4 and the other IPv6", "NCCL_SOCKET_FAMILY")
	run(t, c, harness.Job{Setup: harness.Env("NCCL_SOCKET_FAMILY=AF_INET6")}).offers("rail0").isQuiet()
	run(t, c, harness.Job{Scenario: "unreachable", Setup: brief.With(harness.Env("OFI_NCCL_USE_IPV6_TCP=0"))}).
		warnsFirst("lo may reach no other host, but rail0 lacks an IPv4 address", "OFI_NCCL_USE_IPV6_TCP")
}
