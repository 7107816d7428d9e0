package measure

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/job/rendezvous"
)

// controlRound marks the stream on which rank 0 gives its orders.
const controlRound = 0

// latencySize is the size of the messages by which a link's latency is measured.
const latencySize = 8

// hello opens a TCP stream between two ranks.
type hello struct {
	rendezvous.Credential
	Round int
}

// A call is a stream that another rank has opened for a round.
type call struct {
	stream net.Conn
	round  int
}

type order struct {
	Dismissed           bool
	Round, Peer, Device int
	Leads               bool // it dials and measures
	Options             MatrixOptions
}

type outcome struct {
	Latency           time.Duration
	Forward, Backward float64
	Error             string
}

// A member is a rank of a matrix.
type member struct {
	rt    *weft.Runtime
	table rendezvous.Table
	calls chan call
}

// obey tells rank 0 what rails there are, and then measures what it says.
func (m member) obey(ctx context.Context, control net.Conn) error {
	defer control.Close()
	defer record.Bind(ctx, control)()
	var rails []string
	for _, device := range m.rt.Devices() {
		rails = append(rails, device.Rails[0])
	}
	for err := record.Write(control, rails); ; {
		var o order
		if err == nil {
			o, err = record.Read[order](control, record.Small)
		}
		if err != nil {
			return fmt.Errorf("lost rank 0: %w", err)
		}
		if o.Dismissed {
			return nil
		}
		result, failure := m.measure(ctx, o)
		if failure != nil {
			result.Error = failure.Error()
		}
		err = record.Write(control, result)
	}
}

func (m member) measure(ctx context.Context, o order) (result outcome, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, o.Options.limit(), fmt.Errorf("not measured within %v", o.Options.limit()))
	defer cancel()
	defer func() { err = record.Cause(ctx, err) }()
	end, err := m.connect(ctx, o)
	if err != nil {
		return result, err
	}
	defer end.Close()
	if !o.Leads {
		return result, end.Follow(ctx)
	}

	size, duration := o.Options.Size, o.Options.Duration
	if err = end.Check(ctx, size); err != nil {
		return result, err
	}
	if result.Latency, _, err = end.Latency(ctx, latencySize, duration); err != nil {
		return result, err
	}
	if result.Forward, err = end.Rate(ctx, size, Outward, duration); err != nil {
		return result, err
	}
	if result.Backward, err = end.Rate(ctx, size, Inward, duration); err != nil {
		return result, err
	}
	result.Forward, result.Backward = result.Forward*float64(size), result.Backward*float64(size)
	return result, end.Finish(ctx)
}

func (m member) connect(ctx context.Context, o order) (_ *End, err error) {
	meeting, cancel := context.WithTimeout(ctx, o.Options.Timeout)
	defer cancel()
	var stream net.Conn
	if o.Leads {
		stream, err = m.dial(meeting, o.Peer, o.Round)
	} else {
		stream, err = m.accept(meeting, o.Round)
	}
	if err != nil {
		return nil, fmt.Errorf("meet rank %d over TCP: %w", o.Peer, err)
	}
	defer stream.Close()
	conn, err := m.rt.Connect(ctx, stream, weft.OnDevice(o.Device))
	if err != nil {
		return nil, err
	}
	return NewEnd(m.rt, conn), nil
}

func (m member) dial(ctx context.Context, rank, round int) (net.Conn, error) {
	if rank < 0 || rank >= len(m.table.Members) {
		return nil, record.ErrForeign
	}
	return m.table.Members[rank].Call(ctx, 0, hello{rendezvous.Credential{Secret: m.table.Secret}, round})
}

// answer hands the calls of other ranks to accept, until stop is called.
func (m member) answer(listener net.Listener) (stop func()) {
	open, cancel := context.WithCancel(context.Background())
	var answering sync.WaitGroup
	answering.Go(func() {
		rendezvous.Answer(open, listener, m.table.Secret, func(stream net.Conn, h hello) (kept bool) {
			select {
			case m.calls <- call{stream, h.Round}:
				return true
			case <-open.Done():
				return false
			}
		})
	})
	return func() {
		cancel()
		_ = listener.Close()
		answering.Wait()
	}
}

// accept passes over callers from rounds that were given up.
func (m member) accept(ctx context.Context, round int) (net.Conn, error) {
	for {
		select {
		case c := <-m.calls:
			if c.round == round {
				return c.stream, nil
			}
			_ = c.stream.Close()
		case <-ctx.Done():
			return nil, record.Ended(ctx)
		}
	}
}
