package rings

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/base/shortage"
	"github.com/weft/weft/internal/transport"
)

func noise(length int) []byte {
	b := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{byte(length)}).Read(b)
	return b
}

func replace(t *testing.T, p transport.Port) {
	t.Helper()
	var steps string
	before := p.Address()
	p.Replace(func() { steps += "closed" }, func(err error) { must(t, err); steps += ", reopened" })
	if steps != "closed, reopened" || p.Address() == before || p.Address() == "" {
		t.Fatalf("%s; from %q to %q", steps, before, p.Address())
	}
}

// wantEnded fails unless an operation has ended with an error that is want, or with none if want is nil.
func (e *end) wantEnded(t *testing.T, op uint32, want error) {
	t.Helper()
	if err, ended := e.ended[op]; !ended || !errors.Is(err, want) {
		t.Fatalf("operation %d: ended: %t, with %v; want %v", op, ended, err, want)
	}
}

func TestPiecesLandWholeWhileBothEndsSleep(t *testing.T) {
	lengths := []int{1, chunkSize - 1, chunkSize, chunkSize + 1, largeRing, maxPiece, 77}
	source := noise(bufferSize)
	for range 5 {
		a, b := newEnd(t), newEnd(t)
		ab, _ := join(a, b)
		total := 0
		for op, length := range lengths {
			must(t, put(ab, uint32(op), source[total:][:length], uint64(total)))
			total += length
		}
		sent := make(chan bool)
		go func() { sent <- a.until(func() bool { return len(a.ended) == len(lengths) }) }()
		if received := b.until(func() bool { return len(b.landed) == len(lengths) }); !<-sent || !received {
			t.Fatalf("an end was not woken: %d ended and %d landed", len(a.ended), len(b.landed))
		}
		for op, length := range lengths {
			if a.wantEnded(t, uint32(op), nil); b.landed[uint32(op)] != uint32(length) {
				t.Errorf("a piece of %d bytes landed as %d", length, b.landed[uint32(op)])
			}
		}
		if !bytes.Equal(b.buffer[:total], source[:total]) || b.buffer[total] != 0 {
			t.Fatal("the bytes arrived changed")
		}
	}
}

func TestWriteEndsOnlyOnceItIsPlaced(t *testing.T) {
	a, b := newEnd(t), newEnd(t)
	ab, ba := join(a, b)
	must(t, put(ab, 1, noise(100), 0))
	settle(a)
	if _, rest := a.Arm(nil); len(a.ended) != 0 || rest != transport.Block {
		t.Fatalf("before the reader has run: ended %v, rest %d", a.ended, rest)
	}
	// The reader takes the first, and closes on the second before the writer has looked.
	settle(b)
	must(t, put(ab, 2, noise(100), 100))
	replace(t, ba.Port())
	settle(a, b)
	a.wantEnded(t, 1, nil)
	a.wantEnded(t, 2, errUntaken)
	if len(b.landed) != 1 || b.buffer[100] != 0 {
		t.Fatalf("landed %v", b.landed)
	}
}

func TestPieceThatBelongsNowhereFailsAtItsWriter(t *testing.T) {
	a, b := newEnd(t), newEnd(t)
	ab, ba := join(a, b)
	must(t, put(ab, 1, noise(3*chunkSize), bufferSize-2*chunkSize))
	must(t, put(ab, 2, noise(8), 0))
	settle(a, b)
	a.wantEnded(t, 1, errUntaken)
	a.wantEnded(t, 2, errUntaken)
	ab.Aim(ba.Port().Address())
	must(t, put(ab, 3, noise(8), 0))
	settle(a, b)
	if a.wantEnded(t, 3, nil); len(b.landed) != 1 || b.landed[3] != 8 || len(a.news) != 0 {
		t.Fatalf("landed %v; the link heard %v", b.landed, a.news)
	}
}

