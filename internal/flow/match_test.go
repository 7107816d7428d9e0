package flow

import (
	"bytes"
	"math"
	"testing"
	"time"

	"github.com/weft/weft/internal/wire"
)

func TestMessageLargerThanItsReceive(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		for _, size := range []int{101, 100_000} {
			for _, receiveFirst := range []bool{true, false} {
				w, a, b := pair(t, tr)
				f, other := w.open(a, b), w.open(a, b)
				var receive *request
				if receiveFirst {
					receive = b.receive(f.in, b.room(0, 100))
					w.run(simTick)
				}
				a.send(f.out, 0, noise[:size])
				if w.run(simTick); !receiveFirst {
					receive = b.receive(f.in, b.room(0, 100))
				}
				w.until(time.Second, "fail", func() bool { return receive.done && f.out.Quiet() })
				wantFailure(t, receive.err, wire.Truncated, "only 100 bytes")
				wantFailure(t, f.out.Err(), wire.Truncated)
				if len(b.warnings) != 1 || !bytes.Equal(receive.buffers[0].bytes, make([]byte, 100)) {
					t.Errorf("warnings %q, buffer %v", b.warnings, receive.buffers[0].bytes)
				}
				w.until(time.Second, "the other connection", other.load(3, 1, sized(size)).complete)
				w.finish()
			}
		}
	})
}

func TestTagsMatchIndependently(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr)
		f := w.open(a, b)
		large := a.send(f.out, 1, noise[:50_000])
		a.send(f.out, 1, []byte("second"))
		a.send(f.out, 2, []byte("other"))
		other := b.receive(f.in, b.room(2, 10))
		w.until(time.Second, "pass the waiting message", func() bool { return other.done })
		if large.done {
			t.Fatal("a large send finished with no receive")
		}
		group := b.receive(f.in, b.room(1, 60_000), b.room(1, 60_000))
		w.until(time.Second, "receive", func() bool { return group.done && large.done })
		if got := group.buffers; got[0].length != 50_000 || string(got[1].bytes[:got[1].length]) != "second" {
			t.Errorf("got %d and %d bytes", got[0].length, got[1].length)
		}
		w.finish()
	})
}

func TestSentDataOutlivesAClose(t *testing.T) {
	w, a, b := pair(t, rdma)
	w.weather.loss = 0.3
	f := w.connect(a, b, false).load(10, 1, sized(100))
	f.closeWhenSent, f.receiveRate = true, 0
	w.until(10*time.Second, "close", f.out.Quiet)
	a.node.Leave()
	w.until(10*time.Second, "settle", a.hub.Settled)
	a.kill()
	f.receiveRate = 1
	w.until(time.Second, "receive", f.complete)
	wantFailure(t, b.receive(f.in, b.room(0, 100)).err, wire.PeerClosed, "closed the connection")
}

func TestReceiverThatPostsNothingStopsItsSender(t *testing.T) {
	w, a, b := pair(t, rdma)
	f := w.open(a, b).load(2000, 1, sized(2000))
	f.receiveRate = 0
	w.run(30 * time.Second)
	if sent := f.sendsDone * 2000; sent == 0 || sent > 512<<10 {
		t.Fatalf("%d bytes were sent ahead", sent)
	}
	f.receiveRate = 1
	w.until(10*time.Second, "transfer", f.complete)
	w.finish()
}

func TestCancelledPeekLeavesTheConnectionAlone(t *testing.T) {
	w, a, b := pair(t, rdma)
	f := w.establish(w.connect(a, b, true))
	peek := b.post(f.in, Peek, b.room(AnyTag, 10))
	if !f.in.Cancel(&peek.Request) || !b.takeBack(peek) {
		t.Fatal("the peek goes on")
	}
	b.requests = nil
	w.until(time.Second, "transfer", f.load(3, 1, sized(10)).complete)
	w.finish()
}

func TestCountersWrap(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr)
		f := w.open(a, b)
		const start = math.MaxUint32 - 20
		f.out.offers, f.in.offers = start, start
		w.weather = weather{loss: 0.05, repeat: 0.1, delay: 3 * time.Millisecond}
		f.load(200, 3, func() int { return pick(w, 8, 1500, 30_000) })
		w.until(time.Minute, "transfer", f.complete)
		w.finish()
	})
}

// Offers of small buffers wait for a ride, which must never hold up a sender that needs them.
func TestSenderWithoutCreditGetsItsOffersAtOnce(t *testing.T) {
	w, a, b := pair(t, rdma)
	for range 2 {
		hog := w.open(a, b).load(1000, 1, sized(2000))
		hog.receiveRate = 0
		w.run(time.Second)
	}
	f := w.open(a, b)
	for range 20 {
		send := a.send(f.out, 0, noise[:2000])
		w.run(2 * simStep)
		receive := b.receive(f.in, b.room(0, 2000))
		w.until(4*simStep, "transfer", func() bool { return send.done && receive.done })
	}
}

// The bound on queued packets is for peers that do not read, not for callers that post much.
func TestBurstOfSmallSendsIsNoFlood(t *testing.T) {
	w, a, b := pair(t, rdma)
	back := w.open(b, a)
	var requests []*request
	var flows []*flow
	for range 10 {
		flows = append(flows, w.open(a, b))
	}
	for _, f := range flows {
		for range MaxRequests {
			b.receive(f.in, b.room(0, 2000))
		}
	}
	w.run(10 * simTick)
	for _, f := range flows {
		for range MaxRequests {
			requests = append(requests, a.send(f.out, 0, noise[:2000]))
		}
	}
	b.send(back.out, 0, noise[:10])
	w.until(time.Minute, "transfer", func() bool { return len(a.requests)+len(b.requests) == 0 })
	for _, r := range requests {
		if r.err != nil {
			t.Fatal(r.err)
		}
	}
}
