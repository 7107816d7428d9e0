package flow

import (
	"bytes"
	"testing"
	"time"

	"github.com/weft/weft/internal/wire"
)

// recordPackets returns all that crosses to the receiver of an eventful life.
func recordPackets(t testing.TB, tr traits) (w *world, f *flow, packets [][]byte) {
	w, a, b := pair(t, tr, 100, 100)
	w.tap = func(_, to *host, packet []byte) {
		if to == b {
			packets = append(packets, packet)
		}
	}
	f = w.open(a, b).load(6, 2, func() int { return pick(w, 0, 10, 100_000) })
	f.load(40, 2, func() int { return pick(w, 0, 10_000, 10_000, 10_000) })
	back := w.open(b, a).load(6, 2, sized(100_000))
	b.hub.PortFailed(0)
	w.until(time.Second, "transfer", func() bool { return f.complete() && back.complete() })
	back.close()
	w.open(a, b).close()
	w.run(time.Second)
	w.tap = nil
	return w, f, packets
}

const framesPacket, partPacket = 0xf1, 0xf4

// forger returns a function that hands frames to a flow's receiver as its sender's next packet.
func forger(w *world, f *flow) func(frames []byte) {
	var header []byte
	w.tap = func(from, to *host, packet []byte) {
		if from == f.from && to == f.to && packet[0] == framesPacket {
			header = bytes.Clone(packet[:wire.HeaderSize])
		}
	}
	w.until(time.Second, "transfer", f.load(1, 1, sized(0)).complete)
	return func(frames []byte) {
		order.PutUint32(header[10:], f.in.Peer().Delivered())
		f.to.node.Receive(0, append(bytes.Clone(header), frames...))
	}
}

func TestReplayedAndTruncatedPacketsAreDropped(t *testing.T) {
	w, f, packets := recordPackets(t, rdma)
	counters := &f.to.node.Counters
	for _, packet := range packets {
		for size := range len(packet) + 1 {
			before := counters.Dropped
			f.to.node.Receive(0, packet[:size])
			// An acknowledgement or an echo that is repeated whole says nothing new, and is no fault.
			if repeated := size == len(packet) && packet[0] != framesPacket && packet[0] != partPacket; !repeated && counters.Dropped != before+1 {
				t.Fatalf("%d of the %d bytes of a packet of kind %#x were counted %d times", size, len(packet), packet[0], counters.Dropped-before)
			}
		}
	}
	w.until(time.Second, "transfer", f.load(5, 1, sized(50_000)).complete)
	w.finish()
}

func TestWrongSecretIsDropped(t *testing.T) {
	w, a, b := pair(t, rdma)
	listener, handle, _ := b.hub.Listen()
	handle[14] ^= 1
	c := w.dial(a, handle, false)
	w.until(peerTimeout, "give up", c.Quiet)
	wantFailure(t, c.Err(), wire.PeerLost, "never answered", "frames0.0", "frames1.0")
	if listener.Pending() || b.node.Counters.Dropped == 0 || b.residue() != "" {
		t.Errorf("the listener's node holds %s, and dropped %d", b.residue(), b.node.Counters.Dropped)
	}
}

func TestPeerThatNeverReadsIsDropped(t *testing.T) {
	w, a, b := pair(t, rdma)
	f := w.open(a, b)
	forge := forger(w, f)
	a.kill()
	// Each hello names a listener that does not exist, and earns a refusal.
	hellos := bytes.Repeat([]byte("\x01"+"conn"+"none"+"\x00\x00"), 1000)
	for packets := 0; f.in.Err() == nil; packets++ {
		if packets == 10_000 {
			t.Fatal("the refusals pile up without end")
		}
		forge(hellos)
	}
	wantFailure(t, f.in.Err(), wire.Violation, "without reading the answers")
}

func FuzzHandle(f *testing.F) {
	_, a, _ := pair(f, rdma, 100, 100, 100)
	_, handle, _ := a.hub.Listen()
	f.Add(handle)
	f.Add(handle[:31])
	f.Fuzz(func(t *testing.T, encoded []byte) {
		handle, err := wire.ParseHandle(encoded)
		if err != nil {
			return
		}
		w, a, _ := pair(t, rdma)
		if c, failure := a.hub.Dial(handle, false); failure == nil {
			w.run(3 * simTick)
			if c.Open() || bytes.ContainsAny([]byte(c.Peer().Name()[:bytes.IndexByte([]byte(c.Peer().Name()), '(')]), "\x1b\n\x00") {
				t.Errorf("open: %v; name: %q", c.Open(), c.Peer().Name())
			}
		}
	})
}

// FuzzPacket plays a stranger, who knows no key: connections must go on.
func FuzzPacket(f *testing.F) {
	_, _, packets := recordPackets(f, rdma)
	for _, packet := range packets[:8] {
		f.Add(packet)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		w := newWorld(t, 2) // other secrets than the recording's
		flow := w.open(w.addHost(rdma), w.addHost(rdma))
		flow.to.node.Receive(0, packet)
		if flow.to.node.Counters.Dropped != 1 {
			t.Error("the packet was not counted")
		}
		w.until(time.Second, "transfer", flow.load(2, 1, sized(5000)).complete)
	})
}

// FuzzFrames plays an established peer gone mad. Whatever it sends, nothing
// outside an offered buffer is written, and every request can still be ended.
func FuzzFrames(f *testing.F) {
	for _, tr := range []traits{rdma, sendRecv} {
		_, _, packets := recordPackets(f, tr)
		for _, packet := range packets {
			if packet[0] == framesPacket {
				f.Add(packet[wire.HeaderSize:], tr == rdma)
			}
		}
	}
	f.Fuzz(func(t *testing.T, frames []byte, writes bool) {
		tr := sendRecv
		if writes {
			tr = rdma
		}
		w, a, b := pair(t, tr, 100, 100)
		in, out := w.open(a, b), w.open(b, a)
		forge := forger(w, in)
		// Messages of one piece leave guesses waiting at both ends.
		w.until(time.Second, "transfer", in.load(2, 1, sized(10_000)).complete)
		w.until(time.Second, "transfer", out.load(2, 1, sized(10_000)).complete)
		a.receive(out.in, a.room(5, 10_000))
		w.run(simTick)
		a.kill()
		const guard = 64
		var backing [][]byte
		for tag, size := range []int{0, 10, 100_000} {
			backing = append(backing, make([]byte, size+guard))
			b.receive(in.in, &buffer{bytes: backing[tag][:size], tag: uint64(tag % 2)})
			b.send(out.out, uint64(tag%2), noise[:size])
		}
		forge(frames[:min(len(frames), 4000)])
		w.run(2 * simTick)
		in.in.Abort(wire.Closed, "closed")
		out.out.Abort(wire.Closed, "closed")
		w.until(time.Second, "end the requests", func() bool { return len(b.requests) == 0 })
		for _, memory := range backing {
			if !bytes.Equal(memory[len(memory)-guard:], make([]byte, guard)) {
				t.Error("wrote past a buffer")
			}
		}
	})
}
