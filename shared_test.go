package weft_test

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/jobtest"
	"github.com/weft/weft/internal/record"
)

// In a network namespace, this joins a second one by a veth pair, and runs a process in each.
const twoPods = `ip link set lo up
	unshare --net sh -ec 'until ip link set pod up 2>/dev/null; do sleep 0.01; done
		ip address add 10.9.0.2/24 dev pod; ip link set lo up
		until ip link show pod | grep -q "state UP"; do sleep 0.01; done
		FI_TCP_IFACE=pod FI_NET_IFACE=pod exec "$0" 10.9.0.1:7000' "$0" &
	while [ "$(readlink /proc/$!/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
	ip link add host type veth peer name pod netns $!
	ip address add 10.9.0.1/24 dev host; ip link set host up
	until ip link show host | grep -q "state UP"; do sleep 0.01; done
	FI_TCP_IFACE=host FI_NET_IFACE=host "$0" 10.9.0.1:7000 listen; wait $!`

func TestPodsOnOneHostUseTheNetwork(t *testing.T) {
	if exec.Command("unshare", "--net", "ip", "link").Run() != nil {
		t.Skip("namespaces are not allowed here")
	}
	pods := jobtest.StartCommand(t, nil, "unshare", "--net", "sh", "-ec", twoPods, os.Args[0])
	if line := pods.Await("connected over"); strings.Contains(line, "memory") {
		t.Error(line)
	}
	pods.Exits(0)
}

func TestContainersOfOnePodShareMemory(t *testing.T) {
	r := newRig(t)
	for name, container := range map[string][]string{
		"own /dev/shm":        {"--mount", "sh", "-c", `mount -t tmpfs tmpfs /dev/shm && exec "$0" "$@"`},
		"own process numbers": {"--pid", "--fork"},
	} {
		if exec.Command("unshare", append(container, "true")...).Run() != nil {
			t.Skip("namespaces are not allowed here")
		}
		echo := jobtest.StartCommand(t, nil, "unshare", append(container, os.Args[0], r.listener.Addr().String())...)
		conn, err := r.listener.Accept(r.ctx)
		if r.must(err); conn.Device().Provider != "memory" {
			t.Errorf("%s: got %+v", name, conn.Device())
		}
		r.works(conn, conn, large)
		r.must(conn.Close())
		echo.Exits(0)
	}
}

func TestPeerFrozenAtAnyMomentHoldsNobodyElseUp(t *testing.T) {
	r := newRig(t, weft.WithPeerTimeout(0))
	client, server := r.connect()
	echo := jobtest.Start(t, nil, r.listener.Addr().String())
	conn, err := r.listener.Accept(r.ctx)
	r.must(err)
	random := rand.New(rand.NewPCG(3, 4))
	for round := range 40 {
		data := randomBytes([]int{10, 4000, 300_000}[round%3])
		var requests []*weft.Request
		var echoes [][]byte
		for range 32 {
			echoes = append(echoes, make([]byte, len(data)))
			requests = append(requests, conn.StartRecv(1, echoes[len(echoes)-1]), conn.StartSend(1, data))
		}
		r.wait(requests[0])
		time.Sleep(time.Duration(random.IntN(200)) * time.Microsecond)
		r.must(echo.Process.Signal(syscall.SIGSTOP))
		r.works(client, server, 10)
		r.works(client, server, 100_000)
		r.works(server, client, 100_000)
		r.must(echo.Process.Signal(syscall.SIGCONT))
		for _, request := range requests[1:] {
			r.wait(request)
		}
		for _, echoed := range echoes {
			if string(echoed) != string(data) {
				t.Fatalf("round %d: a message came back changed", round)
			}
		}
	}
}

