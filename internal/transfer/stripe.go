package transfer

import (
	"math/bits"

	"github.com/weft/weft/internal/wire"
)

const (
	// MaxPiece bounds a piece, so that a round never waits long for one.
	MaxPiece = 4 << 20
	// minStripe is the least share of a message that is worth a rail of its own.
	minStripe = 32 << 10
	// alignment keeps each of LL128's lines within one piece.
	alignment = 128
)

// cut divides a message into pieces. It depends only on what both ends know, so
// that a receiver can tell how many to expect. A striped message is cut into
// bands, and each band has one piece for each rail, in proportion to its speed.
type cut struct {
	length uint64
	speeds []uint32
	total  uint64 // of speeds
	width  uint32 // pieces in a band: the number of rails, or 1
	bands  uint64
	pieces uint32
}

// span is a piece's place in its message, and its rail.
type span struct {
	offset uint64
	length uint32
	rail   int
}

func newCut(length uint64, peer *wire.Peer) cut {
	return cutFor(length, peer.Speeds(), peer.MaxPiece())
}

func cutFor(length uint64, speeds []uint32, maxPiece uint32) cut {
	c := cut{length: length, speeds: speeds, width: 1, bands: 1, pieces: 1}
	if len(speeds) == 1 && length <= uint64(maxPiece) {
		return c
	}
	slowest, fastest := speeds[0], speeds[0]
	for _, speed := range speeds {
		c.total += uint64(speed)
		slowest, fastest = min(slowest, speed), max(fastest, speed)
	}
	// Aligning a piece's ends can add up to alignment bytes.
	band := uint64(maxPiece) - 2*alignment
	if len(speeds) > 1 && length >= minStripe*uint64(len(speeds)) {
		striped := scale(band, c.total, uint64(fastest))
		// The slowest rail's share must not round down to nothing.
		if scale(min(length, striped/2), uint64(slowest), c.total) > 2*alignment {
			c.width, band = uint32(len(speeds)), striped
		}
	}
	if length > uint64(maxPiece) || c.width > 1 {
		c.bands = (length + band - 1) / band
	}
	c.pieces = uint32(c.bands) * c.width
	return c
}

// piece returns the index-th piece of the message with the given number.
func (c *cut) piece(index, number uint32, open wire.RailSet) span {
	if c.pieces == 1 && len(c.speeds) == 1 {
		return span{length: uint32(c.length)}
	}
	start := c.boundary(index)
	s := span{offset: start, length: uint32(c.boundary(index+1) - start), rail: int(index % c.width)}
	if c.width == 1 || !open.Has(s.rail) {
		s.rail = c.pick(number+index/c.width, open)
	}
	return s
}

func (c *cut) boundary(index uint32) uint64 {
	if index == c.pieces {
		return c.length
	}
	share := uint64(index/c.width) * c.total
	for _, speed := range c.speeds[:index%c.width] {
		share += uint64(speed)
	}
	return scale(c.length, share, c.bands*c.total) &^ (alignment - 1)
}

// pick spreads consecutive numbers over the open rails in proportion to their
// speeds: multiples of the golden ratio fill an interval evenly.
func (c *cut) pick(number uint32, open wire.RailSet) int {
	const golden = 0x9e3779b9
	var total uint64
	for rail, speed := range c.speeds {
		if open.Has(rail) {
			total += uint64(speed)
		}
	}
	point := scale(total, uint64(number*golden), 1<<32)
	for rail, speed := range c.speeds {
		if !open.Has(rail) {
			continue
		}
		if point < uint64(speed) {
			return rail
		}
		point -= uint64(speed)
	}
	panic("transfer: no rail is open")
}

// scale returns value × numerator ÷ denominator, which must fit in 64 bits.
func scale(value, numerator, denominator uint64) uint64 {
	high, low := bits.Mul64(value, numerator)
	quotient, _ := bits.Div64(high, low, denominator)
	return quotient
}
