package networks

import (
	"fmt"
	"testing"

	"github.com/weft/weft/tests/harness"
)

var strictARP = []string{"net.ipv4.conf.all.arp_ignore=1", "net.ipv4.conf.all.arp_announce=2"}

// oneSubnet makes two machines, whose rails rail0 and rail1 share a subnet.
func oneSubnet(t *testing.T, arpOrder []int, sysctls ...string) *harness.Cluster {
	c := harness.NewCluster(t, 2, 2)
	for _, m := range c.Machines {
		m.Sysctl("net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.rail0.rp_filter=0", "net.ipv4.conf.rail1.rp_filter=0")
		m.Sysctl(sysctls...)
	}
	c.OneSubnet(arpOrder...)
	return c
}

// expectSeparateRails checks that each of the sender's NICs carries its share, and then calls cut.
func expectSeparateRails(t *testing.T, c *harness.Cluster, setup harness.Setup, cut func()) outcome {
	var sent [2]int64
	count := func(*harness.Rank) {
		for rail := range sent {
			sent[rail] = c.Machines[0].BytesSent(harness.Rail(rail)) - sent[rail]
		}
	}
	o := run(t, c, harness.Job{Setup: setup.With(c.Setup()),
		At: map[string]func(*harness.Rank){"connected": count, "moved": func(r *harness.Rank) { count(r); cut() }}})
	if min(sent[0], sent[1]) < (sent[0]+sent[1])/3 {
		t.Errorf("the NICs sent %d bytes:\n%s", sent, o.text)
	}
	return o
}

func TestRailsOnOneSubnetUseTheirOwnNICs(t *testing.T) {
	onEachProvider(t, func(t *testing.T, provider harness.Setup) {
		expectSeparateRails(t, oneSubnet(t, []int{1, 0}, strictARP...), provider, func() {}).isQuiet()
	})
}

func TestRailsOnOneSubnetSurviveAnyOneCut(t *testing.T) {
	t.Parallel()
	for cable := range 4 {
		machine, rail := cable/2, cable%2
		t.Run(fmt.Sprint("machine ", machine, " rail ", rail), func(t *testing.T) {
			t.Parallel()
			c := oneSubnet(t, []int{0, 1}, strictARP...)
			expectSeparateRails(t, c, harness.Setup{}, func() { c.Cut(harness.DropBoth, machine, rail) })
		})
	}
}

func TestRailsOnOneIPv6Subnet(t *testing.T) {
	t.Parallel()
	c := oneSubnet(t, []int{0, 1})
	readdress(c, 0, "fd00::#/64 nodad")
	readdress(c, 1, "fd00::1:#/64 nodad")
	expectSeparateRails(t, c, harness.Setup{}, func() {}).isQuiet()
}

// By default either NIC answers ARP for both, and which is first is a matter of luck.
func TestRailsOnOneSubnetWithDefaultARP(t *testing.T) {
	t.Parallel()
	t.Run("lucky", func(t *testing.T) {
		t.Parallel()
		c := oneSubnet(t, []int{0, 1})
		expectSeparateRails(t, c, harness.Setup{}, func() { c.Cut(harness.DropBoth, 0, 0) }).warnsFirst("rail1 shares a subnet with rail0", "arp_ignore=1")
	})
	t.Run("unlucky", func(t *testing.T) {
		t.Parallel()
		c := oneSubnet(t, []int{1, 0})
		run(t, c, harness.Job{Setup: c.Setup()}).warnsFirst("rail1 shares a subnet with rail0", "arp_ignore=1")
	})
}

func TestNICsThatCannotBeSeparatedStillWork(t *testing.T) {
	t.Parallel()
	c := oneSubnet(t, []int{1, 0})
	run(t, c, harness.Job{Setup: harness.Env("WEFT_RAILS=rail1")}).warnsFirst("rail1 shares a subnet with rail0", "WEFT_RAILS=rail0,rail1")
	for _, m := range c.Machines {
		m.Sysctl("net.ipv4.conf.all.rp_filter=1")
	}
	run(t, c, harness.Job{Setup: c.Setup()}).warnsFirst("rail1 shares a subnet with rail0", "rp_filter=2")
}

func TestRoutingBySourceNeedsNothingMore(t *testing.T) {
	t.Parallel()
	c := oneSubnet(t, []int{0, 1}, strictARP...)
	for n, m := range c.Machines {
		m.IP("route add 198.18.0.0/16 dev rail1 table 7\nrule add from %s table 7", c.Address(n, 1))
	}
	run(t, c, harness.Job{}).offers("rail0 rail1").isQuiet()
}
