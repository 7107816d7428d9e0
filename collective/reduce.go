package collective

import "context"

// Up to these sizes, in bytes, an all-reduce is bound by the number of its steps.
const (
	doublingMax = 32 << 10
	halvingMax  = 1 << 20
)

// AllReduce sets dst, on every rank, to the reduction of all ranks' src. The two
// have the same length, and may be the same slice.
func AllReduce[T Element](ctx context.Context, g *Group, dst, src []T, op Op) error {
	with, out, in := reducer{typeOf[T](), op}, bytesOf(dst), bytesOf(src)
	bad := with.check()
	if bad == nil {
		bad = checkBlock(with.typ, "dst", out, "src", in, 1, 0)
	}
	return g.collective(ctx, call{kind: kindAllReduce, typ: with.typ, op: op.id, length: len(src)}, bad, func(r *run) {
		r.reducer = with
		switch {
		case len(in) <= smallMax:
			copy(out, r.reduceSmall(in, 0, len(in)))
			r.finish(out)
		case !r.agree():
		case r.size == 1:
			move(out, in)
		case len(in) <= doublingMax || len(in) <= halvingMax && r.size == 2: // a pair sends no more this way
			r.inCube(out, in, (*run).doubling)
		case len(in) <= halvingMax && r.size > 3:
			r.inCube(out, in, (*run).halvingDoubling)
		default:
			r.ring(ring{src: in, all: out, unit: with.typ.Size()})
		}
	})
}

// ReduceScatter reduces all ranks' src, which has one block of len(dst) for each
// rank, and sets dst to this rank's block of the result. dst may be this rank's
// block of src.
func ReduceScatter[T Element](ctx context.Context, g *Group, dst, src []T, op Op) error {
	with, out, in := reducer{typeOf[T](), op}, bytesOf(dst), bytesOf(src)
	bad := with.check()
	if bad == nil {
		bad = checkBlock(with.typ, "src", in, "dst", out, g.Size(), g.rank)
	}
	return g.collective(ctx, call{kind: kindReduceScatter, typ: with.typ, op: op.id, length: len(src)}, bad, func(r *run) {
		r.reducer = with
		switch {
		case len(in) <= smallMax:
			copy(out, block(r.reduceSmall(in, 0, len(in)), r.size, r.rank))
			r.finish(out)
		case !r.agree():
		case r.size == 1:
			move(out, in)
		default:
			r.ring(ring{src: in, own: out, unit: with.typ.Size()})
		}
	})
}

// Reduce sets dst, on the root, to the reduction of all ranks' src. There the
// two have the same length, and may be the same slice. Other ranks ignore dst.
func Reduce[T Element](ctx context.Context, g *Group, dst, src []T, op Op, root int) error {
	with, out, in := reducer{typeOf[T](), op}, bytesOf(dst), bytesOf(src)
	bad := g.checkRank("root", root)
	if bad == nil {
		bad = with.check()
	}
	if g.rank != root {
		out = nil
	} else if bad == nil {
		bad = checkBlock(with.typ, "dst", out, "src", in, 1, 0)
	}
	return g.collective(ctx, call{kind: kindReduce, typ: with.typ, op: op.id, root: int32(root), length: len(src)}, bad, func(r *run) {
		r.reducer = with
		switch {
		case len(in) <= smallMax:
			copy(out, r.reduceSmall(in, 0, len(in)))
			r.finish(out)
		case !r.agree():
		case r.size == 1:
			move(out, in)
		default:
			r.reduceUpTree(out, in, root)
		}
	})
}

func (g *Group) checkRank(name string, rank int) error {
	if rank < 0 || rank >= g.Size() {
		return invalid("%s is %d, but the group has ranks 0 to %d", name, rank, g.Size()-1)
	}
	return nil
}
