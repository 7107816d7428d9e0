package weft

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

var (
	errAwaited    = errors.New("weft: another goroutine is waiting for this request")
	errNoRequests = errors.New("weft: there is no request to wait for")
)

// A Request is a send, receive, put or get that has been started. Its memory belongs to
// weft until it has been waited for, or its connection closed. Only one
// goroutine at a time can wait for it or call Done; a second's wait gets an
// error, and leaves the request pending.
type Request struct {
	awaited atomic.Bool // guards the rest
	slot    *slot       // nil once the result is in
	size    int
	tag     uint64
	err     error
}

// Wait waits for the request and returns the length of its message. If ctx ends
// first it cancels the request. That closes the connection if the request is a
// message that has been matched. Later calls return the same.
func (r *Request) Wait(ctx context.Context) (int, error) {
	if !r.awaited.CompareAndSwap(false, true) {
		return 0, errAwaited
	}
	r.await(ctx)
	size, err := r.size, r.err
	r.awaited.Store(false)
	return size, err
}

// Done tells whether [Request.Wait] would return at once. It moves the
// connection's transfers along, and never blocks.
func (r *Request) Done() bool {
	if !r.awaited.CompareAndSwap(false, true) {
		return false
	}
	defer r.awaited.Store(false)
	if r.slot != nil {
		if r.slot.conn.engine.Poll(); r.slot.done() {
			r.collect()
		}
	}
	return r.slot == nil
}

// Tag returns the tag of the request's message, once it has been waited for.
func (r *Request) Tag() uint64 { return r.tag }

// WaitAny waits until one of the requests is done, and returns its index and its
// error. It skips nil requests, so set those that are done with to nil. If ctx
// ends first it cancels them all, as [Request.Wait] would, and returns -1.
func WaitAny(ctx context.Context, requests ...*Request) (int, error) {
	pending, indexes := make([]progress.Pending, 0, 16), make([]int, 0, 16)
	defer func() {
		for _, i := range indexes {
			requests[i].awaited.Store(false)
		}
	}()
	for i, r := range requests {
		if r == nil {
			continue
		}
		if !r.awaited.CompareAndSwap(false, true) {
			return -1, errAwaited
		}
		if indexes = append(indexes, i); r.slot == nil {
			return i, r.err
		}
		pending = append(pending, r.slot.pending())
	}
	if len(pending) == 0 {
		return -1, errNoRequests
	}
	if first := progress.Wait(ctx.Done(), pending...); first >= 0 {
		r := requests[indexes[first]]
		r.collect()
		return indexes[first], r.err
	}
	for _, i := range indexes {
		requests[i].cancel(ctx.Err())
	}
	return -1, ctx.Err()
}

func (r *Request) await(ctx context.Context) {
	switch {
	case r.slot == nil:
	case r.slot.done() || progress.Wait(ctx.Done(), r.slot.pending()) >= 0:
		r.collect()
	default:
		r.cancel(ctx.Err())
	}
}

// cancel ends the request with an error, unless it has ended by itself. If it is too late to take
// the request back harmlessly, only closing the connection frees its memory.
func (r *Request) cancel(why error) {
	s := r.slot
	harmless := s.half.Cancel(s.request)
	if harmless {
		progress.Wait(nil, s.pending()) // a put or a get ends once its pieces have
	}
	if done, failure := s.request.Result(); done && (!harmless || failure != wire.Closed) {
		r.collect()
		return
	}
	if !harmless {
		_ = s.conn.Close()
	}
	s.conn.recycle(s)
	r.slot, r.err = nil, why
}

// collect takes the result of a request that is done.
func (r *Request) collect() {
	r.size, r.tag, r.err = r.slot.result()
	r.slot.conn.recycle(r.slot)
	r.slot = nil
}
