package wire_test

import (
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/transfer"
	"github.com/weft/weft/internal/wire"
)

// buffer is registered memory that knows when it may be touched.
type buffer struct {
	bytes  []byte
	lent   bool // to a pending request
	device bool
	length int // of the message received
	tag    uint64
}

func (b *buffer) OnDevice() bool { return b.device }

func (b *buffer) wire() wire.Buffer {
	return wire.Buffer{Data: unsafe.Pointer(unsafe.SliceData(b.bytes)), Size: uint64(len(b.bytes)), Tag: b.tag, Region: b}
}

func (w *world) touch(b *buffer, offset uintptr, length int) []byte {
	if !b.lent {
		w.fatalf("the fabric touched memory that had been handed back")
	}
	return b.bytes[offset:][:length]
}

func (w *world) touchPiece(piece transfer.Piece) []byte {
	if piece.Length == 0 {
		return nil
	}
	b := piece.Region.(*buffer)
	return w.touch(b, uintptr(piece.Data)-uintptr(b.wire().Data), int(piece.Length))
}

func (h *host) SendPacket(rail int, from wire.Port, to *wire.Route, packet []byte) error {
	w := h.world
	if from == wire.ScoutPort && !h.scouts[rail] || w.chance(w.weather.again) {
		return wire.ErrAgain
	}
	if from == wire.FramePort && to.Stamp == 0 {
		to.Stamp = 1
		h.routes++
	}
	target := w.frames[to.Address]
	if len(packet) > h.maxPacket {
		w.fatalf("a packet of %d bytes is too large", len(packet))
	}
	if target == nil {
		return errors.New("no such address")
	}
	l := link{h.index, target.index, rail}
	if w.cuts[l] || from == wire.FramePort && w.now < w.backedOff[l] {
		return nil
	}
	copied := slices.Clone(packet)
	if w.tap != nil {
		w.tap(target, copied)
	}
	for sending := !w.chance(w.weather.loss); sending; sending = w.chance(w.weather.repeat) {
		w.after(w.latency(), func() {
			if !target.dead {
				target.inbox = append(target.inbox, copied)
			}
		})
	}
	return nil
}

func (h *host) Forget(_ int, from wire.Port, to *wire.Route) {
	if from == wire.FramePort && to.Stamp != 0 {
		h.routes--
	}
	to.Stamp = 0
}

func (h *host) RenewScout(rail int)                 { h.scouts[rail] = true }
func (h *host) CloseScout(rail int)                 { h.scouts[rail] = false }
func (h *host) FormatAddress(address string) string { return address }

func (h *host) ReplaceData(rail int) (string, error) {
	h.ports[rail].close()
	if h.refuseReopen {
		return "", errors.New("no such device")
	}
	return h.openData(rail), nil
}

// dataPort behaves as badly as a real one may: a send completes before its bytes
// land, they outlive the port, and a reset loses them without a word.
type dataPort struct {
	host        *host
	rail        int
	address     string
	closed      bool
	regions     []*buffer // by key
	receives    map[uint64]transfer.Piece
	completions []func()
}

func (h *host) openData(rail int) string {
	w := h.world
	w.lastEvent++
	port := &dataPort{host: h, rail: rail, address: fmt.Sprint("data", w.lastEvent), receives: map[uint64]transfer.Piece{}}
	h.ports[rail], w.data[port.address] = port, port
	return port.address
}

func (p *dataPort) close() {
	p.closed, p.completions = true, nil
	delete(p.host.world.data, p.address)
}

func (p *dataPort) poll() {
	completions := p.completions
	p.completions = nil
	for _, complete := range completions {
		complete()
	}
}

func (p *dataPort) complete(op uint32, length int, err error) {
	if !p.closed {
		p.completions = append(p.completions, func() { p.host.mover.Completed(p.rail, op, length, err) })
	}
}

// carry moves a piece to the port at an address, and calls land there.
func (p *dataPort) carry(to *wire.Route, piece transfer.Piece, land func(*dataPort, []byte)) error {
	w := p.host.world
	if p.closed {
		return errors.New("the port is closed")
	}
	if w.chance(w.weather.again) {
		return wire.ErrAgain
	}
	target := w.data[to.Address]
	if target == nil {
		if w.chance(0.5) {
			w.after(w.latency(), func() { p.complete(piece.Op, 0, errors.New("connection refused")) })
		}
		return nil
	}
	l := link{p.host.index, target.host.index, p.rail}
	resets := w.resets[l]
	var bytes []byte
	var leave, arrive func()
	leave = func() {
		switch {
		case p.closed:
		case w.resets[l] != resets:
			p.complete(piece.Op, 0, errors.New("connection reset"))
		case p.host.frozen, (w.cuts[l] || target.host.frozen) && w.chance(0.98):
			w.after(50*time.Millisecond, leave)
		default:
			bytes = slices.Clone(w.touchPiece(piece))
			w.after(w.latency(), func() { p.complete(piece.Op, 0, nil) })
			w.after(w.latency(), arrive)
		}
	}
	arrive = func() {
		switch {
		case target.closed || w.resets[l] != resets:
		case w.cuts[l]:
			w.after(50*time.Millisecond, arrive)
		default:
			land(target, bytes)
		}
	}
	w.after(w.latency(), leave)
	return nil
}

func (h *host) Target(rail int, region wire.Region, _ unsafe.Pointer) (wire.Target, error) {
	port := h.ports[rail]
	port.regions = append(port.regions, region.(*buffer))
	return wire.Target{Key: uint64(len(port.regions) - 1)}, nil
}

func (h *host) Write(rail int, to *wire.Route, piece transfer.Piece, target wire.Target, data uint64) error {
	if !h.traits.wideData && data>>32 != 0 {
		h.world.fatalf("completion data %#x does not fit in 4 bytes", data)
	}
	return h.ports[rail].carry(to, piece, func(port *dataPort, bytes []byte) {
		if int(target.Key) >= len(port.regions) {
			h.world.fatalf("a write has a key that was never given out")
		}
		copy(h.world.touch(port.regions[target.Key], uintptr(target.Address), len(bytes)), bytes)
		port.completions = append(port.completions, func() { port.host.mover.Landed(rail, data) })
	})
}

func (h *host) SendTagged(rail int, to *wire.Route, piece transfer.Piece, tag uint64) error {
	return h.ports[rail].carry(to, piece, func(port *dataPort, bytes []byte) {
		receive, posted := port.receives[tag]
		if !posted || len(bytes) != 0 && len(bytes) != int(receive.Length) {
			h.world.fatalf("a piece of %d bytes arrived unexpected", len(bytes))
		}
		delete(port.receives, tag)
		copy(h.world.touchPiece(receive), bytes)
		port.complete(receive.Op, len(bytes), nil)
	})
}

func (h *host) RecvTagged(rail int, piece transfer.Piece, tag uint64) error {
	port := h.ports[rail]
	if _, taken := port.receives[tag]; taken || tag>>16 != 0 {
		h.world.fatalf("tag %#x is in use, or too long", tag)
	}
	if h.world.chance(h.world.weather.again) {
		return wire.ErrAgain
	}
	port.receives[tag] = piece
	return nil
}
