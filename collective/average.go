package collective

import "github.com/weft/weft/collective/internal/vector"

// slabSize bounds the memory of an algorithm that needs a copy of the vector, and
// so takes a part of it at a time. It has room for 16 bytes from each rank.
const slabSize = 4 << 20

// average sums in the element's own type where the ranks find that nothing can overflow, and
// otherwise in a wider one, which is slower. A short vector is always widened, which costs less
// than asking the other ranks. So are 16-bit floats, whose sums would round whole terms away.
func (r *run) average(dst, src []byte) {
	typ := r.reducer.typ
	if _, wideSize := typ.Wide(); !typ.Half() && len(src)/typ.Size()*wideSize > smallMax && !r.anyRank(vector.MayOverflow(typ, src, r.size)) {
		r.reducer, r.divisor = reducer{typ, Sum}, r.size
		r.reduceLarge(dst, src)
		r.divisor = 0
		return
	}
	r.averageWide(typ, dst, src)
}

func (r *run) averageWide(typ vector.Type, dst, src []byte) {
	wide, wideSize := typ.Wide()
	op, terms := Sum, r.size
	if typ == vector.BFloat16 {
		op, terms = Average, 1 // its sum may overflow float32 too
	}
	blocks, own := 1, 0
	if r.call.kind == kindReduceScatter {
		blocks, own = r.size, r.rank
	}
	// A slab has the same elements of every block.
	length := len(src) / blocks / typ.Size()
	step := max(1, min(length, slabSize/wideSize/blocks))
	memory := r.borrow(blocks * step * wideSize)
	defer r.giveBack(memory)
	for at := 0; at < max(length, 1) && r.err == nil; at += step {
		part := func(b []byte) []byte { return piece(b, at*typ.Size(), step*typ.Size()) }
		slab := memory[:blocks*min(step, length-at)*wideSize]
		for i := range blocks {
			vector.Widen(typ, block(slab, blocks, i), part(block(src, blocks, i)))
		}
		sums := block(slab, blocks, own)
		r.reducer = reducer{wide, op}
		if r.reduce(sums, slab); r.err == nil {
			vector.Mean(typ, part(dst), sums, terms)
		}
	}
}

// finish turns the combination of every rank's elements into the result.
func (r *run) finish(data []byte) {
	if r.err == nil && r.divisor > 1 {
		vector.Divide(r.reducer.typ, data, r.divisor)
	}
}

// meanOfTwo is Average for [Combine].
func meanOfTwo(typ vector.Type, dst, a, b []byte) {
	var memory [2][512]int64
	x, y := bytesOf(memory[0][:]), bytesOf(memory[1][:])
	wide, wideSize := typ.Wide()
	for at, step := 0, len(x)/wideSize*typ.Size(); at < len(dst); at += step {
		part := piece(dst, at, step)
		sums := x[:len(part)/typ.Size()*wideSize]
		vector.Widen(typ, x, piece(a, at, step))
		vector.Widen(typ, y, piece(b, at, step))
		if typ == vector.BFloat16 {
			meanOfTwo(wide, sums, sums, y[:len(sums)])
			vector.Mean(typ, part, sums, 1)
		} else {
			vector.Combine(wide, vector.Sum, sums, x, y)
			vector.Mean(typ, part, sums, 2)
		}
	}
}
