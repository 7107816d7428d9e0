package chaos

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

func TestGarbageAndReplaysAreDropped(t *testing.T) {
	t.Parallel()
	underBoth(t, "through a relay", func(t *testing.T, protocol harness.Setup) {
		c, nodes := startCluster(t, 2, 1, protocol.With(harness.Env("WEFT_METRICS=9400")))
		first := newLink(nodes[0], nodes[1])
		address := framesAddress(t, first.listen())
		r := startRelay(t, c.Machines[0], address)

		// Later connections hear the frames of earlier ones, and the last those of an earlier peer.
		for round := range 3 {
			if round == 2 {
				reopen(nodes[0])
			}
			l := newLink(nodes[0], nodes[1])
			l.dial(strings.Replace(l.listen(), inHandle(address), inHandle(r.name), 1))
			const messages = 60
			for _, e := range l.ends() {
				e.allow(messages)
			}
			await(t, "all have arrived", func() bool { return l.sender.moved()+l.receiver.moved() == 2*messages })
			for _, e := range l.ends() {
				e.close()
			}
		}
		// A replayed acknowledgement is harmless, and is not counted.
		bad := int(r.bad.Load())
		await(t, "the receiver has counted them", func() bool { return bad > 100 && dropped(t, c.Machines[1]) > bad/2 })
		if first.receiver.said("open", first.receiver.id) != nil {
			t.Error("a listener that nobody dialled has accepted")
		}
		for _, p := range nodes {
			expectWarnings(t, p, 0)
		}
		leave(nodes...)
	})
}

// dialFrom opens a TCP connection from within a machine.
func dialFrom(t *testing.T, m *harness.Machine, address string) (conn net.Conn) {
	t.Helper()
	err := m.Within(func() (err error) {
		conn, err = net.DialTimeout("tcp", address, patience)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.SetDeadline(time.Now().Add(patience))
	return conn
}

// dropped reads a process's count of dropped frames from its metrics.
func dropped(t *testing.T, m *harness.Machine) (count int) {
	t.Helper()
	conn := dialFrom(t, m, "127.0.0.1:9400")
	defer conn.Close()
	fmt.Fprint(conn, "GET /metrics HTTP/1.0\r\n\r\n")
	page, err := io.ReadAll(conn)
	for line := range strings.Lines(string(page)) {
		if name, value, _ := strings.Cut(line, "} "); strings.HasPrefix(name, "weft_") && strings.Contains(name, "dropped") {
			_, _ = fmt.Sscan(value, &count)
			return count
		}
	}
	t.Fatalf("no count of dropped frames (%v) in:\n%s", err, page)
	return 0
}

func TestWrongSecretGetsNoAnswer(t *testing.T) {
	t.Parallel()
	c, nodes := startCluster(t, 2, 1, harness.Env("WEFT_PEER_TIMEOUT=3s", "WEFT_METRICS=9400"))
	l := newLink(nodes[0], nodes[1])
	handle, _ := hex.DecodeString(l.listen()) // the host wrote it
	const secretAt = 14
	handle[secretAt] ^= 1
	l.dial(hex.EncodeToString(handle))
	expectPeerLost(t, l.sender, now(), 3*time.Second)
	await(t, "the listener has counted it", func() bool { return dropped(t, c.Machines[1]) > 0 })
	if l.receiver.said("open", l.receiver.id) != nil {
		t.Error("the listener has accepted")
	}
	expectWarnings(t, nodes[1], 0)
	leave(nodes...)
}

// What a port scanner or a misdirected client does never gets past libfabric,
// and leaves no socket behind. Every other one says nothing at all.
func TestStrayTCPConnections(t *testing.T) {
	t.Parallel()
	c, nodes, links := startBusyPair(t, 1, harness.Setup{})
	name := []byte(framesAddress(t, newLink(nodes[0], nodes[1]).listen()))
	address := netip.AddrPortFrom(netip.AddrFrom4([4]byte(name[4:8])), binary.BigEndian.Uint16(name[2:]))
	random := rand.New(rand.NewPCG(1, 2))
	start := now()
	for i := range 100 {
		conn := dialFrom(t, c.Machines[0], address.String())
		_, _ = conn.Write(garbage(random, i%2*i*i)) // it may have been turned away already
		if i%10 == 0 {
			defer conn.Close()
		} else {
			conn.Close()
		}
	}
	expectBriefStalls(t, start, links...)
	expectWarnings(t, nodes[1], 0)
	leave(nodes...)
}
