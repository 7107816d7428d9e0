package endpoint

import (
	"errors"
	"log/slog"
	"syscall"
	"time"

	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/transport/rings"
	"github.com/weft/weft/internal/wire"
)

// Data moves about twice as fast through a large ring. Only a port's first few
// are large, as a host's ranks may all talk to each other.
const (
	smallRing  = 128 << 10
	largeRing  = 1 << 20
	largeRings = 16
)

// ringPort is a port, and a ring to each address that it sends to.
type ringPort struct {
	*rings.Hub
	complain func(error)
	ringSize int // of its first rings
	stamp    uint32
	outboxes queue.Table[*outbox]
}

func (s *shared) openPort(ringSize int, deliver func([]byte)) (*ringPort, error) {
	port, err := rings.Listen(func(uint64) rings.Sink {
		return func(record []byte) bool { deliver(record); return true }
	}, s.complain)
	if err != nil {
		return nil, err
	}
	s.lastStamp++
	return &ringPort{Hub: port, complain: s.complain, ringSize: ringSize, stamp: s.lastStamp}, nil
}

// complain names the cause of what a peer sees only as loss. The protocol tries again.
func (s *shared) complain(err error) {
	if errors.Is(err, rings.ErrGone) || time.Since(s.lastComplaint) < logPeriod {
		return
	}
	s.lastComplaint = time.Now()
	text := "cannot " + err.Error()
	if errors.Is(err, syscall.EMFILE) {
		text += "; raise ulimit -n"
	}
	s.journal.record(slog.LevelWarn, text)
}

func (p *ringPort) resolve(route *wire.Route) (*outbox, error) {
	if route.Stamp == p.stamp {
		if o := p.outboxes.Get(route.Slot); !o.Closed() {
			return o, nil
		}
		p.forget(route)
	}
	size := p.ringSize
	if p.outboxes.Len() >= largeRings {
		size = smallRing
	}
	w, err := p.Dial(route.Address, 0, size)
	if err != nil {
		p.complain(err)
		return nil, err
	}
	o := &outbox{Writer: w}
	route.Slot, route.Stamp = p.outboxes.Add(o), p.stamp
	return o, nil
}

func (p *ringPort) forget(route *wire.Route) {
	if p != nil && route.Stamp == p.stamp {
		p.outboxes.Take(route.Slot).Close()
		route.Stamp = 0
	}
}

func (p *ringPort) address() string {
	if p == nil {
		return ""
	}
	return p.Name()
}
