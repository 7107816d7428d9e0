package collective

// inCube runs an all-reduce that needs a power of two of ranks. Each rank beyond
// that power hands its vector to a partner, and gets the result back.
func (r *run) inCube(dst, src []byte, allReduce func(r *run, dst, src, scratch []byte)) {
	core := cube(r.size)
	partner := r.rank ^ core
	if r.rank >= core {
		r.wait(r.send(partner, src))
		r.wait(r.recv(partner, dst))
		return
	}
	scratch := r.borrow(len(src))
	defer r.giveBack(scratch)
	if scratch == nil {
		return
	}
	if partner < r.size {
		theirs := inbox(dst, src, scratch)
		r.wait(r.recv(partner, theirs))
		r.combine(dst, src, theirs)
		src = dst
	}
	allReduce(r, dst, src, scratch)
	if partner < r.size {
		r.wait(r.send(partner, dst))
	}
}

// doubling takes log p steps, and sends the whole vector in each.
func (r *run) doubling(dst, src, scratch []byte) {
	for bit := 1; bit < cube(r.size); bit *= 2 {
		theirs := inbox(dst, src, scratch)
		r.exchange(r.rank^bit, src, theirs)
		r.combineWith(r.rank^bit, dst, src, theirs)
		src = dst
	}
	r.finish(dst)
}

// inbox returns where to receive an operand. That is where the result will be, which spares the
// cache, unless this rank's own operand is there.
func inbox(result, own, scratch []byte) []byte {
	if identical(result, own) {
		return scratch[:len(own)]
	}
	return result
}

// halvingDoubling takes 2 log p steps, and sends the vector about twice in all. Partners split what
// they have and each reduces a half, until every rank has a piece of the result; the pieces then
// come together by the way they went.
func (r *run) halvingDoubling(dst, src, scratch []byte) {
	r.halve(dst, src, scratch, 1)
}

func (r *run) halve(dst, src, scratch []byte, bit int) {
	if bit == cube(r.size) {
		r.finish(dst)
		return
	}
	partner, unit := r.rank^bit, r.reducer.typ.Size()
	middle := len(src) / unit / 2 * unit
	keep, give, own, other := src[:middle], src[middle:], dst[:middle], dst[middle:]
	if partner < r.rank {
		keep, give, own, other = give, keep, other, own
	}
	theirs := inbox(own, keep, scratch)
	r.exchange(partner, give, theirs)
	r.combine(own, keep, theirs)
	r.halve(own, own, scratch, 2*bit)
	r.exchange(partner, own, other)
}
