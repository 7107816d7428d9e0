package fabric

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func shmNIC(t *testing.T) *NIC {
	t.Helper()
	onOrdinaryLibfabric(t)
	return must(Discover(Query{Provider: "shm"}))(t).NICs[0]
}

func TestOnlyAbandonedSHMFilesAreSwept(t *testing.T) {
	dir := t.TempDir()
	survives := map[string]bool{"weft-0000000000000000dead": false, "weft-000000000000000a11fe": true, "weft-somebody-else": true}
	for name := range survives {
		if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	owned(lockFile(filepath.Join(dir, "weft-000000000000000a11fe")))(t)

	sweepSHM(dir, time.Now())
	if files := must(os.ReadDir(dir))(t); len(files) != len(survives) {
		t.Errorf("a new file was swept, leaving %v", files)
	}
	sweepSHM(dir, time.Now().Add(2*shmGrace))
	for name, want := range survives {
		if _, err := os.Stat(filepath.Join(dir, name)); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAnSHMEndpointHoldsItsFileUntilItCloses(t *testing.T) {
	nic := shmNIC(t)
	n := newNode(t, nic, Frames)
	path := filepath.Join(shmDirectory, nic.FormatAddress(n.ep.Name()))
	if _, err := lockFile(path); !errors.Is(err, unix.EWOULDBLOCK) {
		t.Errorf("while open: %v", err)
	}
	n.close()
	if _, err := lockFile(path); !errors.Is(err, unix.ENOENT) {
		t.Errorf("once closed: %v", err)
	}
}

// talk sends a message too large to inject, for which the receiver touches the sender's memory.
func talk(t *testing.T, from, to *node) {
	t.Helper()
	const size = 16000
	from.peer, to.peer, from.to = to, from, must(from.av.Insert(to.ep.Name()))(t)
	fill(from.memory[:size])
	to.post(func() error { return to.ep.Recv(0, to.buffer(0, size)) })
	from.post(func() error { return from.ep.Send(1, from.buffer(0, size), from.to) })
	from.succeeds(1)
	if to.succeeds(0); !bytes.Equal(from.memory[:size], to.memory[:size]) {
		t.Fatal("other bytes arrived")
	}
}

func TestSHMNeighboursOutliveEachOther(t *testing.T) {
	nic := shmNIC(t)
	a, b, late := newNode(t, nic, Frames), newNode(t, nic, Frames), newNode(t, nic, Frames)
	talk(t, a, b)
	b.close()
	if err := a.ep.Inject([]byte{1}, a.to); err != nil {
		t.Errorf("posting to a closed neighbour: %v", err)
	}
	if open := Ledger().Open; open[KindEndpoint] != 3 || open[KindFabric] != 3 {
		t.Errorf("a lingering endpoint is missing from the ledger: %v", open)
	}
	a.close()
	if open := Ledger().Open; open[KindEndpoint] != 1 || open[KindFabric] != 1 {
		t.Errorf("still lingering: %v", open)
	}
	for _, name := range [][]byte{b.ep.Name(), []byte("weft-0000000000000000dead\x00")} {
		if err := late.ep.Send(0, late.buffer(0, 8), must(late.av.Insert(name))(t)); !errors.Is(err, ErrAgain) {
			t.Errorf("posting to %q: %v", name, err)
		}
	}
}

func TestSHMPeersComeAndGo(t *testing.T) {
	nic := shmNIC(t)
	if loadedVersion() == v1_15 {
		t.Skip("1.15 fills each endpoint's whole file")
	}
	server := newNode(t, nic, Frames)
	for served := range shmSlots + 8 {
		client := newNode(t, nic, Frames)
		if served == shmSlots && loadedVersion() >= v2_0 {
			if _, err := server.av.Insert(client.ep.Name()); err == nil {
				t.Error("a slot that looks connected was used again")
			}
			return
		}
		talk(t, server, client)
		if err := server.av.Remove(server.to); err != nil {
			t.Fatal(err)
		}
		client.close()
		for _, p := range server.ep.shm.peers {
			p.removed = p.removed.Add(-shmSettle)
		}
	}
	if open := Ledger().Open[KindEndpoint]; open > shmIdlePeers+1 {
		t.Errorf("%d endpoints linger", open)
	}
}

func TestSHMSurvivesADiallerThatLeftUnanswered(t *testing.T) {
	nic := shmNIC(t)
	n := newNode(t, nic, Frames)
	if target := os.Getenv("WEFT_TEST_DIAL"); target != "" {
		if err := n.ep.Inject([]byte{1}, must(n.av.Insert([]byte(target+"\x00")))(t)); !errors.Is(err, ErrAgain) {
			t.Fatal(err)
		}
		fmt.Println(nic.FormatAddress(n.ep.Name()))
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "WEFT_TEST_DIAL="+nic.FormatAddress(n.ep.Name()))
	name, _, _ := bytes.Cut(must(child.Output())(t), []byte("\n"))
	defer os.Remove(shmPath(string(name)))
	must(n.cq.Read())(t)
	talk(t, n, newNode(t, nic, Frames))
}
