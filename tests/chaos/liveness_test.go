package chaos

import (
	"encoding/hex"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/tests/harness"
)

// An application stays away for over a minute, from a receive and from a send.
func TestLongWaitOnALivePeerIsLoggedOnce(t *testing.T) {
	var checks []func()
	for _, protocol := range protocols {
		_, nodes := startCluster(t, 3, 2, protocol)
		sender, receiver, away := nodes[0], nodes[1], nodes[2]
		to, from := connect(sender, away), connect(away, receiver)
		to.sender.allow(endless)
		from.receiver.allow(endless)
		checks = append(checks, func() {
			await(t, "both have warned", func() bool { return sender.warnings() != nil && receiver.warnings() != nil })
			to.flow()
			from.flow()
			expectFlowing(t, to, from)
			name := fmt.Sprintf("%s (process %d", away.host, away.pid())
			expectWarnings(t, sender, 1, name, "is alive", "has waited 6", "has not posted its receive")
			expectWarnings(t, receiver, 1, name, "is alive", "has waited 6", "has not posted its send")
			expectWarnings(t, away, 0)
			leave(nodes...)
		})
	}
	over := now() + 66*time.Second
	t.Parallel() // only now, so that the minute runs while this test waits for its turn
	time.Sleep(over - now())
	for _, check := range checks {
		check()
	}
}

// A killed peer is not among these silences; see death_test.go.
func TestLostPeerIsNamedOnce(t *testing.T) {
	t.Parallel()
	losses := map[string]func(*harness.Cluster, *puppet){
		"frozen":  func(_ *harness.Cluster, p *puppet) { p.signal(syscall.SIGSTOP) },
		"cut off": func(c *harness.Cluster, _ *puppet) { c.Cut(harness.DropBoth, 1, 0, 1) },
		"deaf":    func(c *harness.Cluster, _ *puppet) { c.Cut(harness.DropIn, 1, 0, 1) },
	}
	for name, lose := range losses {
		underBoth(t, name, func(t *testing.T, protocol harness.Setup) {
			c, nodes := startCluster(t, 3, 2, protocol)
			survivor, victim, bystander := nodes[0], nodes[1], nodes[2]
			busy, healthy := exchange(survivor, victim), exchange(survivor, bystander)
			unanswered, late := connect(victim, survivor), newLink(survivor, victim)
			unanswered.receiver.allow(1)
			handle := late.listen()

			start := now()
			lose(c, victim)
			lost := now()
			late.dial(handle)
			for _, e := range []end{busy[0].sender, busy[1].receiver, unanswered.receiver, late.sender} {
				expectPeerLost(t, e, lost, peerTimeout)
			}
			expectBriefStalls(t, start, healthy...)
			expectWarnings(t, survivor, 1,
				fmt.Sprintf("%s (process %d, %s:", victim.host, victim.pid(), c.Address(1, 0)), harness.Rail(0), "silent for 9.")
			expectWarnings(t, bystander, 0)
			leave(survivor, bystander)
		})
	}
}

func TestPeerTimeoutSetting(t *testing.T) {
	t.Parallel()
	underBoth(t, "3 s", func(t *testing.T, protocol harness.Setup) {
		_, nodes := startCluster(t, 2, 1, protocol.With(harness.Env("WEFT_PEER_TIMEOUT=3s")))
		links, first := exchange(nodes[0], nodes[1]), newLink(nodes[0], nodes[1])
		handle := first.listen()
		nodes[1].signal(syscall.SIGSTOP) // a death would be proved, and wait for no timeout
		expectPeerLost(t, links[0].sender, now(), 3*time.Second)

		// The peer is forgotten by now, so this connect is the first that waits on it.
		first.dial(handle)
		expectPeerLost(t, first.sender, now(), 3*time.Second)
		expectWarnings(t, nodes[0], 2, nodes[1].host, "silent for 2.")
		leave(nodes[0])
	})
}

