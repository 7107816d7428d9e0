package collective_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/collective"
	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/tests/jobtest"
)

// A cluster is hosts in namespaces. Host h has 198.18.r.h+1 on its interface ethr,
// which is plugged into switch r. On each, the name "meet" has the first two hosts.
type cluster struct {
	t        *testing.T
	switches *jobtest.Process
	hosts    []*jobtest.Process
}

func newCluster(t *testing.T, hosts, rails int) cluster {
	if exec.Command("unshare", "--net", "--mount", "ip", "link").Run() != nil {
		t.Skip("namespaces are not allowed here")
	}
	names := t.TempDir() + "/hosts"
	if err := os.WriteFile(names, []byte("198.18.0.1 meet\n198.18.0.2 meet\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	hold := func() *jobtest.Process {
		p := jobtest.StartCommand(t, nil, "unshare", "--net", "--mount", "sh", "-ec", `ip link set lo up; mount --bind "$0" /etc/hosts; echo ready; exec sleep 600`, names)
		p.Await("ready")
		return p
	}
	c := cluster{t: t, switches: hold()}
	for rail := range rails {
		c.shell(c.switches, "ip link add switch%d up type bridge", rail)
	}
	for host := range hosts {
		c.hosts = append(c.hosts, hold())
		for rail := range rails {
			c.shell(c.switches, "ip link add port%d-%d up master switch%[2]d type veth peer name eth%[2]d netns %d", host, rail, c.hosts[host].Process.Pid)
			c.shell(c.hosts[host], "ip address add 198.18.%d.%d/24 dev eth%[1]d; ip link set eth%[1]d up", rail, host+1)
		}
	}
	for _, host := range c.hosts {
		c.shell(host, "until [ $(ip -brief link | grep -c 'eth.* UP ') = %d ]; do sleep 0.05; done", rails)
	}
	return c
}

func (c cluster) enter(host *jobtest.Process, env []string, command ...string) *jobtest.Process {
	return jobtest.StartCommand(c.t, env, "nsenter", append([]string{"--net", "--mount", "--target", strconv.Itoa(host.Process.Pid)}, command...)...)
}

func (c cluster) shell(host *jobtest.Process, format string, args ...any) {
	c.t.Helper()
	c.enter(host, nil, "sh", "-ec", fmt.Sprintf(format, args...)).Exits(0)
}

// cut unplugs a host's cable at the far end, so that the host sees nothing but silence.
func (c cluster) cut(host, rail int) {
	c.shell(c.switches, "ip link set port%d-%d nomaster", host, rail)
}

func (c cluster) start(host int, place launcher.Place, role string, env ...string) *jobtest.Process {
	return c.enter(c.hosts[host], append(place.Environment(), env...), "env", "-u", "FI_TCP_IFACE", "-u", "FI_NET_IFACE", os.Args[0], role)
}

// startJob starts a rank on each of the given hosts.
func (c cluster) startJob(hosts []int, rendezvous, role string, env ...string) (ranks []*jobtest.Process) {
	for rank, host := range hosts {
		ranks = append(ranks, c.start(host, launcher.Place{Rank: rank, Size: len(hosts), Rendezvous: rendezvous}, role, env...))
	}
	return ranks
}

func bytesSent() (sent float64, err error) {
	table, err := os.ReadFile("/proc/self/net/dev")
	if _, row, _ := strings.Cut(string(table), "eth0:"); err == nil {
		sent, err = strconv.ParseFloat(strings.Fields(row)[8], 64)
	}
	return sent, err
}

// traffic checks what each collective sends out of this host, against the size of its vector.
func traffic(ctx context.Context, g *collective.Group) error {
	defer g.Close()
	host, err := g.SplitByHost(ctx)
	if err != nil {
		return err
	}
	defer host.Close()
	fmt.Println("on this host:", jobRanks(host))
	const size = 8 << 20
	ints, floats, own := make([]int32, size/4), make([]float32, size/4), make([]int32, size/4/g.Size())
	for _, c := range []struct {
		name  string
		limit float64
		call  func() error
	}{
		{"AllReduce", 1.1, func() error { return collective.AllReduce(ctx, g, ints, ints, collective.Sum) }},
		{"Average", 1.1, func() error { return collective.AllReduce(ctx, g, ints, ints, collective.Average) }},
		{"Max", 1.1, func() error { return collective.AllReduce(ctx, g, floats, floats, collective.Max) }},
		{"Broadcast", 1.1, func() error { return collective.Broadcast(ctx, g, floats, 5) }},
		{"AllGather", 0.55, func() error { return collective.AllGather(ctx, g, ints, own) }},
		{"ReduceScatter", 0.55, func() error { return collective.ReduceScatter(ctx, g, own, ints, collective.Sum) }},
	} {
		err := g.Barrier(ctx)
		before, errBefore := bytesSent()
		err = errors.Join(err, g.Barrier(ctx), c.call(), g.Barrier(ctx))
		after, errAfter := bytesSent()
		if err := errors.Join(err, errBefore, errAfter, g.Barrier(ctx)); err != nil {
			return err
		}
		share := (after - before) / size
		if fmt.Printf("%s sent %.3f of its size\n", c.name, share); share > c.limit || c.name == "AllReduce" && share < 1 {
			return fmt.Errorf("the limit is %v", c.limit)
		}
	}
	return nil
}

func TestLittleCrossesBetweenHostsHoweverRanksAreNumbered(t *testing.T) {
	ranks := newCluster(t, 2, 1).startJob([]int{0, 1, 1, 0, 1, 0, 0, 1}, "198.18.0.1:7000", "traffic")
	ranks[0].Await("on this host: [0 3 5 6]")
	ranks[7].Await("on this host: [1 2 4 7]")
	for _, p := range ranks {
		p.Exits(0)
	}
	t.Log(ranks[0].Output(), "\n", ranks[1].Output())
}

func TestRankZeroReturnsToAHostWithNoSurvivor(t *testing.T) {
	t.Parallel() // these mostly wait
	c, address := newCluster(t, 2, 1), "198.18.0.1:7000"
	ranks := c.startJob([]int{0, 1, 1}, address, "elastic")
	awaitGroup(t, ranks...)
	ranks[0].Kill()
	ranks[0] = c.start(0, launcher.Place{Size: 3, Rendezvous: address}, "elastic")
	ranks[0].Await("working in 3: [1 2 0]")
}

func TestRendezvousOutlivesItsHostAndOnlyAQuorumGoesOn(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"198.18.0.1:7000,198.18.0.2:7001", "meet:7000"} {
		t.Run(address, func(t *testing.T) {
			t.Parallel()
			c, env := newCluster(t, 3, 1), []string{"QUORUM=2", "WEFT_PEER_TIMEOUT=3s"}
			ranks := c.startJob([]int{0, 2, 1}, address, "elastic", env...)
			awaitGroup(t, ranks...)
			c.cut(0, 0)
			ranks[0].Await("there is no quorum")
			awaitGroup(t, ranks[1:]...)
			c.start(2, launcher.Place{Size: 3, Rendezvous: address}, "elastic", env...).Await("working in 3: [1 2 0]")
		})
	}
}

