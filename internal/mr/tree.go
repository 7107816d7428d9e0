package mr

// A tree is an interval tree of holds: an AVL tree ordered by start address,
// in which every node knows the furthest end below it.
type tree[T any] struct {
	root     *Ref[T]
	inserted uint64
}

// links are a hold's place in its tree.
type links[T any] struct {
	left, right *Ref[T]
	serial      uint64  // orders holds that start together
	reach       uintptr // the furthest end in this subtree
	height      int
}

func (t *tree[T]) insert(h *Ref[T]) {
	t.inserted++
	h.serial = t.inserted
	t.root = t.root.with(h)
}

func (t *tree[T]) remove(h *Ref[T]) {
	t.root = t.root.without(h)
	h.links = links[T]{}
}

// containing returns a hold whose range includes all of r, or nil.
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

func (h *Ref[T]) before(other *Ref[T]) bool {
	if h.span.Start != other.span.Start {
		return h.span.Start < other.span.Start
	}
	return h.serial < other.serial
}

// with adds leaf to the subtree at h and returns the subtree's new root.
func (h *Ref[T]) with(leaf *Ref[T]) *Ref[T] {
	switch {
	case h == nil:
		return leaf.measure()
	case leaf.before(h):
		h.left = h.left.with(leaf)
	default:
		h.right = h.right.with(leaf)
	}
	return h.balance()
}

// without takes gone from the subtree at h and returns the subtree's new root.
func (h *Ref[T]) without(gone *Ref[T]) *Ref[T] {
	switch {
	case gone.before(h):
		h.left = h.left.without(gone)
	case gone != h:
		h.right = h.right.without(gone)
	case h.right == nil:
		return h.left
	default:
		next := h.right
		for next.left != nil {
			next = next.left
		}
		rest := h.right.without(next)
		next.left, next.right = h.left, rest
		h = next
	}
	return h.balance()
}

func (h *Ref[T]) balance() *Ref[T] {
	switch tilt := h.tilt(); {
	case tilt > 1:
		if h.right.tilt() < 0 {
			h.right = h.right.rotateRight()
		}
		return h.rotateLeft()
	case tilt < -1:
		if h.left.tilt() > 0 {
			h.left = h.left.rotateLeft()
		}
		return h.rotateRight()
	}
	return h.measure()
}

func (h *Ref[T]) rotateLeft() *Ref[T] {
	top := h.right
	h.right = top.left
	top.left = h.measure()
	return top.measure()
}

func (h *Ref[T]) rotateRight() *Ref[T] {
	top := h.left
	h.left = top.right
	top.right = h.measure()
	return top.measure()
}

func (h *Ref[T]) tilt() int { return h.right.depth() - h.left.depth() }

func (h *Ref[T]) depth() int {
	if h == nil {
		return 0
	}
	return h.height
}

// measure recomputes height and reach from the children.
func (h *Ref[T]) measure() *Ref[T] {
	h.height = 1 + max(h.left.depth(), h.right.depth())
	h.reach = h.span.end()
	if h.left != nil {
		h.reach = max(h.reach, h.left.reach)
	}
	if h.right != nil {
		h.reach = max(h.reach, h.right.reach)
	}
	return h
}
