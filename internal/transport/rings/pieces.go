package rings

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/base/queue"
	"github.com/weft/weft/internal/transport"
)

// A write crosses in chunks, so that one is copied out while the next is copied in.
// With the ring's own word, a chunk's header fills a cache line.
const (
	chunkSize   = 32 << 10
	chunkHeader = line - wordSize

	addressAt = 0  // 8 bytes: where the chunk belongs at the receiver
	dataAt    = 8  // 4 bytes: the write's completion data
	lastAt    = 12 // 1 byte: whether the chunk ends its write
	keyAt     = 16 // 8 bytes: the key of its target
)

var errUntaken = errors.New("the peer closed its ring before it had taken the piece")

// A port is one link's end of the pieces in both directions. The peer's ring must
// name its token, so replacing it shuts out that peer's late pieces and nobody else's.
type port struct {
	memory *memory
	token  uint64 // 0 while it is closed

	aim      string  // the peer's port
	pieces   *writer // made by the first write to it
	writes   queue.Deque[write]
	copied   int  // how many of the writes, from the first, are wholly in the ring
	listed   bool // in memory.sending
	hasLarge bool // its ring counts against largeRings
}

// A write is a piece on its way.
type write struct {
	op, data uint32
	rest     []byte           // what has yet to be copied into the ring
	to       transport.Target // where that belongs
	end      uint64           // the ring's position after the last chunk, once there is no rest
}

func (p *port) open() {
	p.memory.lastToken++
	p.token = p.memory.lastToken
	p.memory.ports[p.token] = p
}

// shut stops pieces in both directions, and reports nothing.
func (p *port) shut() {
	if p.token != 0 {
		delete(p.memory.ports, p.token)
		p.memory.switchboard.evict(p.token)
		p.token = 0
	}
	p.closeRing()
}

func (p *port) closeRing() {
	if p.pieces != nil {
		p.pieces.Close()
	}
	if p.hasLarge {
		p.hasLarge = false
		p.memory.large--
	}
}

func (p *port) Address() string {
	if p.token == 0 {
		return ""
	}
	return p.memory.switchboard.Name() + "/" + strconv.FormatUint(p.token, 10)
}

// Replace needs no descriptor, so it cannot fail.
func (p *port) Replace(closed func(), reopened func(error)) {
	p.shut()
	p.endWrites(transport.ErrReplaced)
	p.pieces = nil
	p.open()
	closed()
	reopened(nil)
}

func (p *port) Aim(address string) {
	if p.pieces != nil && (address != p.aim || p.pieces.Closed()) {
		p.closeRing()
		p.pieces = nil
	}
	p.aim = address
}

// Write ends when the reader has taken the last chunk. Once the reader has closed
// the ring, every write fails until the port is aimed again or replaced.
func (p *port) Write(piece transport.Piece, to transport.Target, data uint32) error {
	if p.token == 0 {
		return transport.ErrReplaced
	}
	if p.pieces == nil {
		if err := p.openRing(); err != nil {
			return err
		}
	}
	p.writes.Push(write{op: piece.Op, data: data, rest: unsafe.Slice((*byte)(piece.Data), piece.Length), to: to})
	if !p.listed {
		p.listed, p.memory.sending = true, append(p.memory.sending, p)
	}
	if p.copied == p.writes.Len()-1 {
		p.pump()
	}
	return nil
}

func (p *port) openRing() (err error) {
	name, number, _ := strings.Cut(p.aim, "/")
	token, err := strconv.ParseUint(number, 10, 64)
	if err != nil || token == packetToken {
		return fmt.Errorf("%.60q is not a port in shared memory", p.aim)
	}
	size := smallRing
	if p.memory.large < largeRings {
		size = largeRing
	}
	switch p.pieces, err = p.memory.dial(name, token, size); {
	case errors.Is(err, unix.EAGAIN): // the peer has a backlog of rings to accept
		return transport.ErrAgain
	case err == nil && size == largeRing:
		p.hasLarge = true
		p.memory.large++
	}
	return err
}

// pump copies writes into the ring, for a large ring's worth at most, and tells whether it got anywhere.
func (p *port) pump() (busy bool) {
	for budget := largeRing; p.copied < p.writes.Len() && budget > 0 && !p.pieces.Closed(); busy = true {
		w := p.writes.At(p.copied)
		length := min(len(w.rest), chunkSize)
		chunk := p.pieces.Reserve(chunkHeader + length)
		if chunk == nil {
			break
		}
		w.fill(chunk)
		p.pieces.Commit()
		budget -= len(chunk)
		if len(w.rest) == 0 {
			w.end = p.pieces.position
			p.copied++
		}
	}
	return busy
}

// fill moves the start of what is left of the write into a chunk.
func (w *write) fill(chunk []byte) {
	binary.NativeEndian.PutUint64(chunk[addressAt:], w.to.Address)
	binary.NativeEndian.PutUint64(chunk[keyAt:], w.to.Key)
	binary.NativeEndian.PutUint32(chunk[dataAt:], w.data)
	length := copy(chunk[chunkHeader:], w.rest)
	w.rest, w.to.Address = w.rest[length:], w.to.Address+uint64(length)
	if chunk[lastAt] = 0; len(w.rest) == 0 {
		chunk[lastAt] = 1
	}
}

// endWrites reports the writes that the reader has taken. If the ring is closed it
// fails the others with cause. It looks at the port afresh after each report, as
// whoever hears one may write again or replace the port.
func (p *port) endWrites(cause error) (busy bool) {
	for left := p.writes.Len(); left > 0 && p.writes.Len() > 0; left, busy = left-1, true {
		var err error
		if p.copied == 0 || p.writes.At(0).end > p.pieces.delivered() {
			if !p.pieces.Closed() {
				break
			}
			err = cause
		}
		p.copied = max(p.copied-1, 0)
		p.memory.events.Ended(0, p.writes.Pop().op, 0, err)
	}
	return busy
}

// arm has the reader wake this end when it has taken the oldest write or made room
// for the next chunk, and tells whether nothing can be done until then.
func (p *port) arm() (idle bool) {
	switch {
	case p.writes.Len() == 0:
		return true
	case p.pieces.Closed(), p.copied < p.writes.Len() && !p.pieces.Waiting():
		return false
	}
	return p.copied == 0 || p.pieces.await(p.writes.At(0).end)
}

func (m *memory) advanceWrites() (busy bool) {
	for _, p := range m.sending {
		busy = p.pump() || busy
		busy = p.endWrites(errUntaken) || busy
	}
	m.sending = slices.DeleteFunc(m.sending, func(p *port) bool {
		p.listed = p.writes.Len() > 0
		return !p.listed
	})
	return busy
}

// A landing takes the chunks of one ring, whose writes come one after another.
type landing struct {
	events *transport.Events
	length uint32 // of the current write, so far
}

// place copies a chunk into the buffer that it belongs to. It declines a chunk that belongs
// nowhere, so that the writer does not count it as delivered.
func (l *landing) place(chunk []byte) (taken bool) {
	if len(chunk) <= chunkHeader {
		return false
	}
	data, bytes := binary.NativeEndian.Uint32(chunk[dataAt:]), chunk[chunkHeader:]
	to := transport.Target{Address: binary.NativeEndian.Uint64(chunk[addressAt:]), Key: binary.NativeEndian.Uint64(chunk[keyAt:])}
	room := l.events.Locate(data, to, len(bytes))
	if len(room) < len(bytes) {
		return false
	}
	l.length += uint32(copy(room, bytes))
	if chunk[lastAt] != 0 {
		length := l.length
		l.length = 0
		l.events.Landed(0, data, length)
	}
	return true
}
