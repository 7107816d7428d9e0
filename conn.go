package weft

import (
	"context"
	"errors"
	"math"
	"net"
	"sync"
	"time"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/progress"
)

// AnyTag, in a receive, takes the oldest message whatever its tag. No message
// can be sent with it.
const AnyTag uint64 = math.MaxUint64

// messageLimit keeps a peer from making RecvMessage allocate whatever it likes.
const messageLimit = 1 << 30

// A Conn is a reliable two-way connection that carries tagged messages, and puts
// and gets. It is safe for concurrent use.
type Conn struct {
	rt      *Runtime
	device  Device
	local   net.Addr
	remote  net.Addr
	engine  *progress.Engine
	out, in half
	closing sync.Once

	mu     sync.Mutex
	closed bool
	slots  []*slot // every slot that the connection has made, free or not
	free   *slot
}

// half is one direction of a Conn.
type half struct {
	*endpoint.Conn
	// Guarded by Conn.mu.
	pending int
	room    chan struct{} // if not nil, closed when pending falls
}

// A Message is a received message and its tag.
type Message struct {
	Tag  uint64
	Data []byte
}

// Device returns the device that carries the connection.
func (c *Conn) Device() Device { return c.device.clone() }

// RemoteAddr returns the TCP address from which the peer set the connection up.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// Send sends a message. A small one is usually copied and on its way at once; a
// large one waits until the peer receives it.
func (c *Conn) Send(ctx context.Context, tag uint64, data []byte) error {
	var r Request
	return c.doMessage(ctx, &r, &c.out, tag, data)
}

// Recv receives the next message with a tag into buf, and returns its length. If
// buf is too short, the message stays queued and the error is a [*SizeError].
func (c *Conn) Recv(ctx context.Context, tag uint64, buf []byte) (int, error) {
	var r Request
	err := c.doMessage(ctx, &r, &c.in, tag, buf)
	return r.size, err
}

// RecvMessage receives the next message with a tag into a new slice. One of more
// than 1 GiB is left for [Conn.Recv], with a [*SizeError].
func (c *Conn) RecvMessage(ctx context.Context, tag uint64) (Message, error) {
	// Another goroutine may take the message that was measured, hence the loop.
	for buf := []byte{}; ; {
		var r Request
		err := c.doMessage(ctx, &r, &c.in, tag, buf)
		long, ok := errors.AsType[*SizeError](err)
		switch {
		case err == nil:
			return Message{r.tag, buf[:r.size]}, nil
		case !ok:
			return Message{}, err
		case long.Size > messageLimit:
			return Message{}, &SizeError{long.Tag, long.Size, messageLimit}
		}
		buf = make([]byte, long.Size)
	}
}

// StartSend starts a [Conn.Send]. Its errors come from [Request.Wait].
func (c *Conn) StartSend(tag uint64, data []byte) *Request {
	r := new(Request) // inlined, so it can live on the caller's stack
	c.start(r, &c.out, tag, data)
	return r
}

// StartRecv starts a [Conn.Recv]. Its errors come from [Request.Wait].
func (c *Conn) StartRecv(tag uint64, buf []byte) *Request {
	r := new(Request)
	c.start(r, &c.in, tag, buf)
	return r
}

func (c *Conn) doMessage(ctx context.Context, r *Request, h *half, tag uint64, data []byte) error {
	return c.do(ctx, r, h, func() <-chan struct{} { return c.start(r, h, tag, data) })
}

// do starts a request and waits for its end. While the connection is full, it first waits for room.
func (c *Conn) do(ctx context.Context, r *Request, h *half, start func() (room <-chan struct{})) error {
	for ctx.Err() == nil {
		room := start()
		if room == nil {
			r.await(ctx)
			return r.err
		}
		select {
		case <-room:
		case <-h.Ended(): // room may never come, if nobody waits for the failed requests
			r.err = translate(h.Err(), h.Peer())
			return r.err
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// Close closes the connection. Messages whose sends have finished are still
// delivered. Pending requests fail with [ErrClosed], and their memory is the
// caller's again when Close returns.
func (c *Conn) Close() error {
	c.closing.Do(func() {
		c.mu.Lock()
		c.closed = true
		c.mu.Unlock()
		c.out.Abort()
		c.in.Abort()

		// The program might never wait for the aborted requests, so their memory is unpinned here.
		c.mu.Lock()
		for _, s := range c.slots {
			for !s.done() {
				time.Sleep(time.Millisecond) // the domain has failed, and is about to end the request
			}
			s.returnMemory()
		}
		c.out.makeRoom()
		c.in.makeRoom()
		c.mu.Unlock()
		c.out.Close()
		c.in.Close()
		c.rt.forget(c)
	})
	return nil
}

func (h *half) makeRoom() {
	if h.room != nil {
		close(h.room)
		h.room = nil
	}
}