func TestNoFalseAlarms(t *testing.T) {
	t.Parallel()
	ordeals := map[string]struct {
		setup  harness.Setup
		endure func(*testing.T, *harness.Cluster, []*puppet)
	}{
		"peer paused for 4 s": {endure: func(_ *testing.T, _ *harness.Cluster, nodes []*puppet) { pause(4*time.Second, nodes[1]) }},
		"job suspended":       {endure: func(_ *testing.T, _ *harness.Cluster, nodes []*puppet) { pause(12*time.Second, nodes...) }},
		"peer in a debugger": {
			setup:  harness.Env("WEFT_PEER_TIMEOUT=0"),
			endure: func(_ *testing.T, _ *harness.Cluster, nodes []*puppet) { pause(12*time.Second, nodes[1]) },
		},
		"saturated links":    {setup: harness.Options("pace=0", "largest=2097152"), endure: saturate},
		"overloaded machine": {setup: harness.Options("one_core=1"), endure: overload},
	}
	for name, ordeal := range ordeals {
		underBoth(t, name, func(t *testing.T, protocol harness.Setup) {
			c, nodes := startCluster(t, 2, 2, protocol.With(ordeal.setup))
			c.Throttle(30)
			links := exchange(nodes[0], nodes[1])
			ordeal.endure(t, c, nodes)
			expectFlowing(t, links...)
			for _, p := range nodes {
				expectWarnings(t, p, 0)
			}
			leave(nodes...)
		})
	}
}

func pause(length time.Duration, puppets ...*puppet) {
	for _, p := range puppets {
		p.signal(syscall.SIGSTOP)
	}
	time.Sleep(length)
	for _, p := range puppets {
		p.signal(syscall.SIGCONT)
	}
}

// saturate only has to wait: the processes send all that they can.
func saturate(t *testing.T, _ *harness.Cluster, nodes []*puppet) {
	const length, bytesPerSecond = 12 * time.Second, 30e6 / 8
	before := nodes[0].bytesSent(0)
	time.Sleep(length)
	if use := (nodes[0].bytesSent(0) - before) / length.Seconds() / bytesPerSecond; use < 0.5 {
		t.Errorf("the link was only %.0f%% busy", 100*use)
	}
}

// overload has 24 spinning processes share the job's one core. All run at a low
// priority, which spares other tests.
func overload(t *testing.T, _ *harness.Cluster, nodes []*puppet) {
	const niceness = 15
	var core unix.CPUSet
	if err := unix.SchedGetaffinity(nodes[0].pid(), &core); err != nil {
		t.Fatal(err)
	}
	for _, p := range nodes {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.pid()))
		if err != nil {
			t.Fatal(err)
		}
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			_ = unix.Setpriority(unix.PRIO_PROCESS, id, niceness) // the thread may have ended
		}
	}
	for range 24 {
		hog := exec.Command("nice", "-n", fmt.Sprint(niceness), "sh", "-c", "while :; do :; done")
		hog.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		if err := hog.Start(); err != nil {
			t.Fatal(err)
		}
		defer func() { _, _ = hog.Process.Kill(), hog.Wait() }()
		if err := unix.SchedSetaffinity(hog.Process.Pid, &core); err != nil {
			t.Fatal(err)
		}
	}
	time.Sleep(12 * time.Second)
}