func TestReplacingAPortShutsOutItsPeerAlone(t *testing.T) {
	a, b, other := newEnd(t), newEnd(t), newEnd(t)
	ab, ba := join(a, b)
	ob, bo := join(other, b)
	must(t, put(ab, 1, noise(8), 0)) // in a ring that b has yet to accept
	must(t, put(ob, 2, noise(maxPiece), 8))
	must(t, put(ba, 3, noise(maxPiece), 0))
	must(t, put(bo, 4, noise(maxPiece), 0))
	must(t, ba.Send([]byte("packets go on")))
	replace(t, ba.Port())
	b.wantEnded(t, 3, transport.ErrReplaced)
	settle(a, b, other)
	a.wantEnded(t, 1, errUntaken)
	other.wantEnded(t, 2, nil)
	b.wantEnded(t, 4, nil)
	if len(a.landed) != 0 || len(b.landed) != 1 || !slices.Equal(a.news, []string{"packet"}) {
		t.Fatalf("landed %v and %v; heard %v", a.landed, b.landed, a.news)
	}

	ab.Aim(ba.Port().Address())
	must(t, put(ab, 5, noise(8), 0))
	must(t, put(ba, 6, noise(8), 0))
	settle(a, b)
	a.wantEnded(t, 5, nil)
	if b.wantEnded(t, 6, nil); a.landed[6] != 8 {
		t.Fatalf("after half a piece, one of 8 bytes landed as %d", a.landed[6])
	}
}

func TestPortCanBeReplacedByWhoeverHearsOfALanding(t *testing.T) {
	a, b := newEnd(t), newEnd(t)
	ab, ba := join(a, b)
	b.onLanded = func() { replace(t, ba.Port()) }
	must(t, put(ab, 1, noise(8), 0))
	must(t, put(ab, 2, noise(8), 8))
	settle(a, b)
	a.wantEnded(t, 1, nil)
	if a.wantEnded(t, 2, errUntaken); len(b.landed) != 1 {
		t.Fatalf("landed %v", b.landed)
	}
}

func TestFrozenPeerHoldsNobodyUpAndItsDeathIsProved(t *testing.T) {
	e := newEnd(t)
	victim, toVictim := spawn(t, e)
	_, toOther := spawn(t, e)
	must(t, victim.Signal(unix.SIGSTOP))
	_, err := unix.Wait4(victim.Pid, nil, unix.WUNTRACED, nil)
	must(t, err)
	must(t, put(toVictim, 1, noise(maxPiece), 0))
	for err == nil {
		err = toVictim.Send(noise(maxPacket))
	}
	if !errors.Is(err, transport.ErrAgain) {
		t.Fatal(err)
	}

	must(t, toOther.Send([]byte("hello")))
	must(t, put(toOther, 2, noise(maxPiece), 0))
	if !e.until(func() bool { return len(e.ended) > 0 && len(e.packets) == 2 }) || len(e.ended) != 1 || len(e.news) != 2 {
		t.Fatalf("ended %v; heard %v", e.ended, e.news)
	}
	e.wantEnded(t, 2, nil)

	must(t, victim.Kill())
	refused := func() bool {
		_ = toVictim.Send([]byte("heartbeat")) // in case the process takes longer to die than a burst of dials
		return slices.Contains(e.news, "refused")
	}
	for deadline := time.Now().Add(patience); !refused() || len(e.ended) < 2; time.Sleep(time.Millisecond) {
		if settle(e); time.Now().After(deadline) {
			t.Fatalf("ended %v; heard %v", e.ended, e.news)
		}
	}
	if e.wantEnded(t, 1, errUntaken); e.news[2] != "disturbed" {
		t.Fatalf("heard %v", e.news)
	}
	must(t, put(toOther, 3, noise(maxPiece), 0))
	e.until(func() bool { return len(e.ended) == 3 })
	e.wantEnded(t, 3, nil)
}

func TestLastWordsComeBeforeTheRefusalWhichNeedsNoSend(t *testing.T) {
	a, b := newEnd(t), newEnd(t)
	ab, ba := join(a, b)
	must(t, ab.Send([]byte("hello")))
	settle(a, b)
	must(t, ba.Send([]byte("goodbye")))
	must(t, b.Close())
	a.until(func() bool { return len(a.news) == 3 })
	if want := []string{"packet", "disturbed", "refused"}; !slices.Equal(a.news, want) {
		t.Fatalf("heard %v", a.news)
	}

	a.news = nil
	if err := ab.Send([]byte("anybody?")); !errors.Is(err, errGone) || len(a.news) != 0 {
		t.Fatalf("got %v, and heard %v during the call", err, a.news)
	}
	ab.Close()
	if settle(a); len(a.news) != 0 {
		t.Fatalf("a closed link heard %v", a.news)
	}
}

