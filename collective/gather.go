package collective

import (
	"context"
	"hash/crc32"
)

// Broadcast copies the root's data to every other rank's, which has the same length.
func Broadcast[T Element](ctx context.Context, g *Group, data []T, root int) error {
	return g.do(ctx, broadcast(g, data, root))
}

func broadcast[T Element](g *Group, data []T, root int) task {
	c := call{kind: kindBroadcast, typ: typeOf[T](), root: int32(root), length: len(data)}
	return task{call: c, bad: g.checkRank("root", root), dst: bytesOf(data), algorithm: (*run).broadcast}
}

func (r *run) broadcast() {
	switch data, root := r.dst, int(r.call.root); {
	case len(data) <= smallMax && r.rank == root:
		r.shareSmall(data, 0, len(data))
	case len(data) <= smallMax:
		copy(data, r.shareSmall(nil, 0, len(data)))
	case r.agree():
		r.broadcastDownTree(data, r.tree(root, len(data), r.g.shape.layered()))
	}
}

// AllGather fills dst, on every rank, with all ranks' src in order of rank. src
// may be this rank's block of dst.
func AllGather[T Element](ctx context.Context, g *Group, dst, src []T) error {
	return g.do(ctx, allGather(g, dst, src))
}

func allGather[T Element](g *Group, dst, src []T) task {
	t := task{call: call{kind: kindAllGather, typ: typeOf[T](), length: len(src)}, dst: bytesOf(dst), src: bytesOf(src),
		algorithm: allGatherTask}
	t.bad = checkBlock(t.call.typ, "dst", t.dst, "src", t.src, g.Size(), g.rank)
	return t
}

func allGatherTask(r *run) { r.allGather(r.dst, r.src) }

func (r *run) allGather(dst, src []byte) {
	if len(dst) <= smallMax {
		copy(dst, r.shareSmall(src, r.rank*len(src), len(dst)))
	} else if r.agree() {
		r.allGatherLarge(r.blocks(dst, r.size), src)
	}
}

func (r *run) allGatherLarge(blocks [][]byte, src []byte) {
	if move(blocks[r.rank], src); r.g.shape.layered() {
		r.allGatherByHost(blocks)
	} else {
		r.ring(ring{all: blocks})
	}
}

// AllGatherV is [AllGather] with uneven blocks, which lie end to end in dst: rank
// j gives counts[j] elements. Every rank has the same counts.
func AllGatherV[T Element](ctx context.Context, g *Group, dst []T, counts []int, src []T) error {
	return g.do(ctx, allGatherV(g, dst, counts, src))
}

func allGatherV[T Element](g *Group, dst []T, counts []int, src []T) task {
	c := call{kind: kindAllGatherV, typ: typeOf[T](), root: int32(crc32.ChecksumIEEE(bytesOf(counts))), length: len(dst)}
	blocks, bad := cut(g, "dst", dst, counts)
	switch in := bytesOf(src); {
	case bad != nil:
	case len(src) != counts[g.rank]:
		bad = invalid("src has length %d, but this rank's count is %d", len(src), counts[g.rank])
	case overlap(bytesOf(dst), in) && !identical(in, blocks[g.rank]):
		bad = invalid("dst and src overlap, but not as an operation in place requires")
	}
	return task{call: c, bad: bad, dst: bytesOf(dst), src: bytesOf(src), algorithm: func(r *run) {
		if len(r.dst) <= smallMax {
			offset := 0
			for _, before := range blocks[:r.rank] {
				offset += len(before)
			}
			copy(r.dst, r.shareSmall(r.src, offset, len(r.dst)))
		} else if r.agree() {
			r.allGatherLarge(blocks, r.src)
		}
	}}
}

// Gather fills dst, on the root, with all ranks' src in order of rank. There src
// may be the root's block of dst. Other ranks ignore dst.
func Gather[T Element](ctx context.Context, g *Group, dst, src []T, root int) error {
	return g.do(ctx, gather(g, dst, src, root))
}

func gather[T Element](g *Group, dst, src []T, root int) task {
	c := call{kind: kindGather, typ: typeOf[T](), root: int32(root), length: len(src)}
	t := task{call: c, bad: g.checkRank("root", root), src: bytesOf(src), algorithm: (*run).gather}
	if g.rank == root {
		t.dst = bytesOf(dst)
		t.bad = checkBlock(c.typ, "dst", t.dst, "src", t.src, g.Size(), root)
	}
	return t
}

func (r *run) gather() {
	switch root, total := int(r.call.root), r.size*len(r.src); {
	case total <= smallMax:
		copy(r.dst, r.shareSmall(r.src, r.rank*len(r.src), total))
	case !r.agree():
	case r.rank != root:
		r.wait(r.send(root, r.src))
	default:
		var arriving pipeline
		for i := 1; i < r.size; i++ {
			arriving.add(r, r.recv(r.around(i), block(r.dst, r.size, r.around(i))))
		}
		move(block(r.dst, r.size, root), r.src)
		arriving.drain(r)
	}
}

// Scatter sets each rank's dst to its block of the root's src. On the root, dst
// may be its block of src. Other ranks ignore src.
func Scatter[T Element](ctx context.Context, g *Group, dst, src []T, root int) error {
	return g.do(ctx, scatter(g, dst, src, root))
}

func scatter[T Element](g *Group, dst, src []T, root int) task {
	c := call{kind: kindScatter, typ: typeOf[T](), root: int32(root), length: len(dst)}
	t := task{call: c, bad: g.checkRank("root", root), dst: bytesOf(dst), algorithm: (*run).scatter}
	if g.rank == root {
		t.src = bytesOf(src)
		t.bad = checkBlock(c.typ, "src", t.src, "dst", t.dst, g.Size(), root)
	}
	return t
}

func (r *run) scatter() {
	switch root, total := int(r.call.root), r.size*len(r.dst); {
	case total <= smallMax:
		copy(r.dst, block(r.shareSmall(r.src, 0, total), r.size, r.rank))
	case !r.agree():
	case r.rank != root:
		r.wait(r.recv(root, r.dst))
	default:
		var leaving pipeline
		for i := 1; i < r.size; i++ {
			leaving.add(r, r.send(r.around(i), block(r.src, r.size, r.around(i))))
		}
		move(r.dst, block(r.src, r.size, root))
		leaving.drain(r)
	}
}
