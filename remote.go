package weft

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft/internal/flow"
)

// A Span is Length bytes at the offset Local of a buffer, and at the offset Remote of a window.
type Span struct{ Local, Remote, Length int }

// A Remote is the peer's [Window]. It is safe for concurrent use, and needs no Close.
//
// The spans of one request, and requests that are pending together, move in any
// order. Cancelling a request frees its buffer and keeps the connection. Part of a
// request that was cancelled or revoked may have landed.
type Remote struct {
	conn     *Conn
	id       WindowID
	size     int
	writable bool
}

// transfer is a one-sided request that has been checked.
type transfer struct {
	op      flow.Op
	window  WindowID
	buffer  *Buffer // nil for an attach
	spans   []flow.Span
	length  int
	confirm bool
}

// Attach asks the peer about one of its windows on this connection. If it has none
// with that id, or no longer, the error wraps [ErrRevoked].
func (c *Conn) Attach(ctx context.Context, id WindowID) (*Remote, error) {
	var r Request
	if err := c.doTransfer(ctx, &r, &transfer{op: flow.Attach, window: id}); err != nil {
		return nil, err
	}
	return &Remote{conn: c, id: id, size: r.size, writable: flow.Rights(r.tag)&flow.MayWrite != 0}, nil
}

// Size returns the window's length in bytes.
func (w *Remote) Size() int { return w.size }

// Put copies spans of source into the window, and returns when they have landed.
func (w *Remote) Put(ctx context.Context, source *Buffer, spans []Span) error {
	return w.do(ctx, &transfer{op: flow.Put, buffer: source}, spans)
}

// Get copies spans of the window into target.
func (w *Remote) Get(ctx context.Context, target *Buffer, spans []Span) error {
	return w.do(ctx, &transfer{op: flow.Get, buffer: target}, spans)
}

// StartPut starts a [Remote.Put]. Its errors, and the sum of the spans' lengths, come from [Request.Wait].
func (w *Remote) StartPut(source *Buffer, spans []Span) *Request {
	return w.start(&transfer{op: flow.Put, buffer: source}, spans)
}

// StartGet starts a [Remote.Get], likewise.
func (w *Remote) StartGet(target *Buffer, spans []Span) *Request {
	return w.start(&transfer{op: flow.Get, buffer: target}, spans)
}

// PutAndSend is [Remote.Put] and then [Conn.Send]. The peer receives the note only once
// it has seen all the bytes land, and not at all if the put fails.
func (w *Remote) PutAndSend(ctx context.Context, source *Buffer, spans []Span, tag uint64, note []byte) error {
	if tag == AnyTag {
		return errAnyTag
	}
	if err := w.do(ctx, &transfer{op: flow.Put, buffer: source, confirm: true}, spans); err != nil {
		return err
	}
	return w.conn.Send(ctx, tag, note)
}

func (w *Remote) do(ctx context.Context, t *transfer, spans []Span) error {
	if err := w.check(t, spans); err != nil {
		return err
	}
	var r Request
	return w.conn.doTransfer(ctx, &r, t)
}

func (w *Remote) start(t *transfer, spans []Span) *Request {
	r := new(Request)
	if r.err = w.check(t, spans); r.err == nil {
		w.conn.startTransfer(r, t)
	}
	return r
}

func (c *Conn) doTransfer(ctx context.Context, r *Request, t *transfer) error {
	return c.do(ctx, r, c.halfFor(t.op), func() <-chan struct{} { return c.startTransfer(r, t) })
}

var errReadOnly = errors.New("weft: the window is read-only")

// check validates a transfer, and gives it its own copy of the spans, in which neighbours are
// joined.
func (w *Remote) check(t *transfer, spans []Span) error {
	switch {
	case t.buffer == nil:
		return errNoBuffer
	case t.op == flow.Put && !w.writable:
		return errReadOnly
	case len(spans) > flow.MaxSpans:
		return fmt.Errorf("weft: a request has at most %d spans, not %d", flow.MaxSpans, len(spans))
	}
	t.window, t.spans = w.id, make([]flow.Span, 0, len(spans))
	for i, span := range spans {
		switch size := len(t.buffer.data); {
		case span.Length < 0 || span.Local < 0 || span.Local > size-span.Length:
			return fmt.Errorf("weft: span %d, of %d bytes at %d, lies outside the local buffer of %d bytes", i, span.Length, span.Local, size)
		case span.Remote < 0 || span.Remote > w.size-span.Length:
			return fmt.Errorf("weft: span %d, of %d bytes at %d, lies outside the window of %d bytes", i, span.Length, span.Remote, w.size)
		}
		if t.length += span.Length; t.length > flow.MaxMessage {
			return fmt.Errorf("weft: the spans of a request add up to at most %d bytes", flow.MaxMessage)
		}
		if i > 0 && spans[i-1].Local+spans[i-1].Length == span.Local && spans[i-1].Remote+spans[i-1].Length == span.Remote {
			t.spans[len(t.spans)-1].Length += uint64(span.Length)
		} else {
			t.spans = append(t.spans, flow.Span{Local: uint64(span.Local), Remote: uint64(span.Remote), Length: uint64(span.Length)})
		}
	}
	return nil
}
