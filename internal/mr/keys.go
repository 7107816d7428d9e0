package mr

import (
	"errors"
	"fmt"
	"math"
)

// ErrNoKeys means that every key is in use.
var ErrNoKeys = errors.New("no memory key is free")

// Keys hands out the keys of a domain whose provider leaves them to its user.
//
// It counts through the whole key space before it comes back to a key, so
// that a late write with an old key meets no region instead of the wrong one.
// Its memory grows only with the keys in use.
type Keys struct {
	highest uint64
	latest  uint64
	taken   map[uint64]struct{}
}

// NewKeys returns a pool of keys that fit in so many bytes. A size of 0, which
// providers report when they have no limit, counts as 8.
func NewKeys(bytes int) *Keys {
	highest := uint64(math.MaxUint64 - 1) // all ones is FI_KEY_NOTAVAIL
	if bytes > 0 && bytes < 8 {
		highest = 1<<(8*bytes) - 1
	}
	return &Keys{highest: highest, taken: make(map[uint64]struct{})}
}

// Take returns a key that is neither in use nor 0.
func (k *Keys) Take() (uint64, error) {
	if uint64(len(k.taken)) == k.highest {
		return 0, fmt.Errorf("%w: the provider allows %d registrations at once", ErrNoKeys, k.highest)
	}
	for {
		k.latest = k.latest%k.highest + 1
		if _, used := k.taken[k.latest]; !used {
			k.taken[k.latest] = struct{}{}
			return k.latest, nil
		}
	}
}

// Return frees a key. One that is not in use is ignored.
func (k *Keys) Return(key uint64) { delete(k.taken, key) }
