// Package queue holds the containers of the data path. Once they have grown to
// their working size they allocate nothing. Their zero values are ready to use.
package queue

// Deque is a first-in, first-out queue with access by position.
type Deque[T any] struct {
	ring  []T // its length is a power of two
	first int
	count int
}

// Len returns the number of items.
func (d *Deque[T]) Len() int { return d.count }

// At returns the i-th oldest item, valid until the next change.
func (d *Deque[T]) At(i int) *T { return &d.ring[(d.first+i)&(len(d.ring)-1)] }

// Push adds an item at the back.
func (d *Deque[T]) Push(item T) {
	if d.count == len(d.ring) {
		grown := make([]T, max(4, 2*d.count))
		for i := range d.count {
			grown[i] = *d.At(i)
		}
		d.ring, d.first = grown, 0
	}
	*d.At(d.count) = item
	d.count++
}

// Pop removes the oldest item, which must exist.
func (d *Deque[T]) Pop() T {
	var zero T
	front := d.At(0)
	item := *front
	*front = zero
	d.first = (d.first + 1) & (len(d.ring) - 1)
	d.count--
	return item
}

// Remove removes the i-th oldest item, in time proportional to i.
func (d *Deque[T]) Remove(i int) {
	for ; i > 0; i-- {
		*d.At(i) = *d.At(i - 1)
	}
	d.Pop()
}
