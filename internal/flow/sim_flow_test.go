package flow

import (
	"bytes"
	"math/rand/v2"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/wire"
)

type request struct {
	Request
	conn    *Conn
	buffers []*buffer
	done    bool
	err     *wire.Error
}

func (h *host) post(c *Conn, op Op, buffers ...*buffer) *request {
	return h.submit(&request{Request: Request{Op: op}}, c, buffers...)
}

func (h *host) submit(r *request, c *Conn, buffers ...*buffer) *request {
	r.Connection, r.Count, r.conn, r.buffers = c.ID(), uint16(len(buffers)), c, buffers
	for i, b := range buffers {
		r.Buffers[i] = Buffer{Data: unsafe.Pointer(unsafe.SliceData(b.bytes)), Size: uint64(len(b.bytes)), Tag: b.tag, Region: h.register(b)}
	}
	r.Begin()
	h.hub.Submit(&r.Request)
	if !h.takeBack(r) {
		h.requests = append(h.requests, r)
	}
	return r
}

// collect takes back the memory of the requests that have ended.
func (h *host) collect() {
	// They mostly end in order, so a long list is seldom searched.
	for len(h.requests) > h.hub.requests && h.takeBack(h.requests[0]) {
		h.requests = h.requests[1:]
	}
	for i := 1; len(h.requests) > h.hub.requests && i < len(h.requests); i++ {
		if h.takeBack(h.requests[i]) {
			copy(h.requests[1:], h.requests[:i])
			h.requests, i = h.requests[1:], i-1
		}
	}
}

func (h *host) takeBack(r *request) bool {
	var failure wire.Kind
	if r.done, failure = r.Result(); failure != 0 {
		if r.err = r.conn.Err(); r.err == nil || r.err.Kind != failure {
			r.err = &wire.Error{Kind: failure}
		}
	}
	for i := 0; r.done && i < len(r.buffers); i++ {
		b := r.buffers[i]
		b.length, b.tag, b.lent = int(r.Buffers[i].Size), r.Buffers[i].Tag, false
		delete(h.memory, uint64(b.keys[0].Desc))
		if b.region.uses != 0 || h.hub.Fence(&b.region) != nil {
			h.world.fatalf("a region of %s is in use after its request", h.name)
		}
	}
	return r.done
}

func (h *host) send(c *Conn, tag uint64, payload []byte) *request {
	return h.post(c, Send, &buffer{bytes: payload, tag: tag, device: h.traits.device && h.world.chance(0.5)})
}

func (h *host) room(tag uint64, size int) *buffer {
	return &buffer{bytes: make([]byte, size), tag: tag, device: h.traits.device && h.world.chance(0.5)}
}

func (h *host) receive(c *Conn, buffers ...*buffer) *request { return h.post(c, Recv, buffers...) }

// noise is what every payload is cut from, each at its own offset.
var noise = func() []byte {
	b := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

type letter struct {
	tag     uint64
	payload []byte
}

// flow is a connection, and the two programs that use it as NCCL would.
type flow struct {
	world    *world
	from, to *host
	listener *Listener
	out, in  *Conn
	messages []letter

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
	listener, encoded, err := to.hub.Listen()
	if err != nil {
		w.fatalf("listen: %v", err)
	}
	f := &flow{world: w, from: from, to: to, listener: listener, sendRate: 1, receiveRate: 1, lastProgress: w.now}
	f.out = w.dial(from, encoded, announce)
	w.flows = append(w.flows, f)
	return f
}

func (w *world) dial(from *host, encoded []byte, announce bool) *Conn {
	handle, err := wire.ParseHandle(encoded)
	if err != nil {
		w.fatalf("parse the handle: %v", err)
	}
	c, failure := from.hub.Dial(handle, announce)
	if failure != nil {
		w.fatalf("dial: %v", failure)
	}
	return from.watch(c)
}

// open returns an established flow with no messages, in a world that has gone quiet.
func (w *world) open(from, to *host) *flow { return w.establish(w.connect(from, to, false)) }

func (w *world) establish(f *flow) *flow {
	w.t.Helper()
	w.until(time.Second, "connect", func() bool { return f.in != nil && f.out.Open() })
	w.run(5 * simTick)
	f.lastProgress = w.now
	return f
}

// load adds messages of the sizes that size returns.
func (f *flow) load(count int, tags uint64, size func() int) *flow {
	for range count {
		n := size()
		f.messages = append(f.messages, letter{f.world.rand.Uint64N(tags), noise[f.world.rand.IntN(len(noise)-n):][:n]})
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
			if f.in, _ = f.listener.Accept(); f.to.watch(f.in) != nil {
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
			f.receives = append(f.receives, f.to.post(f.in, Peek, f.to.room(b.tag, b.length)))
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
			f.receives = append(f.receives, f.to.post(f.in, Peek, f.to.room(AnyTag, 1000)))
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
