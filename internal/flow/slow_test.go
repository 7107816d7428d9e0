package flow

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/wire"
)

// tcp is like the real thing, with pieces that are large unless a link is slow.
func tcp(tr traits) traits {
	tr.sockets, tr.receipts, tr.maxPiece = true, tr.ownPorts, 1<<20
	return tr
}

func TestIncastCrossesTheLinkOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		tr.maxPiece = 4 << 20
		for _, c := range []struct{ senders, rate, size int }{{8, 100e6, 1000_000}, {8, 10e6, 1000_000}, {100, 10e6, 200_000}} {
			w := newWorld(t, 1)
			to := w.addHost(tr)
			for range c.senders {
				w.connect(w.addHost(tr), to, false).load(2, 1, sized(c.size))
			}
			to.rate = c.rate
			for _, f := range w.flows {
				w.until(5*time.Minute, "transfer", f.complete)
			}
			if crossed := float64(to.crossed) / float64(2*c.senders*c.size); crossed > 1.1 {
				t.Errorf("%+v: %.2f times the bytes crossed", c, crossed)
			}
		}
	})
}

func TestMorePeersThanOperationsAllGetTheirTurn(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		tr.depth = 8
		w := newWorld(t, 1)
		from := w.addHost(tr)
		for range 60 {
			to := w.addHost(tr)
			w.connect(from, to, false).load(500, 1, sized(50_000))
			to.rate = 10e6
		}
		w.run(5 * time.Second)
		for _, f := range w.flows {
			if f.received < w.flows[0].received/4 || f.received == 0 {
				t.Fatalf("%s has %d messages, and the first peer %d", f.to.name, f.received, w.flows[0].received)
			}
		}
	})
}

func TestCountersOfALongJobWrap(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr, 100, 100)
		f := w.open(a, b)
		s := f.out.session
		s.lanes[0].served[forPieces], s.lanes[1].served[forPieces] = math.MaxUint64-1e9, math.MaxUint64-1e9
		if tr.tagged {
			s.limit = s.posted + 5 // nothing ever raises it
		}
		f.load(2000, 1, sized(70_000))
		if got := share(a, 0, 200*time.Millisecond); got < 0.45 || got > 0.55 || f.received < 20 {
			t.Errorf("the first rail has %.2f of %d messages", got, f.received)
		}
	})
}

func TestEndsThatBlameDifferentRailsGoOn(t *testing.T) {
	w, a, b := pair(t, rdma, 100, 100)
	f := w.open(a, b)
	f.out.Peer().Blame(0, "no data does")
	f.in.Peer().Blame(1, "no data does")
	w.until(200*time.Millisecond, "transfer", f.load(1, 1, sized(70_000)).complete)
}

func TestLinkThatSlowsDownFailsNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tcp(tr))
		f := w.open(a, b)
		w.until(time.Second, "transfer", f.load(50, 1, sized(1000_000)).complete)
		b.rate, b.crossed = 10e6, 0
		w.until(time.Minute, "transfer", f.load(20, 1, sized(1000_000)).complete)
		if b.crossed > 22e6 || len(a.warnings)+len(b.warnings) > 0 {
			t.Errorf("%d bytes crossed; warnings: %q, %q", b.crossed, a.warnings, b.warnings)
		}
	})
}

func TestLongMessageOutlastsResetsAndOnlyLostBytesGoAgain(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tcp(tr))
		f, payload := w.open(a, b), bytes.Repeat(noise, 32)
		b.rate = 10e6
		send, receive := a.send(f.out, 0, payload), b.receive(f.in, b.room(0, len(payload)))
		for resets := 0; !send.done || !receive.done; resets++ {
			if w.run(2 * time.Second); resets == 40 {
				t.Fatal("the message never finishes")
			}
			w.resets[way{a.index, b.index, 0}]++
		}
		if send.err != nil || receive.err != nil || !bytes.Equal(receive.buffers[0].bytes, payload) || b.crossed > len(payload)*11/10 {
			t.Errorf("send: %v; receive: %v; %d bytes crossed for %d", send.err, receive.err, b.crossed, len(payload))
		}
	})
}

func TestAbortsHarmNoBystander(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		for _, samePeers := range []bool{true, false} {
			w, a, b := pair(t, tcp(tr))
			aborter := a
			if !samePeers {
				aborter = w.addHost(tcp(tr))
			}
			bystander := w.open(a, b).load(10, 1, sized(1000_000))
			b.rate = 100e6
			for aborts := 0; !bystander.complete(); aborts++ {
				doomed := w.connect(aborter, b, false).load(4, 1, sized(500_000))
				doomed.mayFail = true
				w.until(time.Second, "connect", doomed.out.Open)
				if w.run(30 * time.Millisecond); aborts == 1000 {
					t.Fatal("the bystander never finishes")
				}
				victim := pick(w, doomed.in, doomed.out)
				victim.Abort(wire.Closed, "aborted")
				w.until(time.Second, "the fence", victim.Quiet)
			}
			if replaced := a.hub.Counters.Replacements + b.hub.Counters.Replacements; replaced > 0 {
				t.Errorf("%d ports were replaced", replaced)
			}
		}
	})
}

