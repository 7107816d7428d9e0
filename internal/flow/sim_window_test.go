package flow

import (
	"bytes"
	"slices"
	"unsafe"

	"github.com/weft/weft/internal/wire"
)

// sharing is a program that puts to and gets from another's windows, which their
// owner closes now and then. The owner makes no other call.
type sharing struct {
	world       *world
	user, owner *host
	there, back *flow // have no messages: they are the pair of connections

	current   *simWindow // takes the next transfers
	signals   *simWindow // is never closed; nil if there are no signals
	windows   []*simWindow
	transfers []*transfer
	pending   []*transfer
	left      int // transfers to start

	rate, cancels, revokes float64 // chances, in each step
	silent                 bool    // it sends no signals, so at times no window is open
	lastSignal             int
	abandoned              []*transfer // cancelled puts
}

type simWindow struct {
	*Window
	buffer   *buffer
	attach   *request
	used     int // each transfer has bytes of its own
	closed   <-chan struct{}
	snapshot []byte // once it has closed
}

type transfer struct {
	*request
	window    *simWindow
	spans     []Span
	payload   []byte // what the local buffer holds before a put, and after a get
	signalled int
	reused    bool // the owner has seen it covered by a signal, and overwritten it
	cancelled bool
	snapshot  []byte      // of the local buffer, once it is done
	follows   []*transfer // the puts that had been cancelled when it started
	remains   []byte      // of a cancelled put in its window, once a later put is done
}

const simWindowSize = 400_000

func (w *world) share(user, owner *host, transfers int) *sharing {
	s := &sharing{world: w, user: user, owner: owner, left: transfers, rate: 1,
		there: w.connect(user, owner, false), back: w.connect(owner, user, false)}
	w.sharings = append(w.sharings, s)
	return s
}

func (h *host) expose(in, out *Conn, b *buffer, options WindowOptions) *simWindow {
	h.register(b)
	window, err := in.Expose(out, &b.region, options)
	if err != nil {
		h.world.fatalf("expose: %v", err)
	}
	return &simWindow{Window: window, buffer: b}
}

func (h *host) transfer(c *Conn, op Op, local *buffer, t Transfer) *request {
	return h.submit(&request{Request: Request{Op: op, Transfer: t}}, c, local)
}

func (s *sharing) connected() bool {
	return s.there.in != nil && s.back.in != nil && s.there.out.Open() && s.back.out.Open() && s.there.in.Open()
}

func (s *sharing) mayFail() bool { return s.there.mayFail || s.back.mayFail }

func (s *sharing) over() bool {
	return s.user.dead || len(s.pending) == 0 && (s.left == 0 || s.mayFail())
}

func (s *sharing) advance() {
	if s.owner.running() {
		s.advanceOwner()
	}
	if s.user.running() {
		s.advanceUser()
	}
}

func (s *sharing) advanceOwner() {
	for _, window := range s.windows {
		s.owner.reclaim(window)
	}
	if !s.connected() || s.left == 0 {
		return
	}
	if s.signals == nil && !s.silent {
		s.signals = s.owner.expose(s.there.in, s.back.out, s.owner.room(0, 8), WindowOptions{Writable: true, Add: s.signalled})
		s.windows = append(s.windows, s.signals)
	}
	if s.current != nil && s.world.chance(s.revokes) {
		s.current.closed, s.current = s.current.Close(), nil
	}
	if s.current == nil {
		b := s.owner.room(0, simWindowSize)
		copy(b.bytes, noise)
		s.current = s.owner.expose(s.there.in, s.back.out, b, WindowOptions{Writable: true})
		s.windows = append(s.windows, s.current)
	}
}

// reclaim takes back the memory of a window whose fence has ended.
func (h *host) reclaim(window *simWindow) {
	select {
	case <-window.closed:
		b := window.buffer
		if h.hub.Fence(&b.region) != nil {
			h.world.fatalf("the region of a closed window is in use")
		}
		delete(h.memory, uint64(b.keys[0].Desc))
		clear(b.bytes)
		b.lent, window.closed, window.snapshot = false, nil, slices.Clone(b.bytes)
	default:
	}
}