func TestNewProcessOnADeadOnesAddress(t *testing.T) {
	t.Parallel()
	// With few ports to choose from, a new process soon draws the dead one's.
	fewPorts := harness.Env("FI_NET_PORT_LOW_RANGE=7000", "FI_NET_PORT_HIGH_RANGE=7003",
		"FI_TCP_PORT_LOW_RANGE=7000", "FI_TCP_PORT_HIGH_RANGE=7003")
	underBoth(t, "same port", func(t *testing.T, protocol harness.Setup) {
		c, nodes := startCluster(t, 2, 1, protocol.With(fewPorts))
		survivor, dead := nodes[0], nodes[1]
		old := exchange(survivor, dead)
		address := framesAddress(t, dead.said("handle", old[0].receiver.id)[0].text)
		dead.kill()
		died := now()

		heir := startPuppet(t, c, 1, protocol.With(fewPorts))
		await(t, "the new process has the old address", func() bool {
			reopen(heir)
			return framesAddress(t, newLink(survivor, heir).listen()) == address
		})
		fresh := exchange(survivor, heir)
		met := now()
		// The death is proved at once, unless the heir takes the address first.
		expectFailure(t, old[0].sender, died, 0, peerTimeout)
		expectFailure(t, old[1].receiver, died, 0, peerTimeout)
		expectBriefStalls(t, met, fresh...)
		expectWarnings(t, survivor, 1, fmt.Sprintf("process %d,", dead.pid()))
		expectWarnings(t, heir, 0)
		leave(survivor, heir)
	})
}

// inHandle returns an IPv4 socket address as a handle has its first: its length, and
// for each half a byte that marks those of its bytes which are not 0, and then them.
func inHandle(address string) string {
	packed := []byte{byte(len(address)), 0}
	for i, b := range []byte(address[:8]) {
		if b != 0 {
			packed[1] |= 1 << i
			packed = append(packed, b)
		}
	}
	return hex.EncodeToString(append(packed, 0))
}

// framesAddress returns the address that a handle leads to.
func framesAddress(t *testing.T, handle string) string {
	t.Helper()
	const providerAt = 30
	encoded, _ := hex.DecodeString(handle)
	packed := encoded[providerAt+1+int(encoded[providerAt])+2:]
	address, marks := make([]byte, unix.SizeofSockaddrInet4), packed[0]
	for i := range 8 {
		if marks>>i&1 != 0 {
			packed = packed[1:]
			address[i] = packed[0]
		}
	}
	if address[0] != unix.AF_INET || !strings.Contains(handle, inHandle(string(address))) {
		t.Fatalf("no address in the handle %s", handle)
	}
	return string(address)
}

func TestReceiverThatPostsNothing(t *testing.T) {
	t.Parallel()
	underBoth(t, "small messages", func(t *testing.T, protocol harness.Setup) {
		_, nodes := startCluster(t, 2, 1, protocol.With(harness.Options("pace=0", "largest=4096")))
		l := connect(nodes[0], nodes[1])
		before := []int{nodes[0].heapBytes(), nodes[1].heapBytes()}
		l.sender.allow(endless)
		await(t, "the sender has to wait", func() bool {
			sent := l.sender.moved()
			time.Sleep(time.Second)
			return sent > 0 && l.sender.moved() == sent
		})
		sent := l.sender.moved()
		time.Sleep(3 * time.Second)
		if more := l.sender.moved() - sent; more > 0 {
			t.Errorf("after %d messages the sender waited, and then sent %d more", sent, more)
		}
		for i, p := range nodes {
			if growth := p.heapBytes() - before[i]; growth > 2<<20 {
				t.Errorf("%s grew by %d bytes", p, growth)
			}
		}
		l.receiver.allow(2 * sent)
		await(t, "all have arrived", func() bool { return l.receiver.moved() == 2*sent })
		leave(nodes...)
	})
}

// A frozen process's kernel still sends what it had queued, once a rail is mended.
func TestOldAnswersAreNoSignOfLife(t *testing.T) {
	t.Parallel()
	c, nodes := startCluster(t, 2, 2, harness.Setup{})
	links := exchange(nodes[0], nodes[1])
	mend := c.Cut(harness.DropOut, 1, 1)
	time.Sleep(time.Second)
	nodes[1].signal(syscall.SIGSTOP)
	frozen := now()
	time.Sleep(2 * time.Second)
	mend()
	expectPeerLost(t, links[1].receiver, frozen, peerTimeout)
	leave(nodes[0])
}
