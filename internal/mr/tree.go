package mr

// A tree is an interval tree of references: an AVL tree ordered by start address,
// in which every node knows the furthest end below it.
type tree[T any] struct {
	root     *Ref[T]
	inserted uint64
}

// links are a reference's place in its tree.
type links[T any] struct {
	left, right *Ref[T]
	serial      uint64  // orders references that start together
	reach       uintptr // the furthest end in this subtree
	height      int
}

func (t *tree[T]) insert(ref *Ref[T]) {
	t.inserted++
	ref.serial = t.inserted
	t.root = t.root.with(ref)
}

func (t *tree[T]) remove(ref *Ref[T]) {
	t.root = t.root.without(ref)
	ref.links = links[T]{}
}

// containing returns a reference whose range includes all of r, or nil.
func (t *tree[T]) containing(r Range) *Ref[T] {
	n := t.root
	for n != nil && n.reach >= r.end() {
		switch {
		case n.span.Start > r.Start:
			n = n.left
		case n.span.end() >= r.end():
			return n
		case n.left != nil && n.left.reach >= r.end():
			n = n.left // all of them start early enough, so one is a match
		default:
			n = n.right
		}
	}
	return nil
}

func (ref *Ref[T]) before(other *Ref[T]) bool {
	if ref.span.Start != other.span.Start {
		return ref.span.Start < other.span.Start
	}
	return ref.serial < other.serial
}

// with adds leaf to the subtree at ref and returns the subtree's new root.
func (ref *Ref[T]) with(leaf *Ref[T]) *Ref[T] {
	switch {
	case ref == nil:
		return leaf.measure()
	case leaf.before(ref):
		ref.left = ref.left.with(leaf)
	default:
		ref.right = ref.right.with(leaf)
	}
	return ref.balance()
}

// without takes gone from the subtree at ref and returns the subtree's new root.
func (ref *Ref[T]) without(gone *Ref[T]) *Ref[T] {
	switch {
	case gone.before(ref):
		ref.left = ref.left.without(gone)
	case gone != ref:
		ref.right = ref.right.without(gone)
	case ref.right == nil:
		return ref.left
	default:
		next := ref.right
		for next.left != nil {
			next = next.left
		}
		rest := ref.right.without(next)
		next.left, next.right = ref.left, rest
		ref = next
	}
	return ref.balance()
}

func (ref *Ref[T]) balance() *Ref[T] {
	switch tilt := ref.tilt(); {
	case tilt > 1:
		if ref.right.tilt() < 0 {
			ref.right = ref.right.rotateRight()
		}
		return ref.rotateLeft()
	case tilt < -1:
		if ref.left.tilt() > 0 {
			ref.left = ref.left.rotateLeft()
		}
		return ref.rotateRight()
	}
	return ref.measure()
}

func (ref *Ref[T]) rotateLeft() *Ref[T] {
	top := ref.right
	ref.right = top.left
	top.left = ref.measure()
	return top.measure()
}

func (ref *Ref[T]) rotateRight() *Ref[T] {
	top := ref.left
	ref.left = top.right
	top.right = ref.measure()
	return top.measure()
}

func (ref *Ref[T]) tilt() int { return ref.right.depth() - ref.left.depth() }

func (ref *Ref[T]) depth() int {
	if ref == nil {
		return 0
	}
	return ref.height
}

// measure recomputes height and reach from the children.
func (ref *Ref[T]) measure() *Ref[T] {
	ref.height = 1 + max(ref.left.depth(), ref.right.depth())
	ref.reach = ref.span.end()
	if ref.left != nil {
		ref.reach = max(ref.reach, ref.left.reach)
	}
	if ref.right != nil {
		ref.reach = max(ref.reach, ref.right.reach)
	}
	return ref
}
