package flow

import (
	"bytes"
	"testing"
	"time"

	"github.com/weft/weft/internal/wire"
)

// guessing returns a flow whose receiver has a guess waiting at the sender.
func guessing(w *world, a, b *host) (*flow, *request) {
	f := w.open(a, b)
	w.until(time.Second, "transfer", f.load(2, 1, sized(10_000)).complete)
	receive := b.receive(f.in, b.room(0, 10_000))
	w.run(5 * simTick)
	return f, receive
}

func TestOrderlyGoodbyeBehindAGuessReplacesNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr)
		f, receive := guessing(w, a, b)
		f.out.Abort(wire.Closed, "closed")
		a.node.Leave()
		w.until(time.Second, "settle", a.hub.Settled)
		a.kill()
		took := w.until(time.Second, "fail", func() bool { return receive.done })
		w.run(time.Second)
		if n := b.hub.Counters.Replacements; n > 0 {
			t.Errorf("%d replacements; the receive failed after %v", n, took)
		}
	})
}

func TestGuessKeepsItsPeersPlaceInTheQueue(t *testing.T) {
	w, a, b := pair(t, sendRecv)
	c := w.addHost(sendRecv)
	guessing(w, a, b)
	other, hog := w.open(a, b), w.open(c, b)
	c.send(hog.out, 0, noise)
	w.run(simTick)
	c.kill()
	b.receive(hog.in, b.room(0, len(noise)))
	w.run(simTick)
	if took := w.until(time.Minute, "transfer", other.load(1, 1, sized(10_000)).complete); took > simTick {
		t.Errorf("a dead peer held up a healthy one for %v", took)
	}
}

func TestWrongGuessOfADeadReceiverComesToRest(t *testing.T) {
	rested := 0
	for seed := range uint64(20) {
		w := newWorld(t, seed)
		a, b := w.addHost(sendRecv), w.addHost(sendRecv)
		f, _ := guessing(w, a, b)
		port, _ := b.sharedPort(0)
		port.open.close()
		a.send(f.out, 0, noise[:10])
		w.run(3 * simTick)
		b.kill()
		w.run(3 * peerTimeout)
		if a.hub.TickInterval() == 0 {
			rested++
		}
	}
	if rested < 20 {
		t.Errorf("%d of 20 senders came to rest", rested)
	}
}

func TestGuessSavesARoundTrip(t *testing.T) {
	w, a, b := pair(t, sendRecv)
	f := w.open(a, b)
	cross := func(size int) time.Duration {
		receive := b.receive(f.in, b.room(0, 40_000))
		w.run(simTick)
		a.send(f.out, 0, noise[:size])
		took := w.until(time.Second, "transfer", func() bool { return receive.done })
		if got := receive.buffers[0]; receive.err != nil || !bytes.Equal(got.bytes[:got.length], noise[:size]) {
			t.Fatalf("%d bytes arrived for %d: %v", got.length, size, receive.err)
		}
		return took
	}
	for _, other := range []int{0, 100, 30_000} {
		asked, _, guessed := cross(10_000), cross(10_000), cross(9000)
		if guessed >= asked {
			t.Errorf("a guess took %v, and asking %v", guessed, asked)
		}
		cross(other)
	}
	w.finish()
}

func TestCopyBehindAWrongGuessOutlivesItsSender(t *testing.T) {
	w, a, b := pair(t, sendRecv)
	f := w.open(a, b)
	w.until(time.Second, "transfer", f.load(2, 1, sized(10_000)).complete)
	a.send(f.out, 0, []byte("last"))
	a.hub.SendDue()
	a.kill()
	receive := b.receive(f.in, b.room(0, 10_000))
	w.until(peerTimeout, "receive", func() bool { return receive.done })
	if got := receive.buffers[0]; receive.err != nil || string(got.bytes[:got.length]) != "last" {
		t.Errorf("got %d bytes: %v", got.length, receive.err)
	}
}

func TestLostCompletionOfAWrongGuess(t *testing.T) {
	w, a, b := pair(t, sendRecv)
	f := w.open(a, b)
	w.until(time.Second, "transfer", f.load(2, 1, sized(10_000)).complete)
	receive := b.receive(f.in, b.room(0, 10_000))
	w.run(simTick)
	ended := b.events.Ended
	b.events.Ended = func(rail int, op uint32, length int, err error) {
		if err != nil {
			ended(rail, op, length, err)
		} else { // it stays with the port, which ends it when it closes
			port, _ := b.sharedPort(rail)
			port.open.ops[op] = true
		}
	}
	a.send(f.out, 0, []byte("short"))
	w.until(peerTimeout/2, "receive", func() bool { return receive.done })
	if got := receive.buffers[0]; receive.err != nil || string(got.bytes[:got.length]) != "short" {
		t.Errorf("got %d bytes: %v", got.length, receive.err)
	}
}