// signalled checks, as the owner's program would find, that all that a signal covers is there.
func (s *sharing) signalled(_, value uint64) {
	index := int(value)
	if s.transfers[index].signalled++; index < s.lastSignal || s.transfers[index].signalled > 1 {
		s.world.fatalf("the signal of transfer %d came twice, or after that of %d", index, s.lastSignal)
	}
	for i := s.lastSignal; i <= index; i++ {
		t := s.transfers[i]
		if t.Op != Put || t.reused || t.window.closing || slices.Contains(s.transfers[index].follows, t) {
			continue
		}
		if !t.landed() {
			s.world.fatalf("the signal of transfer %d showed before the bytes of %d", index, i)
		}
		for _, span := range t.spans {
			clear(t.window.buffer.bytes[span.Remote:][:span.Length])
		}
		t.reused = true
	}
	s.lastSignal = index
}

func (t *transfer) inWindow() []byte {
	content := []byte{}
	for _, span := range t.spans {
		content = append(content, t.window.buffer.bytes[span.Remote:][:span.Length]...)
	}
	return content
}

// landed tells whether a put's part of its window is as it should be.
func (t *transfer) landed() bool {
	for _, span := range t.spans {
		want := t.payload[span.Local:][:span.Length]
		if t.reused {
			want = make([]byte, span.Length)
		}
		if !bytes.Equal(t.window.buffer.bytes[span.Remote:][:span.Length], want) {
			return false
		}
	}
	return true
}

func (s *sharing) advanceUser() {
	w := s.world
	s.pending = slices.DeleteFunc(s.pending, s.collect)
	if len(s.pending) > 0 && w.chance(s.cancels) {
		t := pick(w, s.pending...)
		t.cancelled = t.conn.Cancel(&t.Request)
		s.user.collect() // it may have ended at once, and the next signal then does not cover it
		s.pending = slices.DeleteFunc(s.pending, s.collect)
	}
	for s.left > 0 && len(s.pending) < 24 && s.connected() && (s.silent || s.attached(s.signals)) && s.attached(s.current) && w.chance(s.rate) {
		s.start()
	}
}

func (s *sharing) attached(window *simWindow) bool {
	if window != nil && window.attach == nil {
		window.attach = s.user.transfer(s.there.out, Attach, &buffer{}, Transfer{Window: window.ID()})
	}
	return window != nil && window.attach.done && window.attach.err == nil
}

func (s *sharing) start() {
	w, window := s.world, s.current
	t, local := &transfer{window: window, follows: s.abandoned}, 0
	for range pick(w, 1, 1, 3, 150) {
		length := w.rand.IntN(pick(w, 1, 100, 100, 100, 3000, 60_000))
		if window.used+length <= simWindowSize && (length < 3000 || len(t.spans) < 3) {
			t.spans = append(t.spans, Span{Local: uint64(local), Remote: uint64(window.used), Length: uint64(length)})
			local, window.used = local+length+w.rand.IntN(2), window.used+length
		}
	}
	if len(t.spans) == 0 {
		s.current = nil
		return
	}
	w.rand.Shuffle(len(t.spans), func(i, j int) { t.spans[i], t.spans[j] = t.spans[j], t.spans[i] })
	described := Transfer{Window: window.ID(), Spans: unsafe.SliceData(slices.Clone(t.spans)), SpanCount: uint32(len(t.spans)), Confirm: w.chance(0.2)}
	if len(t.spans) == 1 {
		described.Span, described.Spans, described.SpanCount = t.spans[0], nil, 0
	}
	b := s.user.room(0, local)
	s.left--
	s.transfers, s.pending = append(s.transfers, t), append(s.pending, t)
	if w.chance(0.3) {
		t.payload = make([]byte, local)
		for _, span := range t.spans {
			copy(t.payload[span.Local:][:span.Length], noise[span.Remote:])
		}
		t.request = s.user.transfer(s.back.in, Get, b, described)
		return
	}
	t.payload = noise[simWindowSize+w.rand.IntN(1000):][:local]
	if copy(b.bytes, t.payload); w.chance(0.4) && !s.silent {
		described.SignalWindow, described.SignalValue = s.signals.ID(), uint64(len(s.transfers)-1)
	}
	t.request = s.user.transfer(s.there.out, Put, b, described)
}