func TestSharedMemoryServesManyPeersAndLeavesNothing(t *testing.T) {
	r := newRig(t)
	first, second := r.connect()
	r.works(first, second, 1)
	before := held(r)
	// Beyond the first 16, peers get small rings.
	var peers []*weft.Runtime
	for range 20 {
		peers = append(peers, r.open())
		r.client = peers[len(peers)-1]
		client, server := r.connect()
		r.works(client, server, 2<<20)
		r.works(server, client, 2<<20)
	}
	if held(r) == before {
		t.Fatal("the count misses what peers hold")
	}
	for _, rt := range peers {
		r.must(rt.Close())
	}
	for held(r) != before {
		if time.Sleep(time.Millisecond); r.ctx.Err() != nil {
			t.Fatalf("had %s, and now has %s", before, held(r))
		}
	}
}

func held(r rig) string {
	maps, err := os.ReadFile("/proc/self/maps")
	r.must(err)
	descriptors, err := os.ReadDir("/proc/self/fd")
	r.must(err)
	return fmt.Sprintf("%d rings and %d descriptors", strings.Count(string(maps), "weft-ring"), len(descriptors))
}

func TestOnlyAFailureOfSharedMemoryItselfTurnsItOff(t *testing.T) {
	type message struct{ Memory, Error string }
	// The peer fails shared memory, and then dies or goes on to the network.
	for transports, wantShared := range map[int]bool{1: true, 2: false} {
		r := newRig(t)
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			hello, _ := record.Read[message](theirs, record.Small)
			_ = record.Write(theirs, hello)
			for range transports {
				_, _ = record.Read[message](theirs, record.Small)
				_ = record.Write(theirs, message{Error: "no luck"})
			}
		}()
		if _, err := r.client.Connect(r.ctx, ours); err == nil {
			t.Fatal("it connected to nobody")
		}
		if client, _ := r.connect(); (client.Device().Provider == "memory") != wantShared {
			t.Errorf("after a peer that tried %d transports, got %+v", transports, client.Device())
		}
	}
}

func TestProcessThatCannotMakeRingsUsesTheNetwork(t *testing.T) {
	r := newRig(t, weft.WithPeerTimeout(0))
	echo := jobtest.StartCommand(t, nil, "prlimit", "--fsize=500000", os.Args[0], r.listener.Addr().String())
	conn, err := r.listener.Accept(r.ctx)
	if r.must(err); conn.Device().Provider == "memory" {
		t.Fatalf("got %+v", conn.Device())
	}
	r.works(conn, conn, large)
	echo.Await("make a ring: file too large")
}

// A ring takes one descriptor to accept, and another to receive.
func TestReceiverOutOfDescriptorsSaysSoAndRecovers(t *testing.T) {
	for spare := range 2 {
		r := newRig(t, weft.WithPeerTimeout(0))
		echo := jobtest.Start(t, nil, r.listener.Addr().String())
		conn, err := r.listener.Accept(r.ctx)
		r.must(err)
		r.works(conn, conn, 10)

		var usual unix.Rlimit
		r.must(unix.Prlimit(echo.Process.Pid, unix.RLIMIT_NOFILE, nil, &usual))
		tight := unix.Rlimit{Max: usual.Max}
		for free := 0; free < spare; tight.Cur++ {
			if _, err := os.Lstat(fmt.Sprintf("/proc/%d/fd/%d", echo.Process.Pid, tight.Cur)); err != nil {
				free++
			}
		}
		tight.Cur = max(tight.Cur, 8) // poll refuses more descriptors than the limit
		r.must(unix.Prlimit(echo.Process.Pid, unix.RLIMIT_NOFILE, &tight, nil))
		data := randomBytes(large)
		sent := conn.StartSend(1, data)
		echo.Await("cannot accept a ring: too many open files; raise ulimit -n")

		r.must(unix.Prlimit(echo.Process.Pid, unix.RLIMIT_NOFILE, &usual, nil))
		r.wait(sent)
		m, err := conn.RecvMessage(r.ctx, 1)
		if r.must(err); string(m.Data) != string(data) {
			t.Error("the message came back changed")
		}
	}
}
