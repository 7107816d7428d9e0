package flow

import (
	"bytes"
	"encoding/binary"
	"testing"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/wire"
)

// opened is one attached window of b's, for a to use.
type opened struct {
	w           *world
	a, b        *host
	there, back *flow
	*simWindow
}

func openWindow(t *testing.T, tr traits, options WindowOptions, speeds ...uint32) opened {
	w, a, b := pair(t, tr, speeds...)
	o := opened{w: w, a: a, b: b, there: w.open(a, b), back: w.open(b, a)}
	o.simWindow = b.expose(o.there.in, o.back.out, b.room(0, 1<<20), options)
	if err := o.wait(a.transfer(o.there.out, Attach, &buffer{}, Transfer{Window: o.ID()})); err != nil {
		t.Fatal(err)
	}
	return o
}

func (o opened) wait(r *request) *wire.Error {
	o.w.t.Helper()
	o.w.until(2*peerTimeout, "a request", func() bool { return r.done })
	return r.err
}

func (o opened) succeed(r *request) {
	o.w.t.Helper()
	if err := o.wait(r); err != nil {
		o.w.t.Fatal(err)
	}
}

func (o opened) put(t Transfer) *request {
	return o.a.transfer(o.there.out, Put, &buffer{bytes: noise[:t.Span.Length]}, t)
}

func (o opened) word() uint64 { return binary.NativeEndian.Uint64(o.buffer.bytes) }

func TestPutTakesItsPieceAndASignalOneMoreOperation(t *testing.T) {
	for signals := range 2 {
		o := openWindow(t, rdma, WindowOptions{Writable: true})
		const puts = 2000
		before := o.a.operations + o.b.operations
		for range puts / 8 { // a put of its own in each turn, since signals that leave together share a packet
			var last *request
			for range 8 {
				last = o.put(Transfer{Window: o.ID(), Span: Span{Remote: 8, Length: 4096}, SignalWindow: o.ID() * uint64(signals), SignalValue: 3})
				o.a.hub.SendDue()
			}
			o.succeed(last)
		}
		o.w.run(simTick)
		if each := float64(o.a.operations+o.b.operations-before) / puts; each > 1.05*float64(1+signals) || o.word() != uint64(3*puts*signals) {
			t.Errorf("with %d signals, a put took %.3f operations, and the word is %d", signals, each, o.word())
		}
	}
}

func TestSignalWaitsForAnEarlierPutOnACutRail(t *testing.T) {
	o := openWindow(t, rdma, WindowOptions{Writable: true}, 100, 100)
	o.w.cutBoth(o.a, o.b, 1)
	o.put(Transfer{Window: o.ID(), Span: Span{Remote: 8, Length: 500_000}})
	if err := o.wait(o.put(Transfer{SignalWindow: o.ID(), SignalValue: 1})); err != nil {
		t.Fatal(err)
	}
	o.w.until(3*time.Second, "the signal", func() bool { return o.word() != 0 })
	if !bytes.Equal(o.buffer.bytes[8:][:500_000], noise[:500_000]) {
		t.Error("the signal showed before the bytes")
	}
}

// Of the signals behind the abandoned put, the first has left when it is given up, and the last still waits for a ticket.
func TestNoSignalCoversAnAbandonedPut(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		o := openWindow(t, tr, WindowOptions{Writable: true}, 100, 100)
		o.w.cutBoth(o.a, o.b, 1)
		lost := o.put(Transfer{Window: o.ID(), Span: Span{Remote: 8, Length: 500_000}})
		var last *request
		for range 2 * fewestTickets {
			last = o.put(Transfer{SignalWindow: o.ID(), SignalValue: 1})
		}
		o.there.out.Cancel(&lost.Request)
		wantFailure(t, o.wait(lost), wire.Closed)
		wantFailure(t, o.wait(last), wire.Closed)
		o.succeed(o.put(Transfer{SignalWindow: o.ID(), SignalValue: 100}))
		if o.w.run(3 * time.Second); o.word() != 100 {
			t.Errorf("the word is %d; only the signal that was posted after the failure should show", o.word())
		}
	})
}

func TestSignalOutlivesItsSendersClose(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		o := openWindow(t, tr, WindowOptions{Writable: true})
		o.b.events.Landed = func(int, uint32, uint32) {}
		o.succeed(o.put(Transfer{Window: o.ID(), Span: Span{Remote: 8, Length: 50_000}, SignalWindow: o.ID(), SignalValue: 1}))
		o.succeed(o.put(Transfer{SignalWindow: o.ID(), SignalValue: 10}))
		o.there.out.Abort(wire.Closed, "closed")
		if o.w.run(2 * time.Second); o.word() != 11 {
			t.Errorf("the word is %d", o.word())
		}
	})
}

