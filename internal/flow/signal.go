package flow

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/base/handoff"
	"github.com/weft/weft/internal/wire"
)

// A signal is a frame, so it arrives exactly once. It leaves together with its put and may
// overtake it. Waiting for the sender's completions would not help, since they say nothing of
// the order in which two NICs write to the target's memory. So a signal takes effect only once
// the target has itself seen its put, and every earlier put on the connection, arrive.
//
// If the sender gives a put up, the signals that it has posted since are never added. Those
// that it posts after the put has failed do not cover it, and nor does any signal cover a put
// whose window the target has closed.

const signalSize = 8

// signal is an addition to a word of a window.
type signal struct {
	window        uint64 // 0: there is no signal
	offset, value uint64
}

func (c *Conn) checkSignal(t *Transfer) *wire.Error {
	s, far := c.session, c.remote(t.SignalWindow)
	switch {
	case far == nil:
		return s.revoked(t.SignalWindow)
	case far.rights&MaySignal == 0:
		return s.peer.Failure(wire.BadArgument, fmt.Sprintf(
			"its window %#x takes no signals: it is read-only, not aligned to %d bytes, or GPU memory that its CPU cannot reach", far.id, signalSize))
	case t.SignalOffset%signalSize != 0 || !within(t.SignalOffset, signalSize, far.size):
		return s.peer.Failure(wire.BadArgument, fmt.Sprintf(
			"a signal at offset %d is not an aligned word of its window of %d bytes", t.SignalOffset, far.size))
	}
	return nil
}

func (c *Conn) sendSignal(m *message, t *Transfer) {
	b := order.AppendUint64(c.frameFor(signalFrame, m, 3*8), t.SignalWindow)
	c.session.peer.Commit(order.AppendUint64(order.AppendUint64(b, t.SignalOffset), t.SignalValue), wire.Urgent)
	c.session.peer.Linger()
}

func (s *session) onSignal(r *wire.Reader) bool {
	c, _, number := s.inbound.get(r.Uint32()), r.Uint32(), r.Uint32()
	sig := signal{r.Uint64(), r.Uint64(), r.Uint64()}
	if r.Bad() || c == nil || c.err != nil {
		return true
	}
	if c.sided == nil {
		return false
	}
	if w := c.writableWindow(sig.window); w != nil && (w.rights()&MaySignal == 0 || sig.offset%signalSize != 0 || !w.contains(sig.offset, signalSize)) {
		return false
	}
	if puts := &c.sided.puts; puts.Len() == 0 || before(number, (*puts.At(0)).number) {
		c.add(sig) // the put has overtaken its signal
		return true
	}
	// Tickets are used in order, so the put is among the first.
	for i := range c.sided.puts.Len() {
		if m := *c.sided.puts.At(i); m.number == number {
			m.signal = sig
			return true
		}
	}
	return false
}

// add applies a signal, unless there is none or its window has been closed.
func (c *Conn) add(sig signal) {
	if sig.window == 0 {
		return
	}
	switch w := c.writableWindow(sig.window); {
	case w == nil || w.closing:
	case w.options.Add != nil:
		w.options.Add(sig.offset, sig.value)
	default:
		handoff.Give()
		atomic.AddUint64((*uint64)(unsafe.Add(w.data(), sig.offset)), sig.value)
	}
}

var errUncovered = &wire.Error{Kind: wire.Closed, Cause: "an earlier put, which its signal covers, was given up"}

// failQueuedSignals fails the queued puts from first on that have signals, because the sender
// has given up a put before them.
func (c *Conn) failQueuedSignals(first *message) {
	for m := range (&list{first: first}).all() {
		if m.request.Transfer.SignalWindow != 0 {
			c.complete(m, errUncovered)
		}
	}
}

// forgetSignals is the target's part of that. Frames keep their order, so when the end frame of
// such a put comes, the signals that had left by then wait in the records behind it.
func (c *Conn) forgetSignals(lost *message) {
	for i := range c.sided.puts.Len() {
		if m := *c.sided.puts.At(i); before(lost.number, m.number) {
			m.signal = signal{}
		}
	}
}
