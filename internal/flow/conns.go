package flow

import (
	"cmp"
	"maps"
	"slices"
)

// connTable holds a peer's connections in one direction.
type connTable struct {
	byNumber map[uint32]*Conn
	latest   *Conn // frames come in runs for one connection
}

func (t *connTable) len() int { return len(t.byNumber) }

// get returns nil for a number that is not in use.
func (t *connTable) get(number uint32) *Conn {
	if t.latest == nil || t.latest.number != number {
		t.latest = t.byNumber[number]
	}
	return t.latest
}

func (t *connTable) add(c *Conn) {
	if t.byNumber == nil {
		t.byNumber = make(map[uint32]*Conn)
	}
	t.byNumber[c.number] = c
}

func (t *connTable) remove(c *Conn) {
	delete(t.byNumber, c.number)
	t.latest = nil
}

// sorted returns the connections by number. The order of a map would make a simulation
// unrepeatable.
func (t *connTable) sorted() []*Conn {
	return slices.SortedFunc(maps.Values(t.byNumber), func(a, b *Conn) int { return cmp.Compare(a.number, b.number) })
}