func TestRailWithHeartbeatsButNoDataIsLeft(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr, 100, 100)
		f := endless(w.open(a, b))
		w.firewalled[way{a.index, b.index, 1}] = true
		w.run(30 * time.Second)
		if f.longestStall > 3*time.Second || len(a.warnings) == 0 || !strings.Contains(a.warnings[0], "no data does") {
			t.Errorf("stalled for %v; warnings: %q", f.longestStall, a.warnings)
		}
		if got := share(a, 0, time.Second); got != 1 {
			t.Errorf("the working rail has %.2f of the bytes", got)
		}
	})
}

func TestLargePacketsThatVanishAreNamed(t *testing.T) {
	for _, rails := range [][]uint32{{100}, {100, 100}} {
		w, a, b := pair(t, connected, rails...)
		f := w.open(a, b)
		w.mtu[way{a.index, b.index, 0}] = 600
		a.send(f.out, 0, noise[:2000])
		receive := b.receive(f.in, b.room(0, 2000))
		if w.until(peerTimeout, "end", func() bool { return receive.done }); len(rails) == 1 {
			wantFailure(t, receive.err, wire.PeerLost, "MTU")
		} else if receive.err != nil {
			t.Error(receive.err)
		}
		if len(a.warnings) != 1 || !strings.Contains(a.warnings[0], "MTU") {
			t.Errorf("warnings: %q", a.warnings)
		}
	}
}

func TestMendedRailIsBackUnderLightTraffic(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr, 100, 100)
		f := w.open(a, b)
		burst := func() (onSecond bool) {
			before := a.hub.Counters.Pieces[1].BytesSent
			w.until(2*time.Second, "transfer", f.load(1, 1, sized(100_000)).complete)
			return a.hub.Counters.Pieces[1].BytesSent > before
		}
		restore := w.cutBoth(a, b, 1)
		for range 5 {
			burst()
			w.run(3 * time.Second)
		}
		restore()
		if w.run(5 * time.Second); !burst() {
			t.Error("the rail is still unused")
		}
		w.finish()
	})
}

func TestProvenDeathIsReportedAtOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		tr.refusals = true
		for _, cutRail := range []bool{false, true} {
			w, a, b := pair(t, tr, 100, 100)
			receive := a.receive(w.open(b, a).in, a.room(0, 50_000))
			if w.run(time.Second); cutRail {
				w.cutBoth(a, b, 1)
			}
			b.kill()
			took := w.until(peerTimeout, "fail", func() bool { return receive.done })
			if wantFailure(t, receive.err, wire.PeerLost, "host1"); (took < time.Second) == cutRail {
				t.Errorf("with a rail cut: %v; it took %v", cutRail, took)
			}
		}
	})
}

// A connection that has backed off during an outage would bring no refusal for as long again.
func TestDeathJustAfterAnOutageIsReportedAtOnce(t *testing.T) {
	tr := connected
	tr.refusals = true
	w, a, b := pair(t, tr, 100, 100)
	f := w.open(b, a)
	restore := w.cutBoth(a, b, 1)
	w.run(5 * time.Second)
	restore()
	w.run(simTick)
	b.kill()
	receive := a.receive(f.in, a.room(0, 50_000))
	w.until(time.Second, "fail", func() bool { return receive.done })
	wantFailure(t, receive.err, wire.PeerLost, "host1")
}

// The sender is done and has its buffer back, so only its record can tell the receiver.
func TestLostCompletionOfAFinishedSend(t *testing.T) {
	for _, tr := range []traits{rdma, connected} {
		for _, senderCloses := range []bool{false, true} {
			w, a, b := pair(t, tr)
			f := w.open(a, b)
			receive := b.receive(f.in, b.room(0, 20_000))
			w.run(simTick)
			b.events.Landed = func(int, uint32, uint32) {}
			send := a.send(f.out, 0, noise[:10_000])
			if w.until(time.Second, "send", func() bool { return send.done }); senderCloses {
				f.out.Abort(wire.Closed, "closed")
			}
			w.until(3*time.Second, "receive", func() bool { return receive.done })
			if got := receive.buffers[0]; send.err != nil || receive.err != nil || !bytes.Equal(got.bytes[:got.length], noise[:10_000]) {
				t.Errorf("send: %v; receive of %d bytes: %v", send.err, got.length, receive.err)
			}
			w.finish()
		}
	}
}