// collect checks a transfer, if it is done.
func (s *sharing) collect(t *transfer) bool {
	if !t.done {
		return false
	}
	w, local := s.world, t.buffers[0].bytes
	switch {
	case t.err == nil && t.Op == Get && !bytes.Equal(local, t.payload):
		w.fatalf("a get brought wrong bytes")
	case t.err == nil && t.Op == Put && t.window.snapshot == nil && !t.landed():
		w.fatalf("a put was done before its bytes had landed")
	case t.err == nil, s.mayFail():
	case t.err.Kind == wire.Revoked && t.window.closing, t.err.Kind == wire.Closed && t.cancelled:
	case t.err.Kind == wire.Closed && s.coversAbandoned(t):
		t.cancelled = true
	default:
		w.fatalf("a transfer from %s to %s failed: %#v", s.user.name, s.owner.name, t.err)
	}
	if t.Op == Put && t.err != nil && t.cancelled {
		s.abandoned = append(s.abandoned, t)
	}
	for _, earlier := range t.follows {
		if t.Op == Put && t.err == nil && earlier.remains == nil {
			earlier.remains = earlier.inWindow()
		}
	}
	if t.Transfer.SpanCount > 0 {
		clear(t.Transfer.spans())
	}
	clear(local)
	t.snapshot = slices.Clone(local)
	return true
}

// coversAbandoned tells whether a transfer signals, and started while a put was pending that was then cancelled.
func (s *sharing) coversAbandoned(t *transfer) bool {
	return t.Transfer.SignalWindow != 0 && slices.ContainsFunc(s.transfers[:t.Transfer.SignalValue], func(earlier *transfer) bool {
		return earlier.Op == Put && earlier.cancelled && earlier.err != nil && !slices.Contains(t.follows, earlier)
	})
}

// signalsShown tells whether each put that succeeded has had its signal added, if all that it covers succeeded too.
func (s *sharing) signalsShown() bool {
	return s.mayFail() || !slices.ContainsFunc(s.transfers, func(t *transfer) bool {
		return t.err == nil && t.Transfer.SignalWindow != 0 && t.signalled == 0 && !s.coversAbandoned(t)
	})
}

func (s *sharing) count(total map[string]uint64) {
	for _, t := range s.transfers {
		for name, is := range map[string]bool{"signals": t.signalled > 0, "gets": t.Op == Get && t.done && t.err == nil,
			"revoked": t.err != nil && t.err.Kind == wire.Revoked, "cancelled": t.err != nil && t.cancelled} {
			total[name] += uint64(wire.Flag(is))
		}
	}
}

// check looks for bytes that came late, or twice.
func (s *sharing) check() {
	for i, t := range s.transfers {
		switch {
		case t.snapshot != nil && !bytes.Equal(t.buffers[0].bytes, t.snapshot):
			s.world.fatalf("the buffer of transfer %d changed after it was done", i)
		case t.remains != nil && !t.reused && t.window.snapshot == nil && !bytes.Equal(t.inWindow(), t.remains):
			s.world.fatalf("put %d was cancelled, and landed after a later one", i)
		case t.reused && t.window.snapshot == nil && !t.landed():
			s.world.fatalf("put %d landed again after its signal", i)
		}
	}
	for _, window := range s.windows {
		if window.snapshot != nil && !bytes.Equal(window.buffer.bytes, window.snapshot) {
			s.world.fatalf("a window changed after it had closed")
		}
	}
}

// close has the owner close its windows, and tells whether all have been given back.
func (s *sharing) close() (closed bool) {
	s.left, closed = 0, true
	for _, window := range s.windows {
		if window.snapshot == nil && !s.owner.dead {
			window.closed, closed = window.Close(), false
		}
	}
	return closed
}
