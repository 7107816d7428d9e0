package collective

import "math/bits"

// A tree is one rank's neighbours, by their numbers in the group.
type tree struct {
	parent   int // -1 at the root
	children []int
}

// tree is for sending size bytes from or to root.
func (r *run) tree(root, size int, byHost bool) tree {
	if byHost {
		return r.g.shape.treeByHost(root, size)
	}
	return r.treeOf(root, size)
}

// treeOf makes a chain, which moves each byte once over each link, when there are
// chunks enough to keep it full. Otherwise it makes a binomial tree, of log p levels.
func (t team) treeOf(root, size int) tree {
	own, place := tree{parent: -1}, t.around(-root)
	if size >= t.size*chunkSize/2 {
		if place > 0 {
			own.parent = t.inGroup(t.around(-1))
		}
		if place < t.size-1 {
			own.children = []int{t.inGroup(t.around(1))}
		}
		return own
	}
	if place > 0 {
		own.parent = t.inGroup(t.around(-cube(place)))
	}
	for step := 1 << bits.Len(uint(place)); place+step < t.size; step *= 2 {
		own.children = append(own.children, t.inGroup(t.around(step)))
	}
	return own
}

func (r *run) broadcastDownTree(data []byte, t tree) {
	parent, children := t.parent, t.children
	var arriving [lanes]transfer
	var leaving pipeline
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

func (r *run) reduceUpTree(dst, src []byte, t tree) {
	parent, children := t.parent, t.children
	scratch := r.borrow(scratchSize)
	defer r.giveBack(scratch)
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
