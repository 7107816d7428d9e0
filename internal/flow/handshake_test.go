package flow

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
	_, good, _ := a.hub.Listen()
	newer := bytes.Clone(good)
	newer[4], newer[5] = wire.NewestVersion+1, wire.NewestVersion+2
	released := bytes.Clone(good)
	released[4], released[5] = 1, 1
	for name, c := range map[string]struct {
		handle []byte
		kind   wire.Kind
		says   string
	}{
		"blank":     {make([]byte, wire.HandleSize), wire.BadArgument, "blank"},
		"foreign":   {bytes.Repeat([]byte{7}, wire.HandleSize), wire.BadArgument, "not one of weft's"},
		"truncated": {good[:20], wire.BadArgument, "damaged"},
		"released":  {released, wire.Incompatible, "the listener speaks 1 to 1 and this end 2 to 2"},
		"newer":     {newer, wire.Incompatible, "no wire version in common"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := wire.ParseHandle(c.handle)
			failure, _ := errors.AsType[*wire.Error](err)
			wantFailure(t, failure, c.kind, c.says)
		})
	}
}

// An EFA address is a link-local GID made from a MAC address, a queue pair and a random key.
func TestHandleKeepsFourEFAAddresses(t *testing.T) {
	w := newWorld(t, 1)
	random := func(count int) string { return string(noise[w.rand.IntN(1000):][:count]) }
	a, b := w.addHost(rdma, 1, 1, 1, 1), w.addHost(rdma, 1, 1, 1, 1)
	for rail := range b.rails {
		address := "\xfe\x80\x00\x00\x00\x00\x00\x00\x08" + random(2) + "\xff\xfe" + random(3) + random(1) + "\x00\x00\x00" + random(4) + strings.Repeat("\x00", 8)
		b.rails[rail].Address, w.listening[address] = address, b
	}
	for rail := range 3 {
		w.cutBoth(a, b, rail)
	}
	w.until(2*time.Second, "transfer", w.connect(a, b, false).load(5, 1, sized(200_000)).complete)
}

func TestClosedListenerRejects(t *testing.T) {
	w, a, b := pair(t, rdma)
	listener, handle, _ := b.hub.Listen()
	pending := w.dial(a, handle, false)
	w.until(time.Second, "knock", listener.Pending)
	listener.Close()
	later := w.dial(a, handle, false)
	w.until(10*time.Millisecond, "reject", func() bool { return pending.Quiet() && later.Quiet() })
	wantFailure(t, pending.Err(), wire.Refused, "listener is closed", "host1")
	wantFailure(t, later.Err(), wire.Refused)
	w.finish()
}

func TestProtocolsDisagree(t *testing.T) {
	w := newWorld(t, 1)
	a, b := w.addHost(rdma), w.addHost(sendRecv)
	listener, handle, _ := b.hub.Listen()
	c := w.dial(a, handle, false)
	w.until(time.Second, "reject", c.Quiet)
	wantFailure(t, c.Err(), wire.Incompatible, "rdma", "sendrecv", "WEFT_PROTOCOL")
	_, err := listener.Accept()
	wantFailure(t, err, wire.Incompatible, "WEFT_PROTOCOL")
}

func TestBacklogIsBounded(t *testing.T) {
	w, a, b := pair(t, rdma)
	listener, handle, _ := b.hub.Listen()
	var last *Conn
	for range MaxBacklog + 1 {
		last = w.dial(a, handle, false)
	}
	w.until(time.Second, "refuse", last.Quiet)
	wantFailure(t, last.Err(), wire.Refused, "pending already")
	if listener.backlog.Len() != MaxBacklog {
		t.Errorf("backlog is %d", listener.backlog.Len())
	}
}

func TestDialAfterOneEndHasForgottenTheOther(t *testing.T) {
	w, a, b := pair(t, rdma)
	w.open(a, b).close()
	w.flows = nil
	w.run(time.Second)
	a.frozen = true
	w.until(time.Minute, "forget", func() bool { return b.residue() == "" })
	a.frozen, a.lastTick = false, w.now
	f := w.connect(a, b, false).load(5, 1, sized(50_000))
	w.until(time.Second, "transfer", f.complete)
	w.finish()
}

func TestHandshakeNeedsOneRail(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		for working := range 4 {
			w, a, b := pair(t, tr, 100, 100, 100, 100)
			for rail := range 4 {
				if rail != working {
					w.cutBoth(a, b, rail)
				}
			}
			w.until(2*time.Second, "transfer", w.connect(a, b, false).load(5, 1, sized(200_000)).complete)
		}
	})
}
