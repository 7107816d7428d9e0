package flow

import (
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/transport"
)

// A host is its own transport, which behaves as badly as the interface allows:
// bytes outlive the port that they left by, a port that closes takes its unread
// completions with it, and a reset or a fault can lose one without a word.

func (h *host) Traits() transport.Traits {
	tr := h.traits
	return transport.Traits{Provider: "sim", Tagged: tr.tagged, TagBits: 16, MaxPacket: h.maxPacket, MaxPiece: tr.maxPiece, Depth: tr.depth,
		LandingRoom: tr.landingRoom, Lengths: !tr.noLengths, EndsEarly: tr.endsEarly, Sockets: tr.sockets, Receipts: tr.receipts, NeedsSources: true, NeedsTargets: true, KeysFollowPort: tr.keysFollowPort}
}

func (h *host) Rails() []transport.Rail               { return h.rails }
func (h *host) FormatAddress(address string) string   { return address }
func (h *host) Tick(time.Duration) bool               { return false }
func (h *host) Arm(fds []int) ([]int, transport.Rest) { return fds, transport.Block }
func (h *host) Close() error                          { return nil }
func (h *host) later(report func())                   { h.news = append(h.news, report) }
func (h *host) sharedPort(rail int) (p *simPort, _ bool) {
	p, ok := h.rails[rail].Port.(*simPort)
	return p, ok
}

func (h *host) Step() bool {
	news := h.news
	h.news, h.unpolled = nil, 0
	for _, report := range news {
		report()
	}
	return len(news) > 0
}

func (h *host) ReadBack(rail int, op uint32, from transport.Target) error {
	h.world.touch(h.memory[from.Key>>keyBits], from.Address, 1)
	h.readBacks = h.readBacks.With(rail)
	h.later(func() { h.events.Ended(rail, op, 1, h.readError) })
	return nil
}

// Confirm ends a piece that has landed and has no receipt.
func (h *host) Confirm(rail int, op uint32) {
	if end := h.unconfirmed[[2]int{rail, int(op)}]; end != nil {
		end()
	}
}

// receiptDelay is how long a piece that nobody confirms waits before a receipt is asked for.
const receiptDelay = 10 * time.Millisecond

// awaitConfirm lets Confirm end a piece that has landed, in place of its late receipt.
func (o *opening) awaitConfirm(rail int, op uint32, ended *bool) {
	h := o.host
	if h.unconfirmed == nil {
		h.unconfirmed = make(map[[2]int]func())
	}
	if *ended || o.closed {
		return
	}
	h.unconfirmed[[2]int{rail, int(op)}] = func() {
		if !*ended && !o.closed {
			*ended = true
			delete(o.ops, op)
			h.events.Ended(rail, op, 0, nil)
		}
	}
}

// simLink is one host's way to another on one rail.
type simLink struct {
	host     *host
	rail     int
	address  string
	events   transport.LinkEvents
	port     *simPort
	aim      string
	since    time.Duration // when its connection for packets was made
	crossing []func()      // pieces that wait for a slow link, of which the first is on it
}

func (h *host) Link(rail int, address string, events transport.LinkEvents) transport.Link {
	l := &simLink{host: h, rail: rail, address: address, events: events, since: h.world.now}
	var shared bool
	if l.port, shared = h.sharedPort(rail); !shared {
		l.port = h.newPort(rail)
	}
	h.links++
	return l
}

func (l *simLink) Port() transport.Port { return l.port }
func (l *simLink) Aim(address string)   { l.aim = address }
func (l *simLink) Renew()               { l.since = l.host.world.now }

func (l *simLink) Close() {
	l.host.links--
	if _, shared := l.host.sharedPort(l.rail); !shared {
		if len(l.port.open.ops) > 0 {
			l.host.world.fatalf("a link was closed with pieces in flight")
		}
		l.port.open.close()
	}
}

func (l *simLink) Send(packet []byte) error {
	h, w := l.host, l.host.world
	if w.chance(w.weather.again) {
		return transport.ErrAgain
	}
	target := w.listening[l.address]
	if len(packet) > h.maxPacket {
		w.fatalf("a packet of %d bytes is too large", len(packet))
	}
	if target == nil {
		return errors.New("no such address")
	}
	way := way{h.index, target.index, l.rail}
	if outage := w.outages[way]; w.cuts[way] || l.since < outage.end && w.now < 2*outage.end-outage.start || w.tooLarge(way, len(packet)) {
		return nil
	}
	if target.dead && h.traits.refusals {
		w.after(w.latency(), func() { h.later(func() { l.events.Refused(errors.New("connection refused")) }) })
	}
	copied := slices.Clone(packet)
	if h.operations++; w.tap != nil {
		w.tap(h, target, copied)
	}
	for sending := !w.chance(w.weather.loss); sending; sending = w.chance(w.weather.repeat) {
		w.after(target.queue(l.rail, len(packet))+w.latency(), func() {
			target.later(func() { target.events.Received(l.rail, copied) })
		})
	}
	return nil
}

