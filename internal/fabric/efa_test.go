package fabric

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"
)

// The tests named TestStandIn... need the EFA provider and the NICs of tests/efa,
// so TestOnTheEFAProvider runs this binary again for them.

func TestOnTheEFAProvider(t *testing.T) {
	if providerIsChosen() || os.Getenv("WEFT_TEST_API") != "" || runtime.GOARCH != "amd64" {
		t.Skip("this runs once, on x86-64")
	}
	prefixOf(t, "2_6")
	build := t.TempDir()
	for _, options := range []string{"2.6 --fabric efa-direct", "2.6 --fabric efa", "2.1 --fabric efa", "1.22 --fabric efa"} {
		t.Run(options, func(t *testing.T) {
			arguments := append(strings.Fields("--nics 2 --libfabric "+options), os.Args[0], "-test.run=StandIn", "-test.timeout=2m", "-test.v")
			child := exec.CommandContext(t.Context(), "../../scripts/with-efa", arguments...)
			child.Env = append(os.Environ(), "BUILD="+build, "EFA_STANDIN_GIVE_UP_MS=100", "GORACE=atexit_sleep_ms=0")
			out, err := child.CombinedOutput()
			if t.Logf("%s", out); err != nil {
				t.Fatal(err)
			}
		})
	}
}

// standInPair returns two nodes, a on NIC 0 and b on NIC 1.
func standInPair(t *testing.T, role Role) (a, b *node) {
	t.Helper()
	if os.Getenv("EFA_STANDIN") == "" {
		t.Skip("needs scripts/with-efa")
	}
	nics := must(Discover(Query{Publish: t.Setenv}))(t).NICs
	return pair(newNode(t, nics[0], role), newNode(t, nics[1], role))
}

func steerNIC(t *testing.T, arguments ...string) []byte {
	t.Helper()
	return must(exec.CommandContext(t.Context(), "efa-nic", arguments...).Output())(t)
}

func countsOfNICs(t *testing.T) (counts struct{ Reads, LowLatency int }) {
	t.Helper()
	if err := json.Unmarshal(steerNIC(t, "counts"), &counts); err != nil {
		t.Fatal(err)
	}
	return counts
}

// delivers checks that a message reaches the node's peer.
func (n *node) delivers() {
	n.t.Helper()
	n.peer.post(func() error { return n.peer.ep.Recv(0, n.peer.buffer(0, 64)) })
	if c := n.sends(); c.Err != 0 {
		n.t.Fatalf("the send gave %+v", c)
	}
	n.peer.succeeds(0)
}

// sends returns the completion of a message to the node's peer.
func (n *node) sends() Completion {
	n.t.Helper()
	n.post(func() error { return n.ep.Send(1, n.buffer(0, 64), n.to) })
	for {
		if c := n.next(); c.Op == 1 {
			return c
		}
	}
}

func TestStandInAnAddressCanBeRemovedAndInsertedAgain(t *testing.T) {
	a, b := standInPair(t, Frames)
	for range 2 {
		a.delivers()
		b.delivers()
		if err := a.av.Remove(a.to); err != nil {
			t.Fatal(err)
		}
		a.to = must(a.av.Insert(b.ep.Name()))(t)
	}
}

func TestStandInAnErrorOfNoOperationIsACompletion(t *testing.T) {
	a, b := standInPair(t, Frames)
	if !a.domain.nic.Traits.Mediated {
		t.Skip("efa-direct has no such errors")
	}
	a.delivers()
	// Going behind Remove's back makes a's next message look like one that b has had.
	if err := a.av.remove(a.to); err != nil {
		t.Fatal(err)
	}
	a.to = must(a.av.Insert(b.ep.Name()))(t)
	a.sends()
	if c := b.next(); c.Op != -1 || c.Err == 0 {
		t.Fatalf("got %+v", c)
	}
}

func TestStandInMessagesArriveAfterACut(t *testing.T) {
	a, b := standInPair(t, Frames)
	a.delivers()
	b.delivers()
	before := Ledger().Open[KindEndpoint]
	for range 3 {
		steerNIC(t, "cut", "0", "1")
		c := a.sends()
		steerNIC(t, "mend", "0", "1")
		if t.Logf("a cut gives %q (%d), detail %d", c.Err, c.Err, c.Detail); c.Err == 0 || a.domain.nic.EndpointGone(&c) {
			t.Fatalf("got %+v", c)
		}
		time.Sleep(spareLife)
		a.delivers()
		b.delivers()
	}
	if spares := Ledger().Open[KindEndpoint] - before; spares > 1 {
		t.Errorf("%d spare endpoints are open", spares)
	}
}

func TestStandInAClosedEndpointIsKnownToBeGone(t *testing.T) {
	for _, met := range []bool{false, true} {
		a, b := standInPair(t, Frames)
		if met {
			a.delivers()
			b.delivers()
		}
		b.close()
		for range 2 {
			c := a.sends()
			if t.Logf("a closed endpoint gives %q (%d), detail %d", c.Err, c.Err, c.Detail); !a.domain.nic.EndpointGone(&c) {
				t.Fatalf("got %+v", c)
			}
		}
	}
}

