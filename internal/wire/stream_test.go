package wire

import (
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/transport"
)

// The simulator in package flow drives this package through every fault. What is
// here needs its insides.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// loop is a node that talks to itself over a link which loses and reorders.
type loop struct {
	transport.Transport
	random   *rand.Rand
	inFlight [][]byte
	heard    []uint32
}

type loopLink struct {
	transport.Link
	*loop
}

func (l *loop) Traits() transport.Traits            { return transport.Traits{MaxPacket: leastPacket} }
func (l *loop) Rails() []transport.Rail             { return []transport.Rail{{Address: "self"}} }
func (l *loop) FormatAddress(address string) string { return address }
func (l *loop) Link(int, string, transport.LinkEvents) transport.Link {
	return &loopLink{loop: l}
}

func (l *loopLink) Close() {}
func (l *loopLink) Renew() {}
func (l *loopLink) Send(packet []byte) error {
	if l.random.IntN(10) > 0 {
		l.inFlight = slices.Insert(l.inFlight, l.random.IntN(len(l.inFlight)+1), slices.Clone(packet))
	}
	return nil
}

func (l *loop) Deliver(_ uint8, from *Reader) bool {
	l.heard = append(l.heard, from.Uint32())
	return from.Take(uint64(from.Uint32())) != nil
}

func (l *loop) SendDue() bool       { return false }
func (l *loop) Handed()             {}
func (l *loop) Need() Need          { return Connected }
func (l *loop) Requests() int       { return 0 }
func (l *loop) End(*Error, Session) {}

// ticker settles which of a loop's two ticks its session has.
type ticker struct{ *loop }

func (ticker) Tick(time.Duration) {}

func TestFramesKeepTheirOrderAsTheNumbersWrap(t *testing.T) {
	l := &loop{random: rand.New(rand.NewPCG(1, 0))}
	n := NewNode(Config{Transport: l, NewSession: func(*Peer) Session { return ticker{l} }, Random: l.random.Uint64, Log: func(slog.Level, string) {}})
	encoded, _ := n.Handle(1)
	handle, _ := ParseHandle(encoded)
	p, _ := n.Reach(handle)
	const start, count = math.MaxUint32 - 20, 500
	p.acked, p.handed, p.expected, p.told, p.implied = start, start, start, start, start
	var sent []uint32
	for i := range uint32(count) {
		padding := l.random.IntN(3 * leastPacket)
		b := order.AppendUint32(order.AppendUint32(append(p.Reserve(9+padding), 1), i), uint32(padding))
		p.Commit(append(b, make([]byte, padding)...), Urgent)
		sent = append(sent, i)
	}
	for wall := BusyTick; len(l.heard) < count && wall < time.Hour; wall += BusyTick {
		arrived := l.inFlight
		l.inFlight = nil
		for _, packet := range arrived {
			n.Receive(0, packet)
		}
		n.Tick(wall)
		n.SendDue()
	}
	if !slices.Equal(l.heard, sent) || p.expected >= start || n.Counters.Resent == 0 {
		t.Errorf("heard %d of %d frames, or out of order; at number %d, after %d were sent again", len(l.heard), count, p.expected, n.Counters.Resent)
	}
}
