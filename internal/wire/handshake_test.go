package wire_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/wire"
)

func pair(t testing.TB, tr traits, speeds ...uint32) (w *world, a, b *host) {
	w = newWorld(t, 1)
	return w, w.addHost(tr, speeds...), w.addHost(tr, speeds...)
}

func wantFailure(t *testing.T, err *wire.Error, kind wire.Kind, words ...string) {
	t.Helper()
	if err == nil || err.Kind != kind {
		t.Fatalf("got %#v, want kind %d", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q does not say %q", err, word)
		}
	}
}

func TestBadHandles(t *testing.T) {
	_, a, _ := pair(t, rdma)
	_, good, _ := a.node.Listen()
	newer := bytes.Clone(good)
	newer[4], newer[5] = wire.NewestVersion+1, wire.NewestVersion+2
	for name, c := range map[string]struct {
		handle []byte
		kind   wire.Kind
		says   string
	}{
		"blank":     {make([]byte, wire.HandleSize), wire.BadArgument, "blank"},
		"foreign":   {bytes.Repeat([]byte{7}, wire.HandleSize), wire.BadArgument, "not one of weft's"},
		"truncated": {good[:20], wire.BadArgument, "damaged"},
		"newer":     {newer, wire.Incompatible, "no wire version in common"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := wire.ParseHandle(c.handle)
			failure, _ := errors.AsType[*wire.Error](err)
			wantFailure(t, failure, c.kind, c.says)
		})
	}
}

func TestHandleKeepsTwoLongAddresses(t *testing.T) {
	_, a, _ := pair(t, rdma)
	var rails []wire.Rail
	for _, letter := range "abcd" {
		rails = append(rails, wire.Rail{Frames: strings.Repeat(string(letter), 32)})
	}
	node := wire.NewNode(wire.Config{Random: a.world.rand.Uint64, Host: strings.Repeat("h", 60), Provider: "efa-direct", Rails: rails})
	_, handle, err := node.Listen()
	if err != nil || len(handle) != wire.HandleSize || !bytes.Contains(handle, []byte(rails[1].Frames)) {
		t.Fatalf("handle %q, error %v", handle, err)
	}
	if _, err := wire.ParseHandle(handle); err != nil {
		t.Fatal(err)
	}
}

func TestClosedListenerRejects(t *testing.T) {
	w, a, b := pair(t, rdma)
	listener, handle, _ := b.node.Listen()
	pending := w.dial(a, handle, false)
	w.until(time.Second, "knock", listener.Pending)
	listener.Close()
	later := w.dial(a, handle, false)
	w.until(10*time.Millisecond, "reject", func() bool { return pending.Ended() && later.Ended() })
	wantFailure(t, pending.Err(), wire.Refused, "listener is closed", "host1")
	wantFailure(t, later.Err(), wire.Refused)
	w.finish()
}

func TestProtocolsDisagree(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.addHost(rdma), w.addHost(sendRecv)
	listener, handle, _ := b.node.Listen()
	c := w.dial(a, handle, false)
	w.until(time.Second, "reject", c.Ended)
	wantFailure(t, c.Err(), wire.Incompatible, "rdma", "sendrecv", "WEFT_PROTOCOL")
	_, err := listener.Accept()
	wantFailure(t, err, wire.Incompatible, "WEFT_PROTOCOL")
}

func TestBacklogIsBounded(t *testing.T) {
	w, a, b := pair(t, rdma)
	listener, handle, _ := b.node.Listen()
	var last *wire.Conn
	for range wire.MaxBacklog + 1 {
		last = w.dial(a, handle, false)
	}
	w.until(time.Second, "refuse", last.Ended)
	wantFailure(t, last.Err(), wire.Refused, "pending already")
	if listener.Backlog() != wire.MaxBacklog {
		t.Errorf("backlog is %d", listener.Backlog())
	}
}

func TestDialAfterOneEndHasForgottenTheOther(t *testing.T) {
	w, a, b := pair(t, rdma)
	w.open(a, b).close()
	w.flows = nil
	w.run(time.Second)
	a.frozen = true
	w.until(time.Minute, "forget", func() bool { return b.node.Residue() == "" })
	a.frozen, a.lastTick = false, w.now
	f := w.connect(a, b, false).load(5, 1, sized(50_000))
	w.until(time.Second, "transfer", f.complete)
	w.finish()
}

func TestHandshakeWithTheFirstRailCut(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr, 100, 100)
		w.cutBoth(a, b, 0)
		f := w.connect(a, b, false).load(5, 1, sized(200_000))
		w.until(2*time.Second, "transfer", f.complete)
	})
}
