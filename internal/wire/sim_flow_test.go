package wire_test

import (
	"bytes"
	"math/rand/v2"
	"time"

	"github.com/weft/weft/internal/wire"
)

type request struct {
	buffers []*buffer
	done    bool
	err     *wire.Error
}

func (h *host) lend(buffers ...*buffer) (uint32, *request) {
	for _, b := range buffers {
		b.lent = true
	}
	h.lastToken++
	r := &request{buffers: buffers}
	h.requests[h.lastToken] = r
	return h.lastToken, r
}

func (h *host) send(c *wire.Conn, tag uint64, payload []byte) *request {
	b := &buffer{bytes: payload, tag: tag, device: h.traits.device && h.world.chance(0.5)}
	token, r := h.lend(b)
	c.Send(token, b.wire())
	return r
}

func (h *host) room(tag uint64, size int) *buffer {
	return &buffer{bytes: make([]byte, size), tag: tag, device: h.traits.device && h.world.chance(0.5)}
}

func (h *host) receive(c *wire.Conn, buffers ...*buffer) *request {
	token, r := h.lend(buffers...)
	var group []wire.Buffer
	for _, b := range buffers {
		group = append(group, b.wire())
	}
	c.Receive(token, group)
	return r
}

func (h *host) peek(c *wire.Conn, b *buffer, anyTag bool) *request {
	token, r := h.lend(b)
	c.Peek(token, b.wire(), anyTag)
	return r
}

// noise is what every payload is cut from, each at its own offset.
var noise = func() []byte {
	b := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

type message struct {
	tag     uint64
	payload []byte
}

// flow is a connection, and the two programs that use it as NCCL would.
type flow struct {
	world    *world
	from, to *host
	listener *wire.Listener
	out, in  *wire.Conn
	messages []message

	sent, sendsDone, posted, received int
	sends, receives                   []*request
	sendRate, receiveRate             float64
	peeks                             bool
	closeWhenSent                     bool
	mayFail                           bool

	lastProgress, longestStall time.Duration
}

// connect returns a flow with no messages, which has not been accepted yet.
func (w *world) connect(from, to *host, announce bool) *flow {
	listener, encoded, err := to.node.Listen()
	if err != nil {
		w.fatalf("listen: %v", err)
	}
	f := &flow{world: w, from: from, to: to, listener: listener, sendRate: 1, receiveRate: 1, lastProgress: w.now}
	f.out = w.dial(from, encoded, announce)
	w.flows = append(w.flows, f)
	return f
}

func (w *world) dial(from *host, encoded []byte, announce bool) *wire.Conn {
	handle, err := wire.ParseHandle(encoded)
	if err != nil {
		w.fatalf("parse the handle: %v", err)
	}
	c, failure := from.node.Dial(handle, announce)
	if failure != nil {
		w.fatalf("dial: %v", failure)
	}
	return c
}

// open returns an established flow with no messages, in a world that has gone quiet.
func (w *world) open(from, to *host) *flow {
	w.t.Helper()
	f := w.connect(from, to, true)
	w.until(time.Second, "connect", func() bool { return f.in != nil && f.out.Open() })
	w.run(5 * simTick)
	f.lastProgress = w.now
	return f
}

// load adds messages of the sizes that size returns.
func (f *flow) load(count int, tags uint64, size func() int) *flow {
	for range count {
		n := size()
		f.messages = append(f.messages, message{f.world.rand.Uint64N(tags), noise[f.world.rand.IntN(len(noise)-n):][:n]})
	}
	return f
}

func sized(n int) func() int { return func() int { return n } }

func (f *flow) complete() bool {
	return f.received == len(f.messages) && f.sendsDone == len(f.messages)
}

func (f *flow) advance() {
	if f.to.running() {
		if f.in == nil && f.listener != nil {
			if f.in, _ = f.listener.Accept(); f.in != nil {
				f.listener.Close()
				f.listener = nil
			}
		}
		if f.in != nil {
			f.advanceReceiver()
		}
	}
	if f.from.running() {
		f.advanceSender()
	}
}

func (f *flow) failed(err *wire.Error) bool {
	if err != nil && !f.mayFail {
		f.world.fatalf("the connection from %s to %s failed: %v", f.from.name, f.to.name, err)
	}
	return err != nil
}

func (f *flow) advanceSender() {
	const depth = 16
	for len(f.sends) > 0 && f.sends[0].done && !f.failed(f.sends[0].err) {
		clear(f.sends[0].buffers[0].bytes) // it is the program's again
		f.sends = f.sends[1:]
		f.sendsDone++
	}
	if f.closeWhenSent && f.sendsDone == len(f.messages) && f.out.Open() {
		f.out.Abort(wire.Closed, "closed")
	}
	if f.sendsDone < len(f.messages) && f.failed(f.out.Err()) {
		return
	}
	for f.out.Open() && f.sent < len(f.messages) && len(f.sends) < depth && f.world.chance(f.sendRate) {
		m := f.messages[f.sent]
		f.sends = append(f.sends, f.from.send(f.out, m.tag, bytes.Clone(m.payload)))
		f.sent++
	}
}

func (f *flow) advanceReceiver() {
	w := f.world
	for len(f.receives) > 0 && f.receives[0].done && !f.failed(f.receives[0].err) {
		r := f.receives[0]
		f.receives = f.receives[1:]
		if b := r.buffers[0]; f.peeks && b.length > len(b.bytes) {
			f.receives = append(f.receives, f.to.peek(f.in, f.to.room(b.tag, b.length), false))
			return
		}
		for _, b := range r.buffers {
			if want := f.messages[f.received]; b.tag != want.tag || !bytes.Equal(b.bytes[:b.length], want.payload) {
				w.fatalf("message %d from %s to %s is wrong: %d bytes with tag %d, want %d with tag %d",
					f.received, f.from.name, f.to.name, b.length, b.tag, len(want.payload), want.tag)
			}
			f.received++
		}
		f.longestStall, f.lastProgress = max(f.longestStall, w.now-f.lastProgress), w.now
	}
	depth := 4
	if f.peeks {
		depth = 1
	}
	for f.posted < len(f.messages) && len(f.receives) < depth && w.chance(f.receiveRate) {
		if f.peeks {
			f.receives = append(f.receives, f.to.peek(f.in, f.to.room(0, 1000), true))
			f.posted++
			continue
		}
		var group []*buffer
		for range min(1+w.rand.IntN(3), len(f.messages)-f.posted) {
			m := f.messages[f.posted]
			group = append(group, f.to.room(m.tag, len(m.payload)+w.rand.IntN(2)*w.rand.IntN(5000)))
			f.posted++
		}
		f.receives = append(f.receives, f.to.receive(f.in, group...))
	}
}

func (f *flow) close() {
	f.mayFail, f.messages = true, f.messages[:min(f.sent, f.posted)]
	f.sends, f.receives = nil, nil
	if f.listener != nil {
		f.listener.Close()
		f.listener = nil
	}
	f.out.Abort(wire.Closed, "closed")
	if f.in != nil {
		f.in.Abort(wire.Closed, "closed")
	}
}
