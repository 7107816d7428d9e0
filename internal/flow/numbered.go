package flow

import "github.com/weft/weft/internal/base/queue"

// numbered gives connections and regions the numbers by which requests name
// them. A number is made of an index and a serial, so a stale one finds nothing.
type numbered[T any] struct {
	table  queue.Table[numberedItem[T]]
	serial uint32
}

type numberedItem[T any] struct {
	item *T
	id   uint32
}

const (
	serialBits = 12
	// MaxConns is the most connections, and also the most regions, in a domain.
	MaxConns = 1 << (32 - serialBits)
)

func (n *numbered[T]) len() int   { return n.table.Len() }
func (n *numbered[T]) full() bool { return n.table.Len() >= MaxConns }

// add returns a number that is never 0.
func (n *numbered[T]) add(item *T) uint32 {
	n.serial = n.serial%(1<<serialBits-1) + 1
	id := n.table.Next()<<serialBits | n.serial
	n.table.Add(numberedItem[T]{item, id})
	return id
}

func (n *numbered[T]) get(id uint32) *T {
	if found := n.table.Get(id >> serialBits); found.id == id {
		return found.item
	}
	return nil
}

func (n *numbered[T]) remove(id uint32) {
	if n.get(id) != nil {
		n.table.Take(id >> serialBits)
	}
}
