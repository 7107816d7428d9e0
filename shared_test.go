package weft_test

import (
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/monitor/inspect"
	"github.com/weft/weft/tests/jobtest"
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

// A peer that fails shared memory may then die, or go on to the network and fail there too.
func TestOnePeersFailureLeavesSharedMemoryOn(t *testing.T) {
	type message struct{ Memory, Error string }
	r := newRig(t)
	for attempts := 1; attempts <= 2; attempts++ {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			hello, _ := record.Read[message](theirs, record.Small)
			_ = record.Write(theirs, hello)
			for range attempts {
				_, _ = record.Read[message](theirs, record.Small)
				_ = record.Write(theirs, message{Error: "no luck"})
			}
		}()
		if _, err := r.client.Connect(r.ctx, ours); err == nil {
			t.Fatal("it connected to nobody")
		}
		if client, _ := r.connect(); client.Device().Provider != "memory" {
			t.Errorf("after a peer that made %d attempts, got %+v", attempts, client.Device())
		}
	}
}

func TestSharedMemoryIsADeviceOfTheOneRuntime(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("WEFT_INSPECT_DIR", folder)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil || free.Close() != nil {
		t.Fatal("there is no free port: ", err)
	}
	t.Setenv("WEFT_METRICS", free.Addr().String())
	t.Setenv("WEFT_PROTOCOL", "sendrecv") // which is the network's alone
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { log.Close() })
	r := newRig(t, weft.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
	network := len(r.client.Devices())
	wantDevices := func(count int) {
		t.Helper()
		processes, err := inspect.Gather(r.ctx, folder, os.Getpid())
		if r.must(err); len(processes) != 1 || len(processes[0].Runtimes) != 2 {
			t.Fatalf("the client and the server are shown as %+v", processes)
		}
		for _, shown := range processes[0].Runtimes {
			if len(shown.Devices) != count || (shown.Devices[count-1].Provider == "memory") != (count > network) {
				t.Errorf("want %d devices, got %+v", count, shown.Devices)
			}
		}
	}
	wantDevices(network)
	client, server := r.connect()
	r.works(client, server, large)
	wantDevices(network + 1)
	want := weft.Device{Index: -1, Name: "memory", Provider: "memory", Speed: 100e9, Rails: []string{"memory"}}
	if got := client.Device(); !reflect.DeepEqual(got, want) || len(r.client.Devices()) != network {
		t.Errorf("got %+v, among %+v", got, r.client.Devices())
	}

	logged, err := os.ReadFile(log.Name())
	r.must(err)
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, regexp.MustCompile(`http://\S+/metrics`).FindString(string(logged)), nil)
	r.must(err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	r.must(err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	r.must(err)
	for pattern, count := range map[string]int{
		`weft_runtime_info{.*protocol="rdma",provider="memory",runtime="[23]"} 1`:                2,
		`weft_sent_messages_total{device="memory",runtime="[23]"} [1-9]`:                         1,
		`weft_rail_sent_bytes_total{device="memory",nic="memory",rail="0",runtime="[23]"} [1-9]`: 2,
		`weft_domains{device="memory"`:                                                           2,
	} {
		if got := len(regexp.MustCompile(pattern).FindAll(page, -1)); got != count {
			t.Errorf("%s is there %d times, not %d, in\n%s", pattern, got, count, page)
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
	if _, other := r.connect(); other.Device().Provider != "memory" {
		t.Errorf("another peer got %+v", other.Device())
	}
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
		echo.Await("cannot accept a ring: too many open files: this process is out of descriptors")

		r.must(unix.Prlimit(echo.Process.Pid, unix.RLIMIT_NOFILE, &usual, nil))
		r.wait(sent)
		m, err := conn.RecvMessage(r.ctx, 1)
		if r.must(err); string(m.Data) != string(data) {
			t.Error("the message came back changed")
		}
	}
}
