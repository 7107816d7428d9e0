package collective

// inCube runs an all-reduce that needs a power of two of ranks. Each rank beyond
// that hands its vector to a partner, and gets the result back.
func (r *run) inCube(dst, src []byte, allReduce func(dst, src, scratch []byte)) {
	core := cube(r.size)
	partner := r.rank ^ core
	if r.rank >= core {
		r.wait(r.send(partner, src))
		r.wait(r.recv(partner, dst))
		return
	}
	scratch := r.memory(&r.g.scratch, scratchSize)
	if scratch == nil {
		return
	}
	scratch = scratch[:len(src)]
	if partner < r.size {
		r.wait(r.recv(partner, scratch))
		r.combine(dst, src, scratch)
		src = dst
	}
	allReduce(dst, src, scratch)
	if partner < r.size {
		r.wait(r.send(partner, dst))
	}
}

// doubling takes log p steps, and sends the whole vector in each.
func (r *run) doubling(dst, src, scratch []byte) {
	for bit := 1; bit < cube(r.size); bit *= 2 {
		r.exchange(r.rank^bit, src, scratch)
		r.combineWith(r.rank^bit, dst, src, scratch)
		src = dst
	}
	r.finish(dst)
}

// halvingDoubling takes 2 log p steps, and sends the vector about twice in all.
// Partners split what they hold and each reduces a half, until every rank has a
// piece of the result; the pieces then come together by the way they went.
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
	r.exchange(partner, give, scratch[:len(keep)])
	r.combine(own, keep, scratch[:len(keep)])
	r.halve(own, own, scratch, 2*bit)
	r.exchange(partner, own, other)
}
