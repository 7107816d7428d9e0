package transport

import (
	"iter"
	"math/bits"
)

// MaxRails is the most NICs in one device.
const MaxRails = 8

// RailSet has a bit for each rail.
type RailSet uint8

// AllRails has every rail that a device can have.
const AllRails RailSet = 1<<MaxRails - 1

// Has tells whether a rail is in the set.
func (s RailSet) Has(rail int) bool { return s>>rail&1 != 0 }

// With returns the set with one more rail.
func (s RailSet) With(rail int) RailSet { return s | 1<<rail }

// Without returns the set with one rail fewer.
func (s RailSet) Without(rail int) RailSet { return s &^ (1 << rail) }

// Len returns the number of rails in the set.
func (s RailSet) Len() int { return bits.OnesCount8(uint8(s)) }

// All yields the rails in order.
func (s RailSet) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for ; s != 0 && yield(bits.TrailingZeros8(uint8(s))); s &= s - 1 {
		}
	}
}

// Traffic counts the packets or pieces that have crossed one rail.
type Traffic struct {
	BytesSent, BytesReceived uint64
	Sent, Received           uint64
}
