package msg

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/weft/weft/internal/transport"
)

func TestPacketsOfEverySizeShareOneConnection(t *testing.T) {
	r := newRig(t)
	a, b, ab, ba := r.pair(false)
	for _, size := range []int{1, 128, 129, smallPacket, smallPacket + 1, a.Traits().MaxPacket} {
		r.deliver(ab, b, strings.Repeat("a", size))
		r.deliver(ba, a, strings.Repeat("b", size))
	}
	if len(a.rail.conns) != 1 || len(b.rail.conns) != 1 || ab.disturbed+ba.disturbed > 0 {
		t.Errorf("%d and %d connections, disturbed %d and %d times", len(a.rail.conns), len(b.rail.conns), ab.disturbed, ba.disturbed)
	}
	if err := ab.Send(make([]byte, a.Traits().MaxPacket+1)); err == nil || errors.Is(err, transport.ErrAgain) {
		t.Errorf("a packet above the limit gave %v", err)
	}
}

func TestAFloodOfPacketsIsHeldBackAndNotLost(t *testing.T) {
	r := newRig(t)
	a, b, ab, _ := r.pair(false)
	total, sent, packet := 3*a.rail.buffers.receives.count, 0, make([]byte, 1000)
	r.until("all have arrived", func() bool {
		for sent < total && ab.Send(packet) == nil {
			sent++
		}
		return len(b.packets) == total
	})
}

func TestSimultaneousDialsSettleOnOneConnection(t *testing.T) {
	r := newRig(t)
	a, b, ab, ba := r.pair(false)
	must(t, ab.Send([]byte("from a")))
	must(t, ba.Send([]byte("from b")))
	r.until("both have arrived, and one connection is left", func() bool {
		return len(a.packets)+len(b.packets) == 2 && len(a.rail.conns) == 1 && len(b.rail.conns) == 1
	})
	r.deliver(ab, b, "again from a")
	r.deliver(ba, a, "again from b")
}

func TestALinkToItsOwnRail(t *testing.T) {
	r := newRig(t)
	a := r.open(false)
	self := a.link(a.rail.address)
	self.Aim(self.Port().Address())
	r.deliver(self, a, "hello")
	must(t, self.Write(a.region(64, 1).piece(0, 64), a.region(64, 0).target(), 7))
	must(t, r.await(a, 0).err)
	r.until("it lands", func() bool { return a.landed[7] == 64 })
}

func TestABrokenConnectionIsReportedAndRedialled(t *testing.T) {
	r := newRig(t)
	a, b, ab, ba := r.pair(false)
	r.deliver(ab, b, "before")
	r.deliver(ba, a, "before")
	b.rail.paths[a.rail.address].current.fail(errBroken)
	r.until("both ends know", func() bool { return ab.disturbed > 0 && ba.disturbed > 0 })
	r.deliver(ab, b, "after")
	if ab.refused != nil || ba.refused != nil {
		t.Errorf("a live peer refused: %v, %v", ab.refused, ba.refused)
	}
}

func TestRenewMovesBothEndsToAFreshConnection(t *testing.T) {
	r := newRig(t)
	a, b, ab, ba := r.pair(false)
	r.deliver(ab, b, "before")
	r.deliver(ba, a, "before")
	there, back := a.rail.paths[b.rail.address], b.rail.paths[a.rail.address]
	oldThere, oldBack := there.current, back.current

	b.frozen = true
	for range 5 {
		ab.Renew()
	}
	if there.current != oldThere || len(there.dials()) != 2 {
		t.Errorf("an unanswered renewal left %d dials; the old connection is in use: %v", len(there.dials()), there.current == oldThere)
	}
	b.frozen = false
	r.until("one fresh connection is left", func() bool {
		return len(a.rail.conns) == 1 && len(b.rail.conns) == 1 && oldThere.failure != nil && oldBack.failure != nil
	})
	r.deliver(ab, b, "after")
	r.deliver(ba, a, "after")
}

func TestOnlyTheKernelsRefusalIsReported(t *testing.T) {
	r := newRig(t)
	a, b, ab, _ := r.pair(false)
	r.deliver(ab, b, "hello")

	p := a.rail.paths[b.rail.address]
	stranger := &conn{rail: a.rail, user: p}
	p.conns = append(p.conns, stranger)
	stranger.dial(p.address, packetOptions, "something else")
	r.until("the listener rejects it", func() bool { return stranger.failure != nil })
	if ab.refused != nil {
		t.Fatalf("a rejection was reported as a refusal: %v", ab.refused)
	}

	b.stop()
	r.until("the connection breaks", func() bool { return ab.disturbed > 0 })
	must(t, ab.Send([]byte("anybody?")))
	r.until("the redial is refused", func() bool { return ab.refused != nil })
}

func TestABadAddressIsTheErrorOfEachSend(t *testing.T) {
	a := newRig(t).open(false)
	for _, address := range []string{"", "x", strings.Repeat("\x00", len(a.rail.address)), strings.Repeat("\xff", 255)} {
		l := a.link(address)
		l.Renew()
		if err := l.Send([]byte("hello")); err == nil || !strings.Contains(err.Error(), "dial") {
			t.Errorf("sending to %q gave %v", address, err)
		}
		l.Close()
	}
}

func TestAClosedLinkStillDeliversAndThenLeavesNothing(t *testing.T) {
	r := newRig(t)
	a, b, ab, ba := r.pair(false)
	r.deliver(ab, b, "hello")
	must(t, ab.Send([]byte("goodbye")))
	ab.Close()
	ba.Close()
	r.until("nothing is left", func() bool {
		return len(a.rail.conns)+len(a.rail.paths)+len(a.rail.ports)+len(b.rail.conns)+len(b.rail.paths)+len(b.rail.ports) == 0
	})
	if _, rest := a.Arm(nil); len(b.packets) != 2 || rest == transport.Doze {
		t.Errorf("received %q; timers still run: %v", b.packets, rest == transport.Doze)
	}
}

func TestClosingWhileBeingDialledLeaksNoDescriptor(t *testing.T) {
	r := newRig(t)
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(entries)
	}
	cycle := func() {
		a, b, ab, ba := r.pair(false)
		if a.Traits().Sockets {
			silent, err := net.Dial("tcp", b.FormatAddress(b.rail.address))
			must(t, err)
			defer silent.Close()
		}
		r.deliver(ab, b, "hello")
		ab.Renew()
		ba.Renew()
		b.stop()
		a.stop()
	}
	cycle() // libfabric and Go keep a few for good
	before := descriptors()
	cycle()
	if after := descriptors(); after != before {
		t.Errorf("%d descriptors became %d", before, after)
	}
}