func TestShortageIsNamedAndPasses(t *testing.T) {
	a, b := newEnd(t), newEnd(t)
	ab, ba := join(a, b)
	must(t, ba.Send([]byte("early")))
	var limit unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	_, opening := openEnd()
	failures := []error{opening, ab.Send([]byte("lost")), put(ab, 1, noise(8), 0)}
	settle(a, b)
	ticking := a.Tick(0)
	must(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))

	for _, err := range failures {
		if _, named := errors.AsType[*shortage.Error](err); !named {
			t.Errorf("got %v", err)
		}
	}
	if len(a.log) != 1 || !strings.Contains(a.log[0], "ulimit -n") || !ticking || len(a.news)+len(b.news) != 0 {
		t.Fatalf("logged %q; ticking: %t; heard %v and %v", a.log, ticking, a.news, b.news)
	}
	must(t, ab.Send([]byte("late")))
	settle(a, b)
	if got := slices.Concat(a.packets, b.packets); !slices.Equal(got, []string{"early", "late"}) || a.Tick(0) {
		t.Fatalf("got %q", got)
	}
}

func TestPeerThatClosesEveryRingIsNotDialledWithoutEnd(t *testing.T) {
	a, dials := newEnd(t), 0
	closer, err := newSwitchboard(func(uint64) sink { dials++; return nil }, func(err error) { t.Error(err) })
	must(t, err)
	defer closer.Close()
	l, start := a.Link(0, closer.Name(), a), time.Now()
	for range 100 * lookEvery {
		_ = l.Send([]byte("hello"))
		closer.Poll()
		a.Step()
	}
	if most := dialBurst * (1 + int(time.Since(start)/dialPeriod)); dials < dialBurst || dials > most || slices.Contains(a.news, "refused") {
		t.Fatalf("%d dials, of at most %d; heard %v", dials, most, a.news)
	}
}

func TestBadAddressesAndPacketsAreErrors(t *testing.T) {
	a, b := newEnd(t), newEnd(t)
	ab, _ := join(a, b)
	for _, address := range []string{"", b.address(), b.address() + "/0", b.address() + "/x", "weft_test_other/1"} {
		if ab.Aim(address); put(ab, 1, noise(8), 0) == nil {
			t.Errorf("wrote to %q", address)
		}
	}
	nowhere := a.Link(0, "weft_test_other", a)
	for range 2 * dialBurst {
		if nowhere.Send([]byte("hello")) == nil || ab.Send(nil) == nil || ab.Send(noise(maxPacket+1)) == nil {
			t.Fatal("a bad packet was sent")
		}
	}
	if settle(a, b); len(a.news)+len(b.news)+len(a.ended) != 0 {
		t.Fatalf("heard %v and %v; ended %v", a.news, b.news, a.ended)
	}
}

func TestClosedLinksHoldNothing(t *testing.T) {
	a, b := newEnd(t), newEnd(t)
	before := held(t)
	var links []transport.Link
	for op := range uint32(largeRings + 2) {
		ab, ba := join(a, b)
		links = append(links, ab, ba)
		must(t, ab.Send([]byte("hello")))
		must(t, put(ab, op, noise(largeRing), 0))
		settle(a, b)
		a.wantEnded(t, op, nil)
	}
	m := a.Transport.(*memory)
	if m.large != largeRings {
		t.Errorf("%d rings are large", m.large)
	}
	for _, l := range links {
		l.Close()
	}
	if settle(a, b); held(t) != before || m.large != 0 || len(m.ports) != 0 {
		t.Fatalf("held %d, and now %d, with %d large rings and %d ports", before, held(t), m.large, len(m.ports))
	}
}

func TestTrafficAllocatesNothing(t *testing.T) {
	buffer, ended := make([]byte, chunkSize), 0
	m, err := Open(transport.Events{
		Received: func(int, []byte) {},
		Ended:    func(int, uint32, int, error) { ended++ },
		Landed:   func(int, uint32, uint32) {},
		Locate:   func(uint32, transport.Target, int) []byte { return buffer },
	})
	must(t, err)
	defer m.Close()
	l := m.Link(0, m.Rails()[0].Address, nil)
	l.Aim(l.Port().Address())
	allocations := testing.AllocsPerRun(2*lookEvery, func() {
		must(t, l.Send(buffer[:64]))
		must(t, put(l, 0, buffer, 0))
		m.Step()
	})
	if allocations != 0 || ended <= 2*lookEvery {
		t.Fatalf("%v allocations for each of %d writes", allocations, ended)
	}
}

func BenchmarkIdleStep(b *testing.B) {
	e := newEnd(b)
	for range 7 {
		peer := newEnd(b)
		must(b, peer.Link(0, e.address(), peer).Send([]byte("hello")))
	}
	for b.Loop() {
		e.Step()
	}
}
