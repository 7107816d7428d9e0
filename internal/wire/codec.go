package wire

import (
	"encoding/binary"

	"github.com/weft/weft/internal/base/plain"
	"github.com/weft/weft/internal/transport"
)

var order = binary.LittleEndian

// Reader takes little-endian fields off untrusted bytes. After a read past the
// end, it is bad and every field is zero.
type Reader struct {
	rest []byte
	bad  bool
}

// Bad tells whether a read has failed.
func (r *Reader) Bad() bool { return r.bad }

func (r *Reader) fail() { r.rest, r.bad = nil, true }

// Take returns the next n bytes, or nil if there are fewer.
func (r *Reader) Take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

// Uint8 reads one byte.
func (r *Reader) Uint8() uint8 {
	if b := r.Take(1); b != nil {
		return b[0]
	}
	return 0
}

// Uint32 reads four bytes.
func (r *Reader) Uint32() uint32 {
	if b := r.Take(4); b != nil {
		return order.Uint32(b)
	}
	return 0
}

// Uint64 reads eight bytes.
func (r *Reader) Uint64() uint64 {
	if b := r.Take(8); b != nil {
		return order.Uint64(b)
	}
	return 0
}

// Bytes reads what AppendText wrote.
func (r *Reader) Bytes() []byte { return r.Take(uint64(r.Uint8())) }

// Text is Bytes made safe for a log line or a terminal.
func (r *Reader) Text() string { return plain.Text(string(r.Bytes())) }

// railCount reads the length of a list with an entry for each rail.
func (r *Reader) railCount() int {
	count := int(r.Uint8())
	if count > transport.MaxRails {
		r.fail()
		return 0
	}
	return count
}

const longestText = 255

// AppendText appends up to 255 bytes behind their length.
func AppendText(b []byte, text string) []byte {
	text = text[:min(len(text), longestText)]
	return append(append(b, byte(len(text))), text...)
}

// Flag encodes a bool as a byte.
func Flag(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}
