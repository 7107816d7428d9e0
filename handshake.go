package weft

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/wire"
)

// Both ends of a handshake take the same steps over the TCP stream. First they swap hellos. Then
// each listens on a device, they swap handles, dial each other, and swap how that went. They try
// this on shared memory if both have it, and otherwise, or if it fails, on the network.

type hello struct {
	Memory string // see rings.Identity
}

type status struct {
	Handle []byte      `json:",omitempty"`
	Error  record.Text `json:",omitempty"`
}

type handshake struct {
	ctx    context.Context
	rt     *Runtime
	stream net.Conn
}

func (h handshake) run(o connOptions) (*Conn, error) {
	var ours hello
	if !o.chosen {
		ours.Memory, o.device = h.rt.identity, h.rt.carrierOf(h.stream.LocalAddr())
	}
	theirs, err := swap(h.stream, ours)
	if err != nil {
		return nil, err
	}
	if ours.Memory == "" || ours != theirs {
		return h.over(o.device)
	}
	c, sharedErr := h.over(sharedMemory)
	if sharedErr == nil || h.cutShort(sharedErr) {
		return c, sharedErr
	}
	// The failure is not remembered, since it may be this peer's alone, or pass.
	if c, err = h.over(o.device); err == nil {
		h.warnOfFallback(sharedErr)
	}
	return c, err
}

// fallbackPeriod is the least time between two warnings that shared memory has failed. A process
// that can never make rings would otherwise fill its log and its peers'.
const fallbackPeriod = 10 * time.Second

func (h handshake) warnOfFallback(cause error) {
	now, last := time.Now(), h.rt.lastFallback.Load()
	if (last == nil || now.Sub(*last) >= fallbackPeriod) && h.rt.lastFallback.CompareAndSwap(last, &now) {
		h.rt.log.Warn("shared memory has failed for a connection, so it uses the network", "peer", h.stream.RemoteAddr(), "error", cause)
	}
}

func (h handshake) cutShort(err error) bool {
	_, broken := errors.AsType[*streamError](err)
	return broken || h.ctx.Err() != nil
}

// over tries one device, or tells the peer why it cannot. Unless the stream
// itself fails, it succeeds at both ends or at neither.
func (h handshake) over(device int) (*Conn, error) {
	var handle []byte
	listener, err := h.rt.engine.Listen(owner, device)
	if err == nil {
		defer listener.Close()
		handle = listener.Handle()
	}
	theirs, swapErr := swap(h.stream, report(handle, err))
	if err = verdict(swapErr, err, theirs); err != nil {
		return nil, err
	}

	// The peer's report is read meanwhile: if it has failed, it will never dial.
	ctx, giveUp := context.WithCancel(h.ctx)
	defer giveUp()
	var outcome status
	heard := make(chan error, 1)
	go func() {
		var err error
		if outcome, err = record.Read[status](h.stream, record.Small); err != nil || outcome.Error != "" {
			giveUp()
		}
		heard <- err
	}()
	out, in, err := pair(ctx, h.rt.engine, device, listener, theirs.Handle)
	swapErr = record.Write(h.stream, report(nil, err))
	swapErr = streamFailure(<-heard, swapErr)
	if errors.Is(err, context.Canceled) && outcome.Error != "" {
		err = nil // the peer's failure cancelled this end's attempt, so it is the one to report
	}
	if err = verdict(swapErr, err, outcome); err == nil {
		return &Conn{rt: h.rt, device: h.rt.device(device), local: h.stream.LocalAddr(), remote: h.stream.RemoteAddr(),
			engine: out.Engine(), out: half{Conn: out}, in: half{Conn: in}}, nil
	}
	for _, c := range []*endpoint.Conn{out, in} {
		if c != nil {
			c.Close()
		}
	}
	return nil, err
}

// pair dials the peer and accepts its call. It returns what it has opened, even with an error.
func pair(ctx context.Context, engine tree, device int, l *endpoint.Listener, handle []byte) (out, in *endpoint.Conn, err error) {
	if out, err = engine.Dial(owner, device, handle, endpoint.DialOptions{Announce: true}); err != nil {
		return nil, nil, err
	}
	for dialled, knocked := out.Ready(), l.Ready(); err == nil && (dialled != nil || in == nil); {
		out.Engine().HandOver()
		select {
		case <-dialled:
			dialled = nil
			_, err = out.Established()
		case <-knocked:
			if in, err = l.Accept(); in != nil {
				knocked = nil
			}
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err == nil && in.Engine() != out.Engine() {
		err = &wire.Error{Kind: wire.Internal, Cause: "the domain was restarted while connecting"}
	}
	return out, in, err
}

func report(handle []byte, err error) status {
	if err != nil {
		return status{Error: record.Text(err.Error())}
	}
	return status{Handle: handle}
}

func verdict(swapErr, ours error, theirs status) error {
	switch {
	case swapErr != nil:
		return swapErr
	case ours == nil && theirs.Error != "":
		return fmt.Errorf("could not connect: %s", theirs.Error)
	}
	return ours
}

// swap writes and reads at once, as a stream need not have a buffer.
func swap[T any](stream net.Conn, ours T) (T, error) {
	written := make(chan error, 1)
	go func() { written <- record.Write(stream, ours) }()
	theirs, err := record.Read[T](stream, record.Small)
	if err != nil {
		_ = stream.SetWriteDeadline(time.Now())
	}
	return theirs, streamFailure(err, <-written)
}

// A streamError is a failure of the TCP stream itself. It ends the handshake, whereas after any
// other error the next device is tried.
type streamError struct{ failure }

func streamFailure(read, write error) error {
	switch err := cmp.Or(read, write); {
	case err == nil:
		return nil
	case errors.Is(err, record.ErrForeign):
		return &streamError{failure{text: err.Error()}}
	default:
		return &streamError{failure{ErrPeerClosed, "hung up while connecting: " + err.Error()}}
	}
}
