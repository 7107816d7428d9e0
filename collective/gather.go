package collective

import "context"

// Broadcast copies the root's data to every other rank's, which has the same length.
func Broadcast[T Element](ctx context.Context, g *Group, data []T, root int) error {
	all := bytesOf(data)
	c := call{kind: kindBroadcast, typ: typeOf[T](), root: int32(root), length: len(data)}
	return g.collective(ctx, c, g.checkRank("root", root), func(r *run) {
		switch {
		case len(all) <= smallMax && r.rank == root:
			r.shareSmall(all, 0, len(all))
		case len(all) <= smallMax:
			copy(all, r.shareSmall(nil, 0, len(all)))
		case r.agree():
			r.broadcastDownTree(all, root)
		}
	})
}

// AllGather fills dst, on every rank, with all ranks' src in order of rank. src
// may be this rank's block of dst.
func AllGather[T Element](ctx context.Context, g *Group, dst, src []T) error {
	c, out, in := call{kind: kindAllGather, typ: typeOf[T](), length: len(src)}, bytesOf(dst), bytesOf(src)
	bad := checkBlock(c.typ, "dst", out, "src", in, g.Size(), g.rank)
	return g.collective(ctx, c, bad, func(r *run) { r.allGather(out, in) })
}

func (r *run) allGather(dst, src []byte) {
	if len(dst) <= smallMax {
		copy(dst, r.shareSmall(src, r.rank*len(src), len(dst)))
	} else if r.agree() {
		if move(block(dst, r.size, r.rank), src); r.size > 1 {
			r.ring(ring{all: dst, unit: 1})
		}
	}
}

// Gather fills dst, on the root, with all ranks' src in order of rank. There src
// may be the root's block of dst. Other ranks ignore dst.
func Gather[T Element](ctx context.Context, g *Group, dst, src []T, root int) error {
	c, out, in := call{kind: kindGather, typ: typeOf[T](), root: int32(root), length: len(src)}, bytesOf(dst), bytesOf(src)
	bad := g.checkRank("root", root)
	if g.rank == root {
		bad = checkBlock(c.typ, "dst", out, "src", in, g.Size(), root)
	} else {
		out = nil
	}
	return g.collective(ctx, c, bad, func(r *run) {
		switch total := r.size * len(in); {
		case total <= smallMax:
			copy(out, r.shareSmall(in, r.rank*len(in), total))
		case !r.agree():
		case r.rank != root:
			r.wait(r.send(root, in))
		default:
			var arriving window
			for i := 1; i < r.size; i++ {
				arriving.add(r, r.recv(r.around(i), block(out, r.size, r.around(i))))
			}
			move(block(out, r.size, root), in)
			arriving.drain(r)
		}
	})
}

// Scatter sets each rank's dst to its block of the root's src. On the root, dst
// may be its block of src. Other ranks ignore src.
func Scatter[T Element](ctx context.Context, g *Group, dst, src []T, root int) error {
	c, out, in := call{kind: kindScatter, typ: typeOf[T](), root: int32(root), length: len(dst)}, bytesOf(dst), bytesOf(src)
	bad := g.checkRank("root", root)
	if g.rank == root {
		bad = checkBlock(c.typ, "src", in, "dst", out, g.Size(), root)
	} else {
		in = nil
	}
	return g.collective(ctx, c, bad, func(r *run) {
		switch total := r.size * len(out); {
		case total <= smallMax:
			copy(out, block(r.shareSmall(in, 0, total), r.size, r.rank))
		case !r.agree():
		case r.rank != root:
			r.wait(r.recv(root, out))
		default:
			var leaving window
			for i := 1; i < r.size; i++ {
				leaving.add(r, r.send(r.around(i), block(in, r.size, r.around(i))))
			}
			move(out, block(in, r.size, root))
			leaving.drain(r)
		}
	})
}
