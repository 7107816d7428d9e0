package main

import (
	"os"
	"strings"
	"testing"

	"github.com/weft/weft/cmd/weft/internal/measure"
	"github.com/weft/weft/tests/jobtest"
	"github.com/weft/weft/tests/process"
)

func TestBenchOnOneHost(t *testing.T) {
	command(t, nil, "bench --sizes 0,4097,1M --time 1ms", 0, "Device lo", "0 B", "4097 B", "1 MiB")
	report := decode[benchReport](t, command(t, nil, "bench --provider shm --sizes 64k --time 1ms --json", 0))
	if r := report.Results[0]; report.Provider != "shm" || r.Bytes != 65536 || r.LatencyMicros <= 0 || r.TailMicros < r.LatencyMicros ||
		r.BytesPerSecond <= 0 || r.BytesPerSecond != 65536*r.MessagesPerSecond {
		t.Errorf("got %+v", report)
	}
}

func TestBenchOfWindows(t *testing.T) {
	report := decode[windowReport](t, command(t, nil, "bench --windows --json", 0))
	if r := report.Results; report.Provider != "memory" || len(r) != 4 || r[0].Ratio != 1 || r[2].Spans != 8192 || r[2].Millis <= 0 {
		t.Errorf("got %+v", report)
	}
}

func listenForBench(t *testing.T) (listener *process.Process, address string) {
	listener = jobtest.Start(t, nil, "bench", "--listen", "127.0.0.1:0", "--device", "0")
	return listener, strings.TrimPrefix(listener.Await("Listening at "), "Listening at ")
}

func TestBenchBetweenHosts(t *testing.T) {
	listener, address := listenForBench(t)
	command(t, nil, "bench --sizes 8,1M --time 1ms --connect "+address, 0, "Device lo", "1 MiB")
	listener.Exits(0)
	command(t, nil, "bench --connect "+address, statusFailed, "connection refused")
}

func TestBenchInterrupted(t *testing.T) {
	listener, _ := listenForBench(t)
	if err := listener.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	listener.Exits(int(statusFailed))
}

// cluster makes three hosts on a switch for each of three rails, and runs the
// matrix on them. They meet over a fourth. Host 1's NIC on rail 1 is throttled,
// and host 2's on rail 2 is unplugged at the switch.
const cluster = `
PATH=$PATH:/usr/sbin:/sbin
mount -t tmpfs none /run
for n in 0 1 2 3; do ip link add switch$n up type bridge; done
for h in 0 1 2; do
	ip netns add host$h
	ip -n host$h link set lo up
	for n in 0 1 2 3; do
		ip link add port$h$n up master switch$n type veth peer name rail$n netns host$h
		ip -n host$h address add 198.18.$n.1$h/24 dev rail$n
		ip -n host$h link set rail$n up
	done
done
for h in 0 1 2; do
	until [ "$(ip -n host$h link | grep -c 'state UP')" = 4 ]; do sleep 0.1; done
done
tc -n host1 qdisc add dev rail1 root tbf rate 4mbit burst 16k limit 1m
ip link set port22 nomaster

export WEFT_TEST_ROLE=host WORLD_SIZE=3 WEFT_RENDEZVOUS=198.18.3.10:7000 WEFT_RAILS=rail0,rail1,rail2
for h in 1 2; do RANK=$h ip netns exec host$h "$0" bench --matrix & done
RANK=0 ip netns exec host0 "$0" bench --matrix --json --sizes 64K --time 20ms --timeout 2s
`

func TestMatrixFindsBadLinks(t *testing.T) {
	job := jobtest.StartCommand(t, nil, "unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", cluster, os.Args[0])
	job.Exits(int(statusFailed))
	matrix := decode[measure.Matrix](t, job.Output())
	for _, l := range matrix.Links {
		// A busy machine can make any link slow.
		unplugged, throttled := l.Rail == 2 && l.To == 2, l.Rail == 1 && (l.From == 1 || l.To == 1)
		if unplugged != (l.State == measure.Dead) || throttled && l.State != measure.Slow {
			t.Errorf("misjudged: %+v", l)
		}
	}
	var text strings.Builder
	if err := printMatrix(&text, &matrix); err != nil || len(matrix.Links) != 9 || !strings.Contains(text.String(), "2 dead") {
		t.Errorf("%v:\n%s", err, &text)
	}
	t.Log("\n" + text.String())
}