func TestOwnerChecksWhatTheAskerDoesNot(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		o := openWindow(t, tr, WindowOptions{})
		get := func(window uint64, span Span) *wire.Error {
			return o.wait(o.a.transfer(o.back.in, Get, o.a.room(0, 100), Transfer{Window: window, Span: span}))
		}
		wantFailure(t, get(o.ID(), Span{Remote: 1<<20 - 50, Length: 51}), wire.BadArgument)
		wantFailure(t, get(o.ID(), Span{Local: 99, Length: 2}), wire.BadArgument)
		wantFailure(t, get(o.ID()+1, Span{Length: 1}), wire.Revoked)
		wantFailure(t, o.wait(o.put(Transfer{Window: o.ID(), Span: Span{Length: 1}})), wire.BadArgument)
		wantFailure(t, o.wait(o.put(Transfer{SignalWindow: o.ID()})), wire.BadArgument)
		if err := get(o.ID(), Span{Remote: 1<<20 - 50, Length: 50}); err != nil {
			t.Errorf("the connection did not outlive the refusals: %v", err)
		}
		if far := o.there.out.remote(o.ID()); far.targets[0].Key != 0 {
			t.Error("the peer holds the key of a read-only window")
		}
	})
}

func TestForgedChunksStayOutOfOtherMemory(t *testing.T) {
	for name, forged := range map[string]func(o opened) (window, offset uint64){
		"past the end": func(o opened) (uint64, uint64) { return o.ID(), 1<<20 - 2 },
		"read-only": func(o opened) (uint64, uint64) {
			return o.b.expose(o.there.in, o.back.out, o.b.room(0, 100), WindowOptions{}).ID(), 0
		},
	} {
		o := openWindow(t, connected, WindowOptions{Writable: true})
		next, forge := *o.there.out.sided.tickets.At(0), forger(o.w, o.there)
		o.there.mayFail, o.back.mayFail = true, true
		window, offset := forged(o)
		b := order.AppendUint32(order.AppendUint32(order.AppendUint32([]byte{chunksFrame}, o.there.out.number), next.ticket), next.number)
		b = order.AppendUint64(order.AppendUint32(order.AppendUint64(b, window), 4), offset)
		forge(order.AppendUint32(append(b, "evil"...), 0))
		if err := o.there.in.Err(); err == nil || err.Kind != wire.Violation || bytes.Contains(o.buffer.bytes, []byte("ev")) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestIdleWindowCostsNothingAndFollowsAReplacedPort(t *testing.T) {
	tr := rdma
	tr.keysFollowPort = true
	o := openWindow(t, tr, WindowOptions{Writable: true})
	if o.w.run(time.Second); o.a.hub.TickInterval()+o.b.hub.TickInterval() != 0 {
		t.Error("an idle window keeps timers running")
	}
	o.b.hub.PortFailed(0)
	o.w.run(time.Second)
	put := o.put(Transfer{Window: o.ID(), Span: Span{Length: 10_000}})
	if o.w.until(simTick, "the put", func() bool { return put.done }); put.err != nil || o.a.hub.Counters.Replacements > 0 {
		t.Errorf("got %v, after %d replacements", put.err, o.a.hub.Counters.Replacements)
	}
}

func TestCancelledGetOfAPeerThatThenFreezes(t *testing.T) {
	o := openWindow(t, sendRecv, WindowOptions{}, 100, 100)
	get := o.a.transfer(o.back.in, Get, o.a.room(0, 20_000), Transfer{Window: o.ID(), Span: Span{Length: 20_000}})
	o.a.hub.SendDue()
	o.a.frozen = true
	o.w.run(5 * simStep) // the owner has asked for a receive
	o.back.in.Cancel(&get.Request)
	o.a.hub.SendDue()
	if o.w.run(3 * time.Second); o.replies != 0 || o.b.hub.records != 0 {
		t.Errorf("the owner keeps %d replies in %d records", o.replies, o.b.hub.records)
	}
}

func TestIdlePeersThatAllPutAtOnceFitTheQueue(t *testing.T) {
	w := newWorld(t, 1)
	b := w.addHost(rdma)
	var all []opened
	for range 20 {
		a := w.addHost(rdma)
		o := opened{w: w, a: a, b: b, there: w.open(a, b), back: w.open(b, a)}
		o.simWindow = b.expose(o.there.in, o.back.out, b.room(0, 1<<16), WindowOptions{Writable: true})
		o.succeed(a.transfer(o.there.out, Attach, &buffer{}, Transfer{Window: o.ID()}))
		w.run(500 * time.Millisecond)
		all = append(all, o)
	}
	spans := make([]Span, 300)
	for i := range spans {
		spans[i] = Span{Local: uint64(i * 100), Remote: uint64(i * 128), Length: 100}
	}
	b.frozen = true // the transport fails the test if its queue overruns meanwhile
	var puts []*request
	for _, o := range all {
		scattered := Transfer{Window: o.ID(), Spans: unsafe.SliceData(spans), SpanCount: uint32(len(spans))}
		puts = append(puts, o.a.transfer(o.there.out, Put, &buffer{bytes: noise[:30_000]}, scattered))
	}
	w.run(50 * time.Millisecond)
	b.frozen = false
	for i, o := range all {
		if err := o.wait(puts[i]); err != nil {
			t.Error(err)
		}
	}
}

func TestTicketsGoWithTheLastWindow(t *testing.T) {
	o := openWindow(t, rdma, WindowOptions{Writable: true})
	for range 2000 {
		o.put(Transfer{Window: o.ID(), Span: Span{Length: 100}})
	}
	o.w.run(10 * simStep)
	o.Close()
	if o.w.run(time.Second); o.a.hub.records+o.b.hub.records+o.b.hub.touchable+o.b.hub.ticketHolders > 0 {
		t.Errorf("%d and %d records are left", o.a.hub.records, o.b.hub.records)
	}

	// Nor is the peer told of a new port, until it has a window again.
	o.b.hub.PortFailed(0)
	o.w.run(time.Second)
	o.simWindow = o.b.expose(o.there.in, o.back.out, o.b.room(0, 1<<20), WindowOptions{Writable: true})
	o.succeed(o.a.transfer(o.there.out, Attach, &buffer{}, Transfer{Window: o.ID()}))
	if err := o.wait(o.put(Transfer{Window: o.ID(), Span: Span{Length: 10_000}})); err != nil || o.a.hub.Counters.Replacements > 0 {
		t.Errorf("got %v, after %d replacements", err, o.a.hub.Counters.Replacements)
	}
}

func TestGetThatIsAnsweredWithTooLittleFails(t *testing.T) {
	o := openWindow(t, rdma, WindowOptions{})
	o.there.mayFail, o.back.mayFail, o.b.frozen = true, true, true
	get := o.a.transfer(o.back.in, Get, o.a.room(0, 20_000), Transfer{Window: o.ID(), Span: Span{Length: 20_000}})
	asked := o.back.in.matched.first
	o.back.out.sendEnd(&message{life: life{ticket: asked.ticket, number: asked.number}})
	o.b.hub.SendDue()
	wantFailure(t, o.wait(get), wire.Violation)
}

func TestDeregisteringTheBufferOfATransferKeepsItsConnection(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		o := openWindow(t, tr, WindowOptions{Writable: true})
		whole := Transfer{Window: o.ID(), Span: Span{Length: 1 << 20}}
		for _, r := range []*request{o.put(whole), o.a.transfer(o.back.in, Get, o.a.room(0, 1<<20), whole)} {
			o.a.hub.Fence(&r.buffers[0].region)
			defer func() { wantFailure(t, r.err, wire.Closed) }()
		}
		o.w.run(2 * time.Second)
		small := Transfer{Window: o.ID(), Span: Span{Length: 1}}
		if put, get := o.wait(o.put(small)), o.wait(o.a.transfer(o.back.in, Get, o.a.room(0, 1), small)); put != nil || get != nil {
			t.Errorf("afterwards a put gave %v, and a get %v", put, get)
		}
	})
}

func TestFlushOnAnotherConnectionCoversAGet(t *testing.T) {
	o := openWindow(t, rdma, WindowOptions{}, 100, 100, 100)
	other := o.w.open(o.a, o.a)
	o.succeed(o.a.transfer(o.back.in, Get, o.a.room(0, 1<<20), Transfer{Window: o.ID(), Span: Span{Length: 1 << 20}}))
	if err := o.wait(o.a.post(other.in, Flush, &buffer{bytes: make([]byte, 8), device: true})); err != nil || o.a.readBacks.Len() != 3 {
		t.Errorf("read on rails %b: %v", o.a.readBacks, err)
	}
}
