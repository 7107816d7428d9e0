package weft

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

var errAnyTag = errors.New("weft: a message cannot be sent with AnyTag")

// A slot is a request in the engine's terms, and what keeps its memory in place.
// A connection reuses its slots, so a message allocates nothing.
type slot struct {
	conn    *Conn
	request *flow.Request // in C memory, which is freed with the slot
	half    *half
	limit   int
	next    *slot // while it is free

	// Guarded by conn.mu.
	data   unsafe.Pointer
	pinner runtime.Pinner
	region *endpoint.Region // if registered for this request alone
}

// start posts a send or a receive to the engine, where flow.Hub.Submit takes it up, or else ends it
// with an error. If the connection is full, it also returns a channel that is closed when there may
// be room.
func (c *Conn) start(r *Request, h *half, tag uint64, data []byte) (room <-chan struct{}) {
	// Every receive is a flow.Peek, so that a message which is too long stays queued and does not
	// fail the connection.
	op := flow.Peek
	switch {
	case h == &c.out && tag == AnyTag:
		r.err = errAnyTag
		return nil
	case h == &c.out:
		op = flow.Send
	}
	buffer := c.rt.bufferOf(data)
	region, own, err := c.regionFor(buffer, data, op == flow.Send)

	c.mu.Lock()
	if room, err = c.admit(h, err); err == nil {
		s := c.takeSlot()
		s.half, s.limit, s.region = h, len(data), own
		if len(data) > 0 {
			if s.data = unsafe.Pointer(&data[0]); buffer == nil {
				s.pinner.Pin(s.data)
			}
		}
		s.request.Buffers[0] = flow.Buffer{Data: s.data, Size: uint64(len(data)), Tag: tag, Region: region}
		s.post(r, op)
	}
	c.mu.Unlock()
	if r.err = err; err != nil && own != nil {
		own.Release()
	}
	return room
}

// startTransfer is start for a one-sided request.
func (c *Conn) startTransfer(r *Request, t *transfer) (room <-chan struct{}) {
	var local flow.Buffer
	if r.err = nil; t.buffer != nil {
		region, err := t.buffer.regionFor(c)
		if r.err = translate(err, ""); err == nil {
			local = flow.Buffer{Data: unsafe.Pointer(unsafe.SliceData(t.buffer.data)), Size: uint64(len(t.buffer.data)), Region: region.ID()}
		}
	}
	h := c.halfFor(t.op)
	c.mu.Lock()
	defer c.mu.Unlock()
	if room, r.err = c.admit(h, r.err); r.err != nil {
		return room
	}
	s := c.takeSlot()
	s.half, s.limit, s.data = h, t.length, local.Data
	s.request.Buffers[0], s.request.Transfer = local, flow.Transfer{Window: uint64(t.window), Confirm: t.confirm}
	if len(t.spans) > 0 {
		s.pinner.Pin(&t.spans[0])
		s.request.Transfer.Spans, s.request.Transfer.SpanCount = &t.spans[0], uint32(len(t.spans))
	}
	s.post(r, t.op)
	return nil
}

// halfFor returns the direction in which the bytes of a one-sided request flow.
func (c *Conn) halfFor(op flow.Op) *half {
	if op == flow.Get {
		return &c.in
	}
	return &c.out
}

// admit returns why a request cannot start, or nil. err is what has gone wrong with it so far. The
// caller holds c.mu.
func (c *Conn) admit(h *half, err error) (room <-chan struct{}, _ error) {
	switch {
	case c.closed:
		return nil, ErrClosed
	case err != nil || h.pending < flow.MaxRequests:
		return nil, err
	case h.room == nil:
		h.room = make(chan struct{})
	}
	return h.room, ErrTooManyRequests
}

// post hands the slot's request to the engine. The caller holds conn.mu.
func (s *slot) post(r *Request, op flow.Op) {
	s.request.Connection, s.request.Op = s.half.ID(), op
	s.half.pending++
	s.conn.engine.Post(s.request)
	r.slot = s
}

// regionFor returns the number of the region that data needs, or 0. It also
// returns the region if it had to make one.
func (c *Conn) regionFor(buffer *Buffer, data []byte, send bool) (id uint32, own *endpoint.Region, err error) {
	switch {
	case !c.in.NeedsRegion(len(data), send):
		return 0, nil, nil
	case buffer != nil:
		var shared *endpoint.Region
		if shared, err = buffer.regionFor(c); err == nil {
			id = shared.ID()
		}
	default:
		if own, err = c.in.Register(endpoint.Memory{Addr: addressOf(data), Size: uintptr(len(data)), ReadOnly: send}); err == nil {
			id = own.ID()
		}
	}
	if err != nil {
		return 0, nil, translate(err, "")
	}
	return id, own, nil
}

// takeSlot reuses a free slot, or makes one. The caller holds c.mu.
func (c *Conn) takeSlot() *slot {
	s := c.free
	if s != nil {
		c.free = s.next
		return s
	}
	s = &slot{conn: c, request: progress.NewRequest()}
	s.request.Count = 1
	runtime.AddCleanup(s, progress.FreeRequest, s.request)
	c.slots = append(c.slots, s)
	return s
}

// recycle takes back a slot whose request has ended.
func (c *Conn) recycle(s *slot) {
	c.mu.Lock()
	s.returnMemory()
	s.half.pending--
	s.half.makeRoom()
	s.next, c.free = c.free, s
	c.mu.Unlock()
}

// fence aborts the connection if it has a request pending within some memory.
func (c *Conn) fence(memory []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.slots {
		if uintptr(s.data)-addressOf(memory) < uintptr(len(memory)) && !s.done() {
			c.out.Abort()
			c.in.Abort()
		}
	}
}

// returnMemory deregisters and unpins the memory of a request that has ended. The caller holds
// conn.mu.
func (s *slot) returnMemory() {
	if s.region != nil {
		s.region.Release()
		s.region = nil
	}
	if s.request.Buffers[0].Data, s.data = nil, nil; s.request.Op >= flow.Attach {
		s.request.Transfer.Spans = nil
	}
	s.pinner.Unpin()
}

func (s *slot) pending() progress.Pending {
	return progress.Pending{Engine: s.conn.engine, Request: s.request}
}

func (s *slot) done() bool {
	done, _ := s.request.Result()
	return done
}

func (s *slot) result() (size int, tag uint64, err error) {
	message := &s.request.Buffers[0]
	switch _, failure := s.request.Result(); {
	case failure == wire.Revoked:
		return 0, 0, fmt.Errorf("%w: peer %s has no window %#x on this connection", ErrRevoked, s.half.Peer(), s.request.Transfer.Window)
	case failure != 0:
		if err = s.half.Err(); err == nil {
			err = &wire.Error{Kind: failure, Cause: "the request failed"}
		}
		return 0, 0, translate(err, s.half.Peer())
	case s.request.Op > flow.Attach:
		return s.limit, 0, nil
	case s.request.Op != flow.Attach && message.Size > uint64(s.limit):
		return 0, message.Tag, &SizeError{message.Tag, int(message.Size), s.limit}
	}
	return int(message.Size), message.Tag, nil
}
