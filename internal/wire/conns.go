package wire

import (
	"cmp"
	"maps"
	"slices"
)

// connTable holds a peer's connections in one direction.
type connTable struct {
	byID   map[uint32]*Conn
	latest *Conn // frames come in runs for one connection
}

func (t *connTable) len() int { return len(t.byID) }

// get returns nil for a number that is not in use.
func (t *connTable) get(id uint32) *Conn {
	if t.latest == nil || t.latest.id != id {
		t.latest = t.byID[id]
	}
	return t.latest
}

func (t *connTable) add(c *Conn) {
	if t.byID == nil {
		t.byID = make(map[uint32]*Conn)
	}
	t.byID[c.id] = c
}

func (t *connTable) remove(c *Conn) {
	delete(t.byID, c.id)
	t.latest = nil
}

// sorted keeps a simulation repeatable, which the order of a map would not.
func (t *connTable) sorted() []*Conn {
	return slices.SortedFunc(maps.Values(t.byID), func(a, b *Conn) int { return cmp.Compare(a.id, b.id) })
}
