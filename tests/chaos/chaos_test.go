package chaos

import (
	"flag"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

var (
	seed     = flag.Uint64("seed", 1, "for the schedule of faults")
	faults   = flag.Int("faults", 32, "how many faults in all")
	clusters = flag.Int("clusters", 1, "how many clusters run side by side under each protocol")
	ranks    = flag.Int("ranks", 4, "processes in each cluster")
	interval = flag.Duration("interval", time.Second, "mean time between two faults in a cluster")
)

// TestChaos has every rank send to every other over TCP, while faults rain on them.
func TestChaos(t *testing.T) {
	chaos(t, deck, func(t *testing.T, _ string, _ int) harness.Network { return harness.NewCluster(t, *ranks, railsEach) })
}

// A rank has so many rails under chaos, each of this speed while it is not slowed.
const railsEach, fullMegabits = 2, 100

// chaos runs clusters under each protocol, each on a network that join makes, and logs what their faults cost.
func chaos(t *testing.T, deck []faultKind, join func(t *testing.T, protocol string, cluster int) harness.Network) {
	t.Parallel()
	if *ranks < 2 || *clusters < 1 || *faults < 2**clusters || *interval <= 0 {
		t.Fatal("chaos needs 2 ranks, a cluster, a fault for each cluster and an interval above 0")
	}
	reports := make(map[string]*report)
	t.Cleanup(func() { t.Logf("seed %d\n%s", *seed, tabulate(reports["rdma"], reports["sendrecv"])) })
	stream := 0
	for _, protocol := range []string{"rdma", "sendrecv"} {
		reports[protocol] = newReport()
		for n := range *clusters {
			count := (*faults + stream) / (2 * *clusters)
			schedule := plan(deck, *seed, uint64(stream), count, *ranks, *interval)
			stream++
			t.Run(fmt.Sprint(protocol, " ", n), func(t *testing.T) {
				t.Parallel()
				newJob(t, join(t, protocol, n), protocols[protocol], reports[protocol]).endure(schedule)
			})
		}
	}
}

// A job is ranks that are all connected to each other, again after each failure.
type job struct {
	t       *testing.T
	setup   harness.Setup
	network harness.Network
	seats   []seat
	report  *report
	over    atomic.Bool
	tasks   sync.WaitGroup

	mu      sync.Mutex
	lives   []*life
	history []*incident
	spells  []spell
}

// A seat is one rank's machine, and the process that now runs there.
type seat struct {
	current atomic.Pointer[life]
	abort   atomic.Pointer[incident] // the latest
	wiring  sync.Mutex               // a process can start only while its links are up
	fate    sync.Mutex               // held through a pause, and from a loss until the successor runs
}

type life struct {
	*puppet
	rank int
	loss atomic.Pointer[incident]
}

// An incident is a fault as it took place.
type incident struct {
	fault
	gap
}

func newJob(t *testing.T, network harness.Network, protocol harness.Setup, r *report) *job {
	j := &job{t: t, network: network, setup: protocol.With(harness.Options("pace=50")), seats: make([]seat, *ranks), report: r}
	network.Throttle(fullMegabits)
	for rank := range j.seats {
		j.startRank(rank)
	}
	return j
}

func (j *job) startRank(rank int) {
	s := &j.seats[rank]
	s.wiring.Lock()
	defer s.wiring.Unlock()
	l := &life{puppet: startPuppet(j.t, j.network, rank, j.setup), rank: rank}
	if !holdsWithin(patience, func() bool { return l.said("ready", 0) != nil }) {
		j.t.Errorf("%s did not start", l)
	}
	s.current.Store(l)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lives = append(j.lives, l)
}

func (j *job) endure(schedule []fault) {
	for from := range j.seats {
		for to := range j.seats {
			if from != to {
				j.tasks.Go(func() { j.keepConnected(&j.seats[from], &j.seats[to]) })
			}
		}
	}
	var striking sync.WaitGroup
	start := now() + time.Second
	for _, f := range schedule {
		if time.Sleep(start + f.at - now()); j.t.Failed() {
			break
		}
		striking.Go(func() { j.strike(f) })
	}
	striking.Wait()
	j.over.Store(true)
	j.tasks.Wait()

	defer j.conclude()
	var survivors []*puppet
	for rank := range j.seats {
		survivors = append(survivors, j.seats[rank].current.Load().puppet)
	}
	leave(survivors...)
}

func (j *job) strike(f fault) {
	s := &j.seats[f.rank]
	if f.kind != cutRail && f.kind != resetRail && f.kind != slowLinks {
		s.fate.Lock()
		defer s.fate.Unlock()
	}
	victim := s.current.Load()
	it := &incident{f, gap{now(), now()}}
	switch f.kind {
	case cutRail:
		s.wiring.Lock()
		defer s.wiring.Unlock()
		it.from = now()
		mend := j.network.Cut(f.how, f.rank, f.rail)
		time.Sleep(f.length)
		mend()
		it.to = now()
		j.network.AwaitLink(f.rank, f.rail)
	case resetRail:
		j.network.(*harness.Cluster).Reset(f.rank, f.rail)
		it.to = now()
	case slowLinks:
		j.network.ThrottleMachine(f.rank, f.megabits)
		time.Sleep(f.length)
		j.network.ThrottleMachine(f.rank, fullMegabits)
		it.to = now()
	case pauseRank:
		pause(f.length, victim.puppet)
		it.to = now()
	case abortRank:
		s.abort.Store(it)
	case killRank:
		victim.loss.Store(it)
		victim.kill()
		j.startRank(f.rank)
	case cutOffRank:
		j.cutOff(victim, it)
		it.to = now()
		j.startRank(f.rank)
	case freezeRank:
		victim.loss.Store(it)
		victim.signal(syscall.SIGSTOP)
		j.startRank(f.rank)
		j.tasks.Go(func() {
			time.Sleep(peerTimeout)
			victim.kill()
		})
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.history = append(j.history, it)
}

// cutOff takes a rank's machine off the network for as long as its peers may take to give it up, as a
// loss of power would. Nothing answers for the rank meanwhile, not even its kernel or its NIC.
func (j *job) cutOff(victim *life, it *incident) {
	s := &j.seats[victim.rank]
	s.wiring.Lock()
	defer s.wiring.Unlock()
	victim.loss.Store(it)
	// Freezing comes first and at once, so that the silence begins at the incident's start.
	victim.signal(syscall.SIGSTOP)
	defer j.network.Cut(harness.DropBoth, victim.rank, 0, 1)()
	victim.kill()
	time.Sleep(peerTimeout)
}

func (j *job) conclude() {
	j.report.add(j)
	if j.t.Failed() {
		var lines strings.Builder
		for _, it := range j.history {
			fmt.Fprintf(&lines, "%.3f %s\n", it.from.Seconds(), it.fault)
		}
		j.t.Logf("the faults:\n%s", &lines)
	}
}
