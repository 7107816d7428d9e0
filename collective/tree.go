package collective

import "math/bits"

// tree returns this rank's parent, or -1, and its children, for sending size
// bytes from or to root. A chain moves each byte once over each link, which wins
// when there are chunks enough to keep it full; a binomial tree has log p levels.
func (r *run) tree(root, size int, children []int) (parent int, _ []int) {
	place := r.around(-root)
	if parent = -1; size >= r.size*chunkSize/2 {
		if place > 0 {
			parent = r.around(-1)
		}
		if place < r.size-1 {
			children = append(children, r.around(1))
		}
		return parent, children
	}
	if place > 0 {
		parent = r.around(-cube(place))
	}
	for step := 1 << bits.Len(uint(place)); place+step < r.size; step *= 2 {
		children = append(children, r.around(step))
	}
	return parent, children
}

func (r *run) broadcastDownTree(data []byte, root int) {
	parent, children := r.tree(root, len(data), make([]int, 0, 32))
	var arriving [lanes]transfer
	var leaving window
	// Receives run some chunks ahead of the sends.
	for i := -lanes; i*chunkSize < len(data) && r.err == nil; i++ {
		slot := &arriving[(i+lanes)%lanes]
		r.wait(*slot)
		if parent >= 0 {
			*slot = r.recv(parent, piece(data, (i+lanes)*chunkSize, chunkSize))
		}
		for _, child := range children {
			if i >= 0 {
				leaving.add(r, r.send(child, piece(data, i*chunkSize, chunkSize)))
			}
		}
	}
	leaving.drain(r)
}

func (r *run) reduceUpTree(dst, src []byte, root int) {
	parent, children := r.tree(root, len(src), make([]int, 0, 32))
	scratch := r.memory(&r.g.scratch, scratchSize)
	if scratch == nil {
		return
	}
	// The children's chunks form one sequence, received a few ahead into half of
	// the scratch. The other half holds the sums on their way up.
	inbox := func(n int) []byte {
		return scratch[n%lanes*chunkSize:][:len(piece(src, n/len(children)*chunkSize, chunkSize))]
	}
	var arriving, leaving [lanes]transfer
	for n := 0; n < lanes && len(children) > 0; n++ {
		arriving[n] = r.recv(children[n%len(children)], inbox(n))
	}
	for i, n := 0, 0; i*chunkSize < len(src) && r.err == nil; i++ {
		r.wait(leaving[i%lanes])
		partial := piece(src, i*chunkSize, chunkSize)
		sum := scratch[(lanes+i%lanes)*chunkSize:][:len(partial)]
		if parent < 0 {
			sum = piece(dst, i*chunkSize, chunkSize)
		}
		for range children {
			r.wait(arriving[n%lanes])
			r.combine(sum, partial, inbox(n))
			arriving[n%lanes] = r.recv(children[(n+lanes)%len(children)], inbox(n+lanes))
			partial, n = sum, n+1
		}
		if parent < 0 {
			r.finish(sum)
		} else {
			leaving[i%lanes] = r.send(parent, partial)
		}
	}
	r.wait(leaving[:]...)
}