// A close that waits for the peer ends this test by its timeout.
func TestStandInCloseDoesNotWaitForAPeerThatNeverReads(t *testing.T) {
	a, _ := standInPair(t, Frames)
	a.delivers()
	a.peer = a // so that only a is driven
	for sent, quiet := 0, time.Now(); sent <= 2*a.domain.nic.Traits.RxDepth; sent++ {
		a.post(func() error { return a.ep.Send(1, a.buffer(0, 64), a.to) })
		a.until("a completion, or a lull", func() bool { return len(a.done) > 0 || time.Since(quiet) > time.Second })
		if len(a.done) == 0 || a.done[0].Err != 0 {
			a.close()
			return
		}
		a.done, quiet = a.done[:0], time.Now()
	}
	t.Fatal("the peer never ran out of room")
}

func TestStandInOldReleasesStreamNoMessage(t *testing.T) {
	a, b := standInPair(t, Tagged)
	if !a.domain.nic.efaBefore(v2_5) {
		t.Skip("streams are safe here")
	}
	// The first goes before any handshake.
	for _, size := range []int{1 << 20, efaOnePacket + 1} {
		before := countsOfNICs(t).Reads
		b.post(func() error { return b.ep.RecvTagged(0, b.buffer(0, size), 0) })
		a.post(func() error { return a.ep.SendTagged(0, a.buffer(0, size), a.to, 0) })
		a.succeeds(0)
		if b.succeeds(0); countsOfNICs(t).Reads == before {
			t.Errorf("%d bytes were not read", size)
		}
	}
}

func TestStandInCloseEndsUnfinishedTaggedMessages(t *testing.T) {
	for name, interfere := range map[string]func(t *testing.T, a, b *node){
		"being read":  func(t *testing.T, _, _ *node) { steerNIC(t, "throttle", "0", "1", "40") },
		"sender gone": func(t *testing.T, a, _ *node) { must(0, a.ep.Close())(t) },
		"cut":         func(t *testing.T, _, _ *node) { steerNIC(t, "cut", "0", "1") },
	} {
		t.Run(name, func(t *testing.T) {
			a, b := standInPair(t, Tagged)
			defer steerNIC(t, "mend", "0", "1")
			defer steerNIC(t, "throttle", "0", "1", "0")
			av, bystander := owned(a.domain.OpenAV())(t), owned(a.domain.OpenCQ(8))(t)
			owned(a.domain.OpenEndpoint(av, bystander, EndpointOptions{}))(t)
			must(owned(b.domain.OpenAV())(t).Insert(a.ep.Name()))(t) // before 2.2 the frame endpoint's does the same, and keeps the NIC reading
			// Tags 0 to 5 meet a receive, 6 and 7 do not, and 8 is never sent.
			const size = 100 << 10
			for op, tag := range []uint64{0, 1, 2, 3, 4, 5, 8} {
				b.post(func() error { return b.ep.RecvTagged(op, b.buffer(op*size, size), tag) })
			}
			for op := range 8 {
				a.post(func() error { return a.ep.SendTagged(op, a.buffer(0, size), a.to, uint64(op)) })
				if op == 0 {
					a.succeeds(0) // which shakes hands
				}
			}
			time.Sleep(20 * time.Millisecond)
			interfere(t, a, b)
			_, err := b.cq.Read()
			if err = errors.Join(err, b.ep.Close(), a.ep.Close()); err != nil {
				t.Fatal(err)
			}
			must(bystander.Read())(t) // the provider's lists belong to the domain
		})
	}
}

func TestStandInCloseOutlivesAnAcknowledgementOnACutLink(t *testing.T) {
	a, b := standInPair(t, Tagged)
	defer steerNIC(t, "mend", "0", "1")
	must(owned(b.domain.OpenAV())(t).Insert(a.ep.Name()))(t) // this keeps the NIC trying
	for op := range 2 {
		b.post(func() error { return b.ep.RecvTagged(op, b.buffer(0, 64), 0) })
	}
	a.post(func() error { return a.ep.SendTagged(0, a.buffer(0, 64), a.to, 0) })
	a.succeeds(0) // which shakes hands
	b.succeeds(0)

	steerNIC(t, "cut", "0", "1", "out")
	a.post(func() error { return a.ep.SendTagged(1, a.buffer(0, 64), a.to, 0) })
	b.succeeds(1)
	if err := errors.Join(b.ep.Close(), a.ep.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestStandInOnlyFramesAskForLowLatency(t *testing.T) {
	a, _ := standInPair(t, Frames)
	if a.domain.nic.api() < v2_0 {
		t.Skip("this release ignores the class")
	}
	before := countsOfNICs(t).LowLatency
	for _, role := range []Role{Writes, Frames} {
		newNode(t, a.domain.nic, role)
		if got := countsOfNICs(t).LowLatency - before; (got > 0) != (role == Frames) {
			t.Errorf("after role %d, %d more queue pairs have the class", role, got)
		}
	}
}
