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
	return g.do(ctx, allReduce(g, dst, src, op))
}

func allReduce[T Element](g *Group, dst, src []T, op Op) task {
	t := reduction(g, kindAllReduce, dst, src, op)
	if t.bad == nil {
		t.bad = checkBlock(t.call.typ, "dst", t.dst, "src", t.src, 1, 0)
	}
	return t
}

// ReduceScatter reduces all ranks' src, which has one block of len(dst) for each
// rank, and sets dst to this rank's block of the result. dst may be this rank's
// block of src.
func ReduceScatter[T Element](ctx context.Context, g *Group, dst, src []T, op Op) error {
	return g.do(ctx, reduceScatter(g, dst, src, op))
}

func reduceScatter[T Element](g *Group, dst, src []T, op Op) task {
	t := reduction(g, kindReduceScatter, dst, src, op)
	if t.bad == nil {
		t.bad = checkBlock(t.call.typ, "src", t.src, "dst", t.dst, g.Size(), g.rank)
	}
	return t
}

// Reduce sets dst, on the root, to the reduction of all ranks' src. There the
// two have the same length, and may be the same slice. Other ranks ignore dst.
func Reduce[T Element](ctx context.Context, g *Group, dst, src []T, op Op, root int) error {
	return g.do(ctx, reduce(g, dst, src, op, root))
}

func reduce[T Element](g *Group, dst, src []T, op Op, root int) task {
	t := reduction(g, kindReduce, dst, src, op)
	if t.call.root = int32(root); t.bad == nil {
		t.bad = g.checkRank("root", root)
	}
	if g.rank != root {
		t.dst = nil
	} else if t.bad == nil {
		t.bad = checkBlock(t.call.typ, "dst", t.dst, "src", t.src, 1, 0)
	}
	return t
}

func reduction[T Element](g *Group, k kind, dst, src []T, op Op) task {
	with := reducer{typeOf[T](), op}
	c := call{kind: k, typ: with.typ, op: op.id, length: len(src), hostOrder: g.mesh.hostOrder || with.orderless()}
	return task{call: c, bad: with.check(), dst: bytesOf(dst), src: bytesOf(src), reducer: with, algorithm: reduceTask}
}

// reduceTask is a named function, because a closure in a generic function would be allocated for
// each call.
func reduceTask(r *run) { r.reduce(r.dst, r.src) }

// reduce runs whichever of the three reductions was called, with r.reducer.
func (r *run) reduce(dst, src []byte) {
	switch {
	case r.reducer.op.id == idAverage:
		r.average(dst, src)
	case len(src) <= smallMax:
		result := r.reduceSmall(src, 0, len(src))
		if r.call.kind == kindReduceScatter {
			result = block(result, r.size, r.rank)
		}
		copy(dst, result)
		r.finish(dst)
	case r.agree():
		r.reduceLarge(dst, src)
	}
}

func (r *run) reduceLarge(dst, src []byte) {
	byHost := r.call.hostOrder && r.g.shape.layered()
	switch kind := r.call.kind; {
	case r.size == 1:
		move(dst, src)
	case kind == kindReduce:
		r.reduceUpTree(dst, src, r.tree(int(r.call.root), len(src), byHost))
	case kind == kindReduceScatter && byHost:
		r.reduceScatterByHost(dst, src)
	case kind == kindReduceScatter:
		r.ring(ring{src: r.blocks(src, r.size), own: dst})
	case r.g.board != nil:
		r.allReduceOnBoard(dst, src)
	case byHost:
		r.allReduceByHost(dst, src)
	default:
		r.allReduceByMessages(dst, src)
	}
}

func (r *run) allReduceByMessages(dst, src []byte) {
	switch {
	case !r.suitsCube(len(src)):
		r.ring(ring{src: r.blocks(src, r.size), all: r.blocks(dst, r.size)})
	case len(src) <= doublingMax || r.size == 2: // between two ranks, doubling sends no more than halving would
		r.inCube(dst, src, (*run).doubling)
	default:
		r.inCube(dst, src, (*run).halvingDoubling)
	}
}

// suitsCube tells whether an all-reduce of size bytes combines the ranks in pairs, and pairs of
// pairs, or else round a ring. The order changes the last bits of a float sum, so the board must
// choose by the same rule.
func (t team) suitsCube(size int) bool {
	return size <= doublingMax || size <= halvingMax && t.size != 3
}

func (g *Group) checkRank(name string, rank int) error {
	if rank < 0 || rank >= g.Size() {
		return invalid("%s is %d, but the group has ranks 0 to %d", name, rank, g.Size()-1)
	}
	return nil
}