// lateContact needs new links once the test lets it go on.
func lateContact(ctx context.Context, g *collective.Group) error {
	defer g.Close()
	pauseAt("joined")
	if err := count(ctx, g, g.Size()); err != nil {
		return err
	}
	// Shrink fails the group, and with it a collective that another rank has yet to finish.
	pauseAt("counted")
	return shrinkTo(ctx, g, g.Size())
}

// pauseAt says how far this rank has come, and waits for a file of that name.
func pauseAt(stage string) {
	fmt.Println(stage)
	signal := os.Getenv("SIGNALS") + "/" + stage
	for _, err := os.Stat(signal); err != nil; _, err = os.Stat(signal) {
		time.Sleep(10 * time.Millisecond)
	}
}

func TestRanksFirstConnectAfterTheCableOnWhichTheyMetIsCut(t *testing.T) {
	t.Parallel()
	c, signals := newCluster(t, 2, 2), t.TempDir()
	ranks := c.startJob([]int{0, 1}, "198.18.0.1:7000", "late", "SIGNALS="+signals, "WEFT_RAILS=eth0,eth1")
	for _, stage := range []string{"joined", "counted"} {
		for _, p := range ranks {
			p.Await(stage)
		}
		if stage == "joined" {
			c.cut(1, 0)
		}
		if err := os.WriteFile(signals+"/"+stage, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, p := range slices.Backward(ranks) {
		p.Exits(0)
	}
}
