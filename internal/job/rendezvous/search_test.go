package rendezvous

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft/internal/job/launcher"
)

// meet starts a rank of a job of two, which has these ports on loopback.
func meet(ctx context.Context, rank int, name string, ports []string, hosts ...string) <-chan outcome {
	return start(ctx, launcher.Place{Rank: rank, Size: 2, Job: name,
		Rendezvous: net.JoinHostPort(hosts[0], ports[0]), OtherHosts: hosts[1:], OtherPorts: ports[1:]})
}

func freePorts(t *testing.T, n int) (ports []string) {
	for range n {
		_, port, _ := net.SplitHostPort(newJob(t, 0).address)
		ports = append(ports, port)
	}
	return ports
}

// squat holds a port as a service that waits for its clients to speak, like PyTorch's store.
func squat(t *testing.T, address string) {
	l, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	t.Cleanup(func() { _ = l.Close(); serving.Wait() })
	serving.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			serving.Go(func() {
				defer conn.Close()
				if heard, _ := io.ReadAll(conn); len(heard) > 0 {
					t.Errorf("another service was sent %q", heard)
				}
			})
		}
	})
}

func TestTakenPortsArePassedOver(t *testing.T) {
	ports, ctx := freePorts(t, 3), within(t, time.Minute)
	squat(t, "127.0.0.1:"+ports[0])
	theirs := meet(ctx, 0, "theirs", ports[1:], "127.0.0.1")
	one := meet(ctx, 1, "ours", ports, "127.0.0.1")
	wantMet(t, meet(ctx, 0, "ours", ports, "127.0.0.1"), one)
	wantMet(t, theirs, meet(ctx, 1, "theirs", ports[1:], "127.0.0.1"))
}

func TestSilentServiceAtAGivenAddressIsNamed(t *testing.T) {
	j := newJob(t, 2)
	squat(t, j.address)
	_ = wantError(t, j.start(within(t, time.Second), 1), "says nothing, so it is not weft")
}

func TestRankZeroMayBeOnAnyListedHost(t *testing.T) {
	ports, ctx := freePorts(t, 2), within(t, time.Minute)
	var hosts []string
	for i := range hostsPerSweep + 3 {
		hosts = append(hosts, fmt.Sprint("127.0.0.", i+1))
	}
	squat(t, hosts[0]+":"+ports[0])
	zero, one := meet(ctx, 0, "ours", ports, hosts[len(hosts)-1]), meet(ctx, 1, "ours", ports, hosts...)
	wantMet(t, zero)
	if o := <-one; o.err != nil {
		t.Error(o.err)
	}
}

func TestPastedSettingsMeetCleanOnes(t *testing.T) {
	j, ctx := newJob(t, 2), within(t, time.Minute)
	wantMet(t, j.start(ctx, 0), job{"\"ours\"\r", " tcp://" + j.address + "\u00a0", 2}.start(ctx, 1))
}
