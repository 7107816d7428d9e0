package weft_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/weft/weft"
)

const large = 3 << 20

func TestMessagesOfUnknownLengthGoBothWays(t *testing.T) {
	onEachProvider(t, func(r rig) {
		client, server := r.connect()
		for _, size := range []int{0, 1, 8192, 8193, 100_000, large} {
			r.works(client, server, size)
			r.works(server, client, size)
		}
	})
}

func TestTagsAreQueuesOfTheirOwn(t *testing.T) {
	onEachProvider(t, func(r rig) {
		client, server := r.connect()
		sizes := []int{10, 50_000, 20, 30, 60_000, 0}
		var sends []*weft.Request
		for i, size := range sizes {
			sends = append(sends, client.StartSend(uint64(i%2), make([]byte, size)))
		}
		buf := make([]byte, 1<<16)
		for step, i := range []int{1, 3, 0, 2, 4, 5} {
			tag := uint64(i % 2)
			if step >= 2 {
				tag = weft.AnyTag
			}
			received := server.StartRecv(tag, buf)
			if n := r.wait(received); n != sizes[i] || received.Tag() != uint64(i%2) {
				r.Fatalf("step %d: got %d bytes with tag %d, want message %d", step, n, received.Tag(), i)
			}
		}
		for _, sent := range sends {
			r.wait(sent)
		}
		if client.Send(r.ctx, weft.AnyTag, nil) == nil {
			r.Error("a message was sent with AnyTag")
		}
	})
}

func TestShortBufferLosesNothing(t *testing.T) {
	client, server := newRig(t).connect()
	if err := client.Send(t.Context(), 1, []byte("twelve bytes")); err != nil {
		t.Fatal(err)
	}
	buf := make([]byte, 12)
	_, err := server.Recv(t.Context(), 1, buf[:5])
	if long, ok := errors.AsType[*weft.SizeError](err); !ok || *long != (weft.SizeError{Tag: 1, Size: 12, Limit: 5}) {
		t.Fatalf("got %v", err)
	}
	if _, err := server.Recv(t.Context(), 1, buf); err != nil || string(buf) != "twelve bytes" {
		t.Fatalf("got %q, %v", buf, err)
	}
}

func briefly(r rig, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, d)
	r.Cleanup(cancel)
	return ctx
}

func TestCancellingAWaitingReceiveIsHarmless(t *testing.T) {
	onEachProvider(t, func(r rig) {
		client, server := r.connect()
		buf := make([]byte, large)
		_, err := server.Recv(briefly(r, 20*time.Millisecond), 77, buf)
		r.is(err, context.DeadlineExceeded)
		_, err = weft.WaitAny(briefly(r, 20*time.Millisecond), server.StartRecv(77, buf), server.StartRecv(weft.AnyTag, buf[:9]))
		r.is(err, context.DeadlineExceeded)
		r.works(client, server, large)
		if !bytes.Equal(buf, make([]byte, large)) {
			r.Error("a cancelled receive was written to")
		}
	})
}

func TestCancellingAnUnmatchedSendKeepsItsConnection(t *testing.T) {
	onEachProvider(t, func(r rig) {
		client, server := r.connect()
		r.is(client.Send(briefly(r, 20*time.Millisecond), 1, make([]byte, large)), context.DeadlineExceeded)
		r.must(client.Send(r.ctx, 1, []byte("next")))
		got, err := server.RecvMessage(r.ctx, 1)
		if r.must(err); string(got.Data) != "next" {
			r.Errorf("got %d bytes", len(got.Data))
		}
		r.works(client, server, large)
	})
}

func TestMemoryIsLeftAloneAfterCancellingMidTransfer(t *testing.T) {
	onEachProvider(t, func(r rig) {
		const size = 32 << 20
		data, buf, zeros := bytes.Repeat([]byte{1}, size), make([]byte, size), make([]byte, size)
		for _, delay := range []time.Duration{200 * time.Microsecond, 3 * time.Millisecond} {
			client, server := r.connect()
			sent := client.StartSend(1, data)
			if _, err := server.Recv(briefly(r, delay), 1, buf); err != nil {
				r.is(err, context.DeadlineExceeded)
			}
			clear(buf)
			_, _ = sent.Wait(briefly(r, 100*time.Millisecond)) // any outcome is possible
			if !bytes.Equal(buf, zeros) {
				r.Fatal("the buffer was written to after Recv had returned")
			}
		}
	})
}

func TestWaitAnyAcrossConnections(t *testing.T) {
	r := newRig(t)
	var clients []*weft.Conn
	var requests []*weft.Request
	for range 3 {
		client, server := r.connect()
		clients, requests = append(clients, client), append(requests, server.StartRecv(1, make([]byte, 8)))
	}
	for _, want := range []int{2, 0, 1} {
		if requests[want].Done() {
			t.Fatal("done before its message was sent")
		}
		r.must(clients[want].Send(r.ctx, 1, make([]byte, want)))
		got, err := weft.WaitAny(r.ctx, requests...)
		if r.must(err); got != want || !requests[got].Done() || r.wait(requests[got]) != want {
			t.Fatalf("got request %d, want %d", got, want)
		}
		requests[got] = nil
	}
	if i, err := weft.WaitAny(r.ctx, requests...); i != -1 || err == nil {
		t.Fatalf("with nothing to wait for: %d, %v", i, err)
	}
}

