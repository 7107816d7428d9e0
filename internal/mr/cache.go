// Package mr keeps a domain's memory registrations and their keys.
//
// The registry in package domain is its only user, and locks around every call: nothing here is
// safe for concurrent use. Read cache.go first.
package mr

// A Range is a span of memory of one kind.
type Range struct {
	Start, Size uintptr
	Kind        uint8 // the memory type; ranges of different kinds never match
}

func (r Range) end() uintptr { return r.Start + r.Size }

// findable is false for an empty range, and one that wraps around.
func (r Range) findable() bool { return r.end() > r.Start }

// A Cache shares registrations of type T among the references to them. The zero value is empty
// and ready to use.
//
// Nothing tells weft when memory is unmapped. All it knows is that a caller keeps a range
// mapped while it has a reference to it. So the cache is indexed by references and not by
// registrations: once a reference is released, the part of its registration that no other
// reference covers may be remapped, and is never found again.
type Cache[T any] struct {
	byKind map[uint8]*tree[T]
	refs   int
}

// A Ref is one reference to a registration, for one range within it.
type Ref[T any] struct {
	shared   *registration[T]
	span     Range
	indexed  bool
	released bool
	links[T]
}

type registration[T any] struct {
	value T
	refs  int
}

// Value returns the registration.
func (ref *Ref[T]) Value() T { return ref.shared.value }

// Range returns the range that was asked for, which may be less than was registered.
func (ref *Ref[T]) Range() Range { return ref.span }

// Acquire returns a new reference to an existing registration, if r lies within the range of an
// unreleased reference of the same kind. It takes O(log n).
func (c *Cache[T]) Acquire(r Range) (*Ref[T], bool) {
	index := c.byKind[r.Kind]
	if index == nil || !r.findable() {
		return nil, false
	}
	outer := index.containing(r)
	if outer == nil {
		return nil, false
	}
	return c.addRef(r, outer.shared, true), true
}

// Insert records a new registration of r and returns the first reference to it.
func (c *Cache[T]) Insert(r Range, value T) *Ref[T] {
	return c.addRef(r, &registration[T]{value: value}, r.findable())
}

// InsertPrivate is Insert for a registration that Acquire must never find.
func (c *Cache[T]) InsertPrivate(r Range, value T) *Ref[T] {
	return c.addRef(r, &registration[T]{value: value}, false)
}

// Release gives up a reference. If it was the last to its registration, the caller must close
// value. Releasing a reference again does nothing, and last is false.
func (c *Cache[T]) Release(ref *Ref[T]) (value T, last bool) {
	if ref.released {
		return ref.shared.value, false
	}
	ref.released = true
	if ref.indexed {
		c.byKind[ref.span.Kind].remove(ref)
	}
	c.refs--
	ref.shared.refs--
	return ref.shared.value, ref.shared.refs == 0
}

// Len returns the number of references that have not been released.
func (c *Cache[T]) Len() int { return c.refs }

func (c *Cache[T]) addRef(r Range, shared *registration[T], indexed bool) *Ref[T] {
	ref := &Ref[T]{shared: shared, span: r, indexed: indexed}
	c.refs++
	shared.refs++
	if indexed {
		c.index(r.Kind).insert(ref)
	}
	return ref
}

func (c *Cache[T]) index(kind uint8) *tree[T] {
	if c.byKind == nil {
		c.byKind = make(map[uint8]*tree[T])
	}
	if c.byKind[kind] == nil {
		c.byKind[kind] = new(tree[T])
	}
	return c.byKind[kind]
}