// On a slow lane, a crowd puts the round off for longer than the peer timeout. Then the crowd goes away.
func TestLostCompletionOnACrowdedRailGetsItsRound(t *testing.T) {
	for crowd := 4 * time.Second; crowd < 7*time.Second; crowd += 250 * time.Millisecond {
		w, a, b := pair(t, rdma)
		f, back := w.open(a, b), w.open(b, a)
		w.until(time.Second, "transfer", f.load(1, 1, sized(10_000)).complete)
		f.out.session.lanes[0].took, w.weather.lostCompletion = time.Second, 1
		send, _ := a.send(f.out, 0, noise[:10_000]), b.receive(f.in, b.room(0, 10_000))
		w.run(simTick)
		w.weather.lostCompletion = 0
		for end := w.now + crowd; w.now < end; w.run(100 * time.Millisecond) {
			w.until(time.Second, "transfer", back.load(1, 1, sized(10_000)).complete)
		}
		if w.until(time.Minute, "send", func() bool { return send.done }); send.err != nil {
			t.Errorf("after a crowd of %v: %v", crowd, send.err)
		}
	}
}

// EFA before libfabric 2.5 takes seconds to close a port on a cut link, and one such close can follow another.
func TestPortsThatAreSlowToCloseFailNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		w, a, b := pair(t, tr, 100, 100)
		f := w.open(a, b)
		w.until(time.Second, "transfer", f.load(2, 1, sized(200_000)).complete)
		a.slowClose, b.slowClose = 5*time.Second, 5*time.Second
		f.load(4, 1, sized(200_000))
		for i, h := range []*host{a, b, a} {
			h.hub.PortFailed(i % 2)
			w.run(4 * time.Second)
		}
		w.until(time.Minute, "transfer", f.complete)
	})
}

// A sender that has used its allowance posts nothing, whatever its link last said.
func TestWaitForAnAllowanceIsNoStall(t *testing.T) {
	tr := rdma
	tr.landingRoom, tr.maxPiece = 64, 1024
	w, a, b := pair(t, tr)
	f := w.open(a, b)
	landed := b.events.Landed
	b.events.Landed = func(int, uint32, uint32) {}
	f.load(1, 1, sized(200_000))
	w.run(5 * simTick)
	f.out.session.lanes[0].refusing = true
	if w.run(time.Second); a.hub.Counters.Replacements > 0 {
		t.Errorf("the sender replaced its port: %q", a.log)
	}
	// The receiver has lost those completions, so only a round renews the allowance.
	b.events.Landed = landed
	w.until(peerTimeout/2, "transfer", f.complete)
}

// Where a round starts a message again, one for each wait on the allowance would never let it finish.
func TestMessageThatStartsAgainOutlastsASmallAllowance(t *testing.T) {
	tr := rdma
	tr.landingRoom, tr.maxPiece, tr.endsEarly = 4, 1024, true
	w, a, b := pair(t, tr)
	f := w.open(a, b)
	w.weather.delay = 20 * time.Millisecond
	f.load(1, 1, sized(600_000))
	w.run(3 * time.Second)
	a.hub.PortFailed(0)
	w.until(time.Minute, "transfer", f.complete)
}

func TestSendersAreHeldToTheReceiversQueue(t *testing.T) {
	tr := rdma
	tr.landingRoom, tr.maxPiece = 256, 1024
	w := newWorld(t, 1)
	to := w.addHost(tr)
	for range 20 {
		w.open(w.addHost(tr), to)
	}
	for _, f := range w.flows {
		f.load(4, 1, sized(200_000)).sendRate = 0
	}
	w.run(simTick)
	to.frozen = true
	for _, f := range w.flows {
		f.sendRate = 1
	}
	w.run(2 * time.Second) // the transport fails the test at an overrun
	if to.frozen = false; to.unpolled == 0 {
		t.Fatal("nothing was written")
	}
	for _, f := range w.flows {
		w.until(time.Minute, "transfer", f.complete)
	}
}

func TestMessageTakesAnOfferAndItsPieces(t *testing.T) {
	tr := rdma
	tr.eagerMax, tr.maxPiece = -1, 1<<20
	for size, want := range map[int]float64{64: 2, 512 << 10: 5} {
		w, a, b := pair(t, tr, 100, 100, 100, 100)
		f, before := w.open(a, b), a.operations+b.operations
		const count = 200
		for range count {
			send, receive := a.send(f.out, 0, noise[:size]), b.receive(f.in, b.room(0, 512<<10))
			w.until(time.Second, "transfer", func() bool { return send.done && receive.done })
		}
		if each := float64(a.operations+b.operations-before) / count; each < want || each > 1.05*want {
			t.Errorf("%d bytes took %.2f operations", size, each)
		}
	}
}