// queue puts bytes on the link into a host, and returns how long they take to get through.
func (h *host) queue(rail, bytes int) time.Duration {
	if h.crossed += bytes; h.rate == 0 {
		return 0
	}
	h.busyUntil[rail] = max(h.busyUntil[rail], h.world.now) + time.Duration(bytes)*8*time.Second/time.Duration(h.rate)
	return h.busyUntil[rail] - h.world.now
}

// simPort is a port through all its replacements, and opening one of them.
type simPort struct {
	host *host
	rail int
	open *opening
}

type opening struct {
	host     *host
	address  string
	serial   uint64
	closed   bool
	ops      map[uint32]bool
	receives map[uint64]transport.Piece
}

func (h *host) newPort(rail int) *simPort {
	p := &simPort{host: h, rail: rail}
	p.reopen()
	return p
}

func (p *simPort) reopen() {
	w := p.host.world
	w.lastEvent++
	p.open = &opening{host: p.host, address: fmt.Sprint("port", w.lastEvent), serial: uint64(w.lastEvent),
		ops: map[uint32]bool{}, receives: map[uint64]transport.Piece{}}
	w.ports[p.open.address] = p.open
}

func (o *opening) close() {
	o.closed = true
	delete(o.host.world.ports, o.address)
}

func (p *simPort) Address() string {
	if p.open.closed {
		return ""
	}
	return p.open.address
}

func (p *simPort) Replace(closed func(), reopened func(error)) {
	h, old := p.host, p.open
	reopen := func() {
		if h.refuseReopen {
			reopened(errors.New("no such device"))
			return
		}
		p.reopen()
		h.rekey(p.rail)
		reopened(nil)
	}
	shut := func() {
		old.close()
		for op := range uint32(h.traits.depth) {
			if old.ops[op] {
				delete(old.ops, op)
				h.events.Ended(p.rail, op, 0, transport.ErrReplaced)
			}
		}
		closed()
	}
	if w := h.world; h.slowClose == 0 && w.chance(0.5) {
		shut()
		reopen()
	} else {
		w.after(h.slowClose+w.latency(), func() { h.later(func() { shut(); w.after(w.latency(), func() { h.later(reopen) }) }) })
	}
}

// report has an opening's host hear of a completion, unless it is lost.
func (o *opening) report(deliver func()) {
	if w := o.host.world; !w.chance(w.weather.lostCompletion) {
		o.host.later(func() {
			if !o.closed {
				deliver()
			}
		})
	}
}

func (o *opening) end(rail int, op uint32, length int, err error) {
	o.report(func() {
		delete(o.ops, op)
		o.host.events.Ended(rail, op, length, err)
	})
}

func (l *simLink) take(piece transport.Piece) (*opening, error) {
	o, w := l.port.open, l.host.world
	switch {
	case o.closed || int(piece.Op) >= l.host.traits.depth || o.ops[piece.Op]:
		w.fatalf("operation %d was posted twice, out of range, or on a closed port", piece.Op)
	case w.chance(w.weather.again):
		return nil, transport.ErrAgain
	}
	o.ops[piece.Op] = true
	return o, nil
}

// carry moves a piece to the port that the link is aimed at, and calls land there.
func (l *simLink) carry(piece transport.Piece, land func(*opening, []byte)) error {
	from, err := l.take(piece)
	if err != nil {
		return err
	}
	h, w, to := l.host, l.host.world, l.host.world.ports[l.aim]
	ended := false
	end := func(err error) {
		if !ended {
			ended = true
			from.end(l.rail, piece.Op, 0, err)
		}
	}
	fail := func(cause string) {
		if w.chance(0.9) {
			w.after(w.latency(), func() { end(errors.New(cause)) })
		}
	}
	if h.operations++; to == nil {
		fail("connection refused")
		return nil
	}
	there, back := way{h.index, to.host.index, l.rail}, way{to.host.index, h.index, l.rail}
	resets := w.resets[there]
	// step runs next once the way is clear, or gives up if the connection has broken.
	var step func(on way, next func())
	step = func(on way, next func()) {
		switch {
		case w.firewalled[on] || w.tooLarge(on, int(piece.Length)):
		case w.resets[there] != resets || to.closed:
			fail("connection reset")
		case w.cuts[on] || h.traits.sockets && (h.frozen || to.host.frozen):
			w.after(50*time.Millisecond, func() { step(on, next) })
		default:
			next()
		}
	}
	w.after(w.latency(), func() {
		step(there, func() {
			if from.closed {
				return
			}
			bytes := slices.Clone(h.touchPiece(piece))
			if h.traits.endsEarly {
				end(nil)
			}
			l.cross(from, to.host, len(bytes), func() {
				step(there, func() {
					land(to, bytes)
					delay := w.latency()
					if piece.NoReceipt {
						from.awaitConfirm(l.rail, piece.Op, &ended)
						delay += receiptDelay
					}
					w.after(delay, func() { step(back, func() { end(nil) }) })
				})
			})
		})
	})
	return nil
}

