package weft

import (
	"errors"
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

// start begins a request, or ends it with an error. If the connection is full,
// it also returns a channel that is closed when there may be room.
func (c *Conn) start(r *Request, h *half, tag uint64, data []byte) (room <-chan struct{}) {
	// Every receive is a peek, which can be cancelled, and survives a long message.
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
	switch {
	case c.closed:
		err = ErrClosed
	case err != nil:
	case h.pending == flow.MaxRequests:
		if h.room == nil {
			h.room = make(chan struct{})
		}
		err, room = ErrTooManyRequests, h.room
	default:
		s := c.takeSlot()
		s.half, s.limit, s.region = h, len(data), own
		if len(data) > 0 {
			if s.data = unsafe.Pointer(&data[0]); buffer == nil {
				s.pinner.Pin(s.data)
			}
		}
		s.request.Connection, s.request.Op = h.ID(), op
		s.request.Buffers[0] = flow.Buffer{Data: s.data, Size: uint64(len(data)), Tag: tag, Region: region}
		h.pending++
		c.engine.Post(s.request)
		r.slot = s
	}
	c.mu.Unlock()
	if r.err = err; err != nil && own != nil {
		own.Release()
	}
	return room
}

// regionFor returns the number of the region that data needs, or 0. It also
// returns the region if it had to make one.
func (c *Conn) regionFor(buffer *Buffer, data []byte, send bool) (id uint32, own *endpoint.Region, err error) {
	switch {
	case !c.in.NeedsRegion(len(data), send):
		return 0, nil, nil
	case buffer != nil:
		id, err = buffer.regionFor(c)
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

// takeSlot needs c.mu.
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

// fence ends the connection's requests if one is pending within some memory.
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

// returnMemory needs conn.mu, and a request that has ended.
func (s *slot) returnMemory() {
	if s.region != nil {
		s.region.Release()
		s.region = nil
	}
	s.request.Buffers[0].Data, s.data = nil, nil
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
	case failure != 0:
		if err = s.half.Err(); err == nil {
			err = &wire.Error{Kind: failure, Cause: "the request failed"}
		}
		return 0, 0, translate(err, s.half.Peer())
	case message.Size > uint64(s.limit):
		return 0, message.Tag, &SizeError{message.Tag, int(message.Size), s.limit}
	}
	return int(message.Size), message.Tag, nil
}