func TestManyGoroutinesShareAConnection(t *testing.T) {
	onEachProvider(t, func(r rig) {
		client, server := r.connect()
		var all sync.WaitGroup
		for tag := range uint64(16) {
			message := func(i int) []byte { return bytes.Repeat(fmt.Append(nil, tag, i), i*i*8) }
			all.Go(func() {
				for i := range 30 {
					if err := client.Send(r.ctx, tag, message(i)); err != nil {
						r.Error(err)
					}
				}
			})
			all.Go(func() {
				for i := range 30 {
					if m, err := server.RecvMessage(r.ctx, tag); err != nil || !bytes.Equal(m.Data, message(i)) {
						r.Errorf("tag %d, message %d: %v", tag, i, err)
					}
				}
			})
		}
		all.Wait()
	})
}

func TestFullConnectionRefusesRequestsAndHoldsCalls(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	first := server.StartRecv(1, nil)
	for range 4095 {
		server.StartRecv(2, make([]byte, 1))
	}
	_, err := server.StartRecv(3, nil).Wait(r.ctx)
	r.is(err, weft.ErrTooManyRequests)
	held := make(chan error)
	go func() { _, err := server.Recv(r.ctx, 3, nil); held <- err }()
	r.must(errors.Join(client.Send(r.ctx, 3, nil), client.Send(r.ctx, 1, nil)))
	r.wait(first)
	r.must(<-held)

	// Requests that nobody waits for must not leave memory pinned, which would be fatal.
	r.must(r.server.Close())
	runtime.GC()
	runtime.GC()
}

func TestCallOnAFullConnectionEndsWithItsPeer(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	for range 4096 {
		server.StartRecv(1, nil)
	}
	r.must(client.Close())
	_, err := server.Recv(r.ctx, 2, nil)
	r.is(err, weft.ErrPeerClosed)
}

// Were it collected, its pinned memory would crash the program.
func TestOnlyAClosedRuntimeIsCollected(t *testing.T) {
	rt, err := weft.Open(t.Context(), quiet)
	if err == nil {
		_, err = rt.Alloc(1)
	}
	if err != nil {
		t.Fatal(err)
	}
	forgotten := weak.Make(rt)
	runtime.GC()
	if rt = forgotten.Value(); rt == nil {
		t.Fatal("an open runtime was collected")
	}
	if err := rt.Close(); err != nil {
		t.Fatal(err)
	}
	if runtime.GC(); forgotten.Value() != nil {
		t.Error("a closed runtime is kept")
	}
}

func TestCloseDeliversWhatWasSentAndEndsWhatWaits(t *testing.T) {
	onEachProvider(t, func(r rig) {
		client, server := r.connect()
		waiting := make(chan error)
		go func() { _, err := client.Recv(r.ctx, 1, make([]byte, large)); waiting <- err }()
		r.must(client.Send(r.ctx, 1, []byte("last words")))
		r.must(r.client.Close())
		r.is(<-waiting, weft.ErrClosed)

		if m, err := server.RecvMessage(r.ctx, 1); err != nil || string(m.Data) != "last words" {
			r.Fatalf("got %q, %v", m.Data, err)
		}
		_, err := server.RecvMessage(r.ctx, 1)
		r.is(err, weft.ErrPeerClosed)
		_, err = r.client.Dial(r.ctx, r.listener.Addr().String())
		r.is(err, weft.ErrClosed)
		_, err = r.client.Alloc(1)
		r.is(err, weft.ErrClosed)
	})
}

func TestClosedBufferIsLeftAlone(t *testing.T) {
	onEachProvider(t, func(r rig) {
		for _, size := range []int{10, large} {
			client, server := r.connect()
			otherClient, otherServer := r.connect()
			sink, err := r.server.Alloc(size)
			r.must(err)
			pending, elsewhere := server.StartRecv(1, sink.Bytes()), otherServer.StartRecv(1, make([]byte, size))
			r.must(sink.Close())
			_, _ = client.StartSend(1, randomBytes(size)).Wait(r.ctx) // it may leave before the news arrives
			_, err = pending.Wait(r.ctx)
			if r.is(err, weft.ErrClosed); string(sink.Bytes()) != string(make([]byte, size)) {
				r.Errorf("a closed buffer of %d bytes was written to", size)
			}
			r.must(otherClient.Send(r.ctx, 1, randomBytes(size)))
			r.wait(elsewhere)
		}
	})
}

func TestBuffers(t *testing.T) {
	onEachProvider(t, func(r rig) {
		client, server := r.connect()
		source, err := r.client.Register(randomBytes(large))
		r.must(err)
		sink, err := r.server.Alloc(large)
		r.must(err)
		if _, err := r.server.Register(sink.Bytes()[5:9]); err == nil {
			r.Error("a buffer was registered twice")
		}
		if _, err := r.server.Alloc(-1); err == nil {
			r.Error("a negative size was allocated")
		}
		for _, at := range []int{large - 100, large / 2, 1} {
			sent := client.StartSend(1, source.Bytes()[at:])
			r.wait(server.StartRecv(1, sink.Bytes()[at:]))
			if r.wait(sent); !bytes.Equal(sink.Bytes()[at:], source.Bytes()[at:]) || sink.Bytes()[at-1] != 0 {
				r.Fatalf("wrong from offset %d", at)
			}
			if at == large/2 {
				r.must(sink.Close()) // and the last round uses it as an ordinary slice
			}
		}
	})
}

func TestSmallMessagesAllocateNothing(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	data := make([]byte, 64)
	if allocations := testing.AllocsPerRun(2000, func() {
		r.must(client.Send(r.ctx, 1, data))
		_, err := server.Recv(r.ctx, 1, data)
		r.must(err)
	}); allocations >= 1 {
		t.Errorf("%v allocations for each message", allocations)
	}
}