func TestTheFrameThatStandsForAReceiptRidesWithTheNextOffer(t *testing.T) {
	tr := connected
	tr.sockets = false // pieces land at a host that is frozen
	w, a, b := pair(t, tr)
	f := w.open(a, b)
	post := func() *request { return b.receive(f.in, b.room(0, 20_000)) }
	transfer := func(receive *request) (send *request, packets int) {
		send, packets = a.send(f.out, 0, noise[:10_000]), b.operations
		for end := w.now + time.Second; !receive.done && w.now < end; w.step() {
			b.frozen = true // so that its turns can be taken one by one
			b.Step()
			b.hub.SendDue()
			b.collect()
		}
		return send, b.operations - packets
	}
	first, second := post(), post()
	w.run(4 * simTick)
	send, packets := transfer(first)
	third, before := post(), b.operations
	if b.hub.SendDue(); packets != 0 || b.operations != before+1 {
		t.Errorf("the receiver sent %d packets before its next post, and %d after", packets, b.operations-before)
	}
	w.until(receiptDelay/2, "end the send", func() bool { return send.done })

	send, _ = transfer(second)
	b.hub.SendDue()
	w.until(receiptDelay/2, "end the send with no offer to ride with", func() bool { return send.done })

	send, _ = transfer(third)
	w.until(receiptDelay/2, "end the send although the receiver calls no more", func() bool { return send.done })
	b.frozen = false
	w.finish()
}

func TestPiecesAreAlignedAndFollowTheSpeeds(t *testing.T) {
	tr := rdma
	tr.maxPiece = 1 << 20
	for _, size := range []int{10_001, 500_001} {
		w, a, b := pair(t, tr, 100, 300)
		f := w.open(a, b).load(400, 1, sized(size))
		w.until(time.Minute, "transfer", func() bool {
			for _, rail := range a.hub.rails {
				for op := range rail.ops.Limit() {
					if offset := rail.ops.Get(op).offset; offset%alignment != 0 {
						t.Fatalf("a piece starts at %d", offset)
					}
				}
			}
			return f.complete()
		})
		if got := float64(a.hub.Counters.Pieces[1].BytesSent) / float64(400*size); got < 0.72 || got > 0.78 {
			t.Errorf("of messages of %d bytes, the faster rail took %.2f", size, got)
		}
	}
}

func TestCancelledSendLeavesTheConnectionAlone(t *testing.T) {
	eachProtocol(t, func(t *testing.T, tr traits) {
		// The receive is posted before the announcement, between it and the withdrawal, or after both.
		for early := range 3 {
			t.Run(fmt.Sprint(early), func(t *testing.T) {
				w, a, b := pair(t, tr)
				f := w.establish(w.connect(a, b, true))
				w.until(time.Second, "transfer", f.load(2, 1, sized(10_000)).complete)
				var receive *request
				post := func(now bool) {
					if now {
						receive = b.post(f.in, Peek, b.room(AnyTag, 20_000))
					}
				}
				post(early == 0)
				cancelled := a.send(f.out, 7, noise[:10_000])
				if a.hub.SendDue(); early > 0 {
					w.run(simTick)
				}
				post(early == 1)
				if !f.out.Cancel(&cancelled.Request) {
					t.Fatal("the send goes on")
				}
				w.run(simTick)
				post(early == 2)
				send := a.send(f.out, 8, noise[1:15_000])
				w.until(time.Second, "transfer", func() bool { return send.done && receive.done })
				if got := receive.buffers[0]; send.err != nil || got.tag != 8 || !bytes.Equal(got.bytes[:got.length], noise[1:15_000]) {
					t.Errorf("send: %v; receive of %d bytes with tag %d: %v", send.err, got.length, got.tag, receive.err)
				}
				w.finish()
			})
		}
	})
}

func TestFlushReadsOnTheRailsThatWrote(t *testing.T) {
	tr := rdma
	tr.maxPiece = 1 << 20
	w, a, b := pair(t, tr, 100, 100, 100)
	f := w.open(a, b)
	w.until(time.Second, "transfer", f.load(1, 1, sized(10_000)).complete)
	flush := func() *request {
		r := b.post(f.in, Flush, &buffer{bytes: make([]byte, 8), device: true})
		w.until(2*time.Second, "flush", func() bool { return r.done })
		return r
	}
	if r := flush(); r.err != nil || b.readBacks.Len() != 1 {
		t.Errorf("read on rails %b: %v", b.readBacks, r.err)
	}
	w.until(time.Second, "transfer", f.load(1, 1, sized(500_000)).complete)
	if r := flush(); r.err != nil || b.readBacks.Len() != 3 {
		t.Errorf("read on rails %b: %v", b.readBacks, r.err)
	}

	w, a, b = pair(t, tr)
	f, b.readError = w.open(a, b), errors.New("no answer")
	wantFailure(t, flush().err, wire.Fabric, "flush GPU memory", "nic0")
	w.finish()
}
