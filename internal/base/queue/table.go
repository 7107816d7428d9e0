package queue

// Table gives items small numbers, for use where a pointer cannot go: in C
// memory and on the wire. It reuses the number that was freed last.
type Table[T any] struct {
	items []T
	free  []uint32
}

// Add stores an item and returns its number.
func (t *Table[T]) Add(item T) uint32 {
	if last := len(t.free) - 1; last >= 0 {
		number := t.free[last]
		t.free = t.free[:last]
		t.items[number] = item
		return number
	}
	t.items = append(t.items, item)
	return uint32(len(t.items) - 1)
}

// Get returns an item, or the zero value if the number is not in use.
func (t *Table[T]) Get(number uint32) (item T) {
	if int(number) < len(t.items) {
		item = t.items[number]
	}
	return item
}

// Take removes and returns an item, which must exist.
func (t *Table[T]) Take(number uint32) T {
	var zero T
	item := t.items[number]
	t.items[number] = zero
	t.free = append(t.free, number)
	return item
}

// Len returns the number of items.
func (t *Table[T]) Len() int { return len(t.items) - len(t.free) }

// Limit returns a number above all that are in use.
func (t *Table[T]) Limit() uint32 { return uint32(len(t.items)) }

// Next returns the number that Add will return next.
func (t *Table[T]) Next() uint32 {
	if last := len(t.free) - 1; last >= 0 {
		return t.free[last]
	}
	return uint32(len(t.items))
}