// cross shares a slow link as TCP would: each sender has one segment at a time in its queue.
func (l *simLink) cross(from *opening, to *host, length int, arrive func()) {
	const segment = 4096
	w := l.host.world
	if to.rate == 0 {
		w.after(to.queue(l.rail, length)+w.latency(), arrive)
		return
	}
	var send func()
	send = func() {
		if length > 0 && !from.closed {
			w.after(to.queue(l.rail, min(length, segment)), send)
			length -= segment
			return
		}
		if length <= 0 {
			w.after(w.latency(), arrive)
		}
		if l.crossing = l.crossing[1:]; len(l.crossing) > 0 {
			l.crossing[0]()
		}
	}
	if l.crossing = append(l.crossing, send); len(l.crossing) == 1 {
		send()
	}
}

func (l *simLink) Write(piece transport.Piece, target transport.Target, data uint32) error {
	w := l.host.world
	return l.carry(piece, func(to *opening, bytes []byte) {
		h, length := to.host, uint32(len(bytes))
		b := h.memory[target.Key>>keyBits]
		if b == nil || b.keys[l.rail].Remote != target.Key {
			w.fatalf("a write to %s has a key that is stale, or was never given out", h.name)
		}
		copy(w.touch(b, target.Address, len(bytes)), bytes)
		if h.unpolled++; h.traits.landingRoom > 0 && h.unpolled > h.traits.landingRoom {
			w.fatalf("writes overran the completion queue of %s", h.name)
		}
		if h.traits.noLengths {
			length = 0
		}
		to.report(func() { h.events.Landed(l.rail, data, length) })
	})
}

func (l *simLink) SendTagged(piece transport.Piece, tag uint64) error {
	return l.carry(piece, func(to *opening, bytes []byte) {
		receive, posted := to.receives[tag]
		if !posted || len(bytes) > int(receive.Length) {
			l.host.world.fatalf("a piece of %d bytes arrived unexpected", len(bytes))
		}
		delete(to.receives, tag)
		copy(to.host.touchPiece(receive), bytes)
		to.end(l.rail, receive.Op, len(bytes), nil)
	})
}

func (l *simLink) RecvTagged(piece transport.Piece, tag uint64) error {
	o, err := l.take(piece)
	if err != nil {
		return err
	}
	if _, taken := o.receives[tag]; taken || tag>>16 != 0 {
		l.host.world.fatalf("tag %#x is in use, or too long", tag)
	}
	o.receives[tag] = piece
	return nil
}

// buffer is registered memory that knows when it may be touched.
type buffer struct {
	bytes  []byte
	tag    uint64
	device bool
	length int // of the message received

	lent   bool // to a pending request
	keys   transport.Keys
	region Region
}

// A key is its buffer's number, and in these low bits the opening that it belongs to.
const keyBits = 32

func (b *buffer) start() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b.bytes))) }

func (h *host) register(b *buffer) uint32 {
	h.lastBuffer++
	h.memory[h.lastBuffer] = b
	for rail := range h.rails {
		b.keys[rail] = transport.Key{Valid: true, Desc: uintptr(h.lastBuffer), Origin: b.start(), Remote: h.key(h.lastBuffer, rail)}
	}
	b.lent, b.region = true, Region{Addr: b.start(), Size: uintptr(len(b.bytes)), Device: b.device, Keys: &b.keys}
	id, _ := h.hub.AddRegion(&b.region)
	return id
}

func (h *host) key(number uint64, rail int) uint64 {
	if p, shared := h.sharedPort(rail); shared && h.traits.keysFollowPort {
		return number<<keyBits | p.open.serial
	}
	return number << keyBits
}

func (h *host) rekey(rail int) {
	for number, b := range h.memory {
		b.keys[rail].Remote = h.key(number, rail)
	}
}

func (w *world) touch(b *buffer, offset uint64, length int) []byte {
	if b == nil || !b.lent {
		w.fatalf("the fabric touched memory that had been handed back")
	}
	return b.bytes[offset:][:length]
}

func (h *host) touchPiece(piece transport.Piece) []byte {
	if piece.Length == 0 {
		return nil
	}
	b := h.memory[uint64(piece.Desc)]
	if b == nil {
		h.world.fatalf("the fabric touched memory of %s that had been handed back", h.name)
	}
	return h.world.touch(b, uint64(uintptr(piece.Data)-b.start()), int(piece.Length))
}
