package wire

import (
	"encoding/binary"

	"github.com/weft/weft/internal/plain"
)

var order = binary.LittleEndian

// reader takes fields off untrusted bytes. After a read past the end, it is
// bad and every field is zero.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) fail() {
	r.rest, r.bad = nil, true
}

func (r *reader) take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) uint8() uint8 {
	if b := r.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (r *reader) uint32() uint32 {
	if b := r.take(4); b != nil {
		return order.Uint32(b)
	}
	return 0
}

func (r *reader) uint64() uint64 {
	if b := r.take(8); b != nil {
		return order.Uint64(b)
	}
	return 0
}

// text reads up to 255 bytes behind their length.
func (r *reader) text() []byte { return r.take(uint64(r.uint8())) }

// railCount reads the length of a list with an entry for each rail.
func (r *reader) railCount() int {
	count := int(r.uint8())
	if count > MaxRails {
		r.fail()
		return 0
	}
	return count
}

// extend makes b longer, within its capacity, and also returns the new part.
func extend(b []byte, size int) (whole, added []byte) {
	whole = b[:len(b)+size]
	return whole, whole[len(b):][:size]
}

const longestText = 255

func appendText(b []byte, text string) []byte {
	text = text[:min(len(text), longestText)]
	return append(append(b, byte(len(text))), text...)
}

func flag(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}

// printable makes a peer's text safe for a log line or a terminal.
func printable(text []byte) string { return plain.Text(string(text)) }
