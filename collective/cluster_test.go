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
	"github.com/weft/weft/tests/harness"
	"github.com/weft/weft/tests/jobtest"
	"github.com/weft/weft/tests/process"
)

// A cluster is hosts in namespaces, on each of which the name "meet" has the first two.
type cluster struct {
	*harness.Cluster
	t     *testing.T
	names string // the file that they take for /etc/hosts
}

func newCluster(t *testing.T, hosts, rails int) cluster {
	if exec.Command("unshare", "--net", "--mount", "ip", "link").Run() != nil {
		t.Skip("namespaces are not allowed here")
	}
	c := cluster{harness.NewCluster(t, hosts, rails), t, t.TempDir() + "/hosts"}
	if err := os.WriteFile(c.names, fmt.Appendf(nil, "%s meet\n%s meet\n", c.Address(0, 0), c.Address(1, 0)), 0o600); err != nil {
		t.Fatal(err)
	}
	return c
}

func (c cluster) start(host int, place launcher.Place, role string, env ...string) *process.Process {
	const script = `mount --bind "$0" /etc/hosts; unset FI_TCP_IFACE FI_NET_IFACE; exec "$@"`
	cmd := jobtest.Command(append(place.Environment(), env...), "unshare", "--mount", "sh", "-ec", script, c.names, os.Args[0], role)
	return process.Start(c.t, cmd, process.Hooks{Launch: c.Machines[host].Start})
}

// startJob starts a rank on each of the given hosts.
func (c cluster) startJob(hosts []int, rendezvous, role string, env ...string) (ranks []*process.Process) {
	for rank, host := range hosts {
		ranks = append(ranks, c.start(host, launcher.Place{Rank: rank, Size: len(hosts), Rendezvous: rendezvous}, role, env...))
	}
	return ranks
}

func bytesSent() (sent float64, err error) {
	table, err := os.ReadFile("/proc/self/net/dev")
	if _, row, _ := strings.Cut(string(table), harness.Rail(0)+":"); err == nil {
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
			c.Cut(harness.DropBoth, 0, 0)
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
	ranks := c.startJob([]int{0, 1}, "198.18.0.1:7000", "late", "SIGNALS="+signals, "WEFT_RAILS=rail0,rail1")
	for _, stage := range []string{"joined", "counted"} {
		for _, p := range ranks {
			p.Await(stage)
		}
		if stage == "joined" {
			c.Cut(harness.DropBoth, 1, 0)
		}
		if err := os.WriteFile(signals+"/"+stage, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, p := range slices.Backward(ranks) {
		p.Exits(0)
	}
}
