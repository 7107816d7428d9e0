package flow

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/transport/rings"
	"github.com/weft/weft/internal/wire"
)

// crowd is what else a connection's hubs hold while its messages are timed.
type crowd struct{ pending, tags, idle int }

// bench is two hubs on real rings, both turned by one thread, so that what is timed is their own work.
type bench struct {
	*testing.B
	from, to *Hub
	out, in  *Conn
	receives []Request // all posted; the oldest is at next
	next     int
	send     Request
	memory   [8]byte
}

func newBench(b *testing.B, c crowd, announces bool) *bench {
	open := func() *Hub {
		h, err := Open(Config{Open: rings.Open, Random: rand.Uint64, Log: func(slog.Level, string) {}, EagerMax: 8192})
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = h.transport.Close() })
		return h
	}
	r := &bench{B: b, from: open(), to: open(), receives: make([]Request, c.pending)}
	listener, encoded, _ := r.to.Listen()
	handle, _ := wire.ParseHandle(encoded)
	for range 1 + c.idle {
		for r.out, _ = r.from.Dial(handle, announces); !r.out.Open(); r.turn() {
			if accepted, _ := listener.Accept(); accepted != nil {
				r.in = accepted
			}
		}
	}
	for i := range r.receives {
		r.post(&r.receives[i], r.in, Recv, uint64(i%c.tags))
	}
	return r
}

func (r *bench) post(request *Request, c *Conn, op Op, tag uint64) {
	request.Connection, request.Op, request.Count = c.ID(), op, 1
	request.Buffers[0] = Buffer{Data: unsafe.Pointer(&r.memory), Size: uint64(len(r.memory)), Tag: tag}
	request.Begin()
	c.hub.Submit(request)
}

func (r *bench) turn() {
	for _, h := range [...]*Hub{r.from, r.to} {
		h.transport.Step()
		h.SendDue()
	}
}

// pass fills the oldest receives one by one, posts each again, and returns the time taken.
func (r *bench) pass(count int) time.Duration {
	start := time.Now()
	for range count {
		receive := &r.receives[r.next]
		tag := receive.Buffers[0].Tag
		r.post(&r.send, r.out, Send, tag)
		for sent, received := false, false; !sent || !received; {
			r.turn()
			sent, _ = r.send.Result()
			received, _ = receive.Result()
		}
		r.post(receive, r.in, Recv, tag)
		r.next = (r.next + 1) % len(r.receives)
	}
	if r.in.Err() != nil {
		r.Fatal(r.in.Err())
	}
	return time.Since(start)
}

// BenchmarkGrowth reports what a message costs in a crowd, as a ratio to its cost
// without one in the same round.
func BenchmarkGrowth(b *testing.B) {
	const messages = 2 * MaxRequests
	for _, matcher := range []string{"sender", "receiver"} {
		for _, c := range []struct {
			name         string
			small, large crowd
		}{
			{"4096 pending", crowd{1, 1, 10}, crowd{MaxRequests, 1, 10}},
			{"2000 tags", crowd{2000, 1, 10}, crowd{2000, 2000, 10}},
			{"10000 idle connections", crowd{1, 1, 10}, crowd{1, 1, 10_000}},
		} {
			b.Run("the "+matcher+" matches/"+c.name, func(b *testing.B) {
				small, large := newBench(b, c.small, matcher == "receiver"), newBench(b, c.large, matcher == "receiver")
				var ratios, costs []float64
				for b.Loop() {
					base := small.pass(messages)
					ratios, costs = append(ratios, float64(large.pass(messages))/float64(base)), append(costs, float64(base)/messages)
				}
				b.ReportMetric(median(ratios), "ratio")
				b.ReportMetric(median(costs), "ns/op")
			})
		}
	}
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}
