package collective

import (
	"context"
	"fmt"
	"slices"

	"github.com/weft/weft/collective/internal/vector"
)

// AllToAll cuts src and dst into one block for each rank, and sends block j of
// rank i's src to block i of rank j's dst. The two may be the same slice.
func AllToAll[T Element](ctx context.Context, g *Group, dst, src []T) error {
	return g.do(ctx, allToAll(g, dst, src))
}

func allToAll[T Element](g *Group, dst, src []T) task {
	t := task{call: call{kind: kindAllToAll, typ: typeOf[T](), length: len(src)}, dst: bytesOf(dst), src: bytesOf(src), algorithm: (*run).allToAll}
	if t.bad = checkBlock(t.call.typ, "dst", t.dst, "src", t.src, 1, 0); len(src)%g.Size() != 0 {
		t.bad = invalid("src has length %d, which %d ranks cannot share equally", len(src), g.Size())
	}
	return t
}

func (r *run) allToAll() {
	if total := r.size * len(r.src); total <= smallMax {
		rows := r.shareSmall(r.src, r.rank*len(r.src), total)
		for from := range r.size {
			copy(block(r.dst, r.size, from), block(block(rows, r.size, from), r.size, r.rank))
		}
	} else if r.agree() {
		r.pairwise(identical(r.dst, r.src), func(rank int) (dst, src []byte) {
			return block(r.dst, r.size, rank), block(r.src, r.size, rank)
		})
	}
}

// AllToAllV is [AllToAll] with uneven blocks, which lie end to end: this rank
// sends srcCounts[j] elements to rank j, and gets dstCounts[j] from it. dst and
// src may be the same slice if the two lists of counts are equal.
func AllToAllV[T Element](ctx context.Context, g *Group, dst []T, dstCounts []int, src []T, srcCounts []int) error {
	return g.do(ctx, allToAllV(g, dst, dstCounts, src, srcCounts))
}

func allToAllV[T Element](g *Group, dst []T, dstCounts []int, src []T, srcCounts []int) task {
	dstCounts, srcCounts = slices.Clone(dstCounts), slices.Clone(srcCounts)
	out, bad := cut(g, "dst", dst, dstCounts)
	in, err := cut(g, "src", src, srcCounts)
	inPlace := overlap(bytesOf(dst), bytesOf(src))
	if err != nil {
		bad = err
	} else if inPlace && (!identical(bytesOf(dst), bytesOf(src)) || !slices.Equal(dstCounts, srcCounts)) {
		bad = invalid("dst and src overlap, but are not the same slice with the same counts")
	}
	return task{call: call{kind: kindAllToAllV, typ: typeOf[T]()}, bad: bad, algorithm: func(r *run) {
		if r.agreeOnCounts(dstCounts, srcCounts) {
			r.pairwise(inPlace, func(rank int) (dst, src []byte) { return out[rank], in[rank] })
		}
	}}
}

func cut[T Element](g *Group, name string, s []T, counts []int) ([][]byte, error) {
	if len(counts) != g.Size() {
		return nil, invalid("%s has %d counts, but the group has %d ranks", name, len(counts), g.Size())
	}
	blocks, rest := make([][]byte, len(counts)), s
	for rank, count := range counts {
		if count < 0 || count > len(rest) {
			return nil, invalid("%s of length %d has no room for rank %d's count of %d", name, len(s), rank, count)
		}
		blocks[rank], rest = bytesOf(rest[:count]), rest[count:]
	}
	if len(rest) > 0 {
		return nil, invalid("%s has length %d, but its counts add up to %d", name, len(s), len(s)-len(rest))
	}
	return blocks, nil
}

// pairwise swaps a block with each other rank, in p steps. In step s, ranks whose
// numbers add up to s are partners.
func (r *run) pairwise(inPlace bool, blocks func(rank int) (dst, src []byte)) {
	var scratch []byte
	if inPlace {
		scratch = r.borrow(scratchSize)
		defer r.giveBack(scratch)
	}
	var pending pipeline
	for step := 0; step < r.size && r.err == nil; step++ {
		partner := (step - r.rank + r.size) % r.size
		dst, src := blocks(partner)
		if partner == r.rank {
			move(dst, src)
			continue
		}
		// Both partners cut their blocks to the scratch's size, since neither knows whether the
		// other is working in place.
		for at := 0; at < max(len(dst), len(src)) && r.err == nil; at += scratchSize {
			into, from := piece(dst, at, scratchSize), piece(src, at, scratchSize)
			if inPlace {
				r.exchange(partner, scratch[:copy(scratch, from)], into)
				continue
			}
			received, sent := r.recv(partner, into), r.send(partner, from)
			pending.add(r, received)
			pending.add(r, sent)
		}
	}
	pending.drain(r)
}

// agreeOnCounts is the agreement of an AllToAllV. Each rank adds a hash of every
// count that it sends and subtracts one of every count that it expects, so the
// sum over all ranks is zero if they fit.
func (r *run) agreeOnCounts(expected, sent []int) bool {
	var balance [1]uint64
	for rank := range r.size {
		balance[0] += hashCount(r.rank, rank, sent[rank]) - hashCount(rank, r.rank, expected[rank])
	}
	r.reducer = reducer{vector.Uint64, Sum}
	if copy(bytesOf(balance[:]), r.reduceSmall(bytesOf(balance[:]), 0, 8)); r.err == nil && balance[0] != 0 {
		r.blameCounts(expected, sent)
	}
	return r.err == nil
}

func hashCount(from, to, count int) uint64 {
	var h uint64
	for _, v := range [...]int{from, to, count} {
		h = (h + uint64(v) + 1) * 0x9e3779b97f4a7c15
		h = (h ^ h>>32) * 0xd6e8feb86659fd93
		h ^= h >> 29
	}
	return h
}

// blameCounts finds a pair of ranks whose counts do not fit, and gives every rank the same error
// about that pair.
func (r *run) blameCounts(expected, sent []int) {
	coming := make([]int, r.size)
	r.pairwise(false, func(rank int) (dst, src []byte) {
		return bytesOf(coming[rank : rank+1]), bytesOf(sent[rank : rank+1])
	})
	finding := []int{r.size, 0, 0, 0} // receiver, sender, expected, sent
	for from, count := range coming {
		if count != expected[from] {
			finding = []int{r.rank, from, expected[from], count}
			break
		}
	}
	r.reducer = reducer{vector.Int64, NewOp("first finding", func(dst, a, b []int) {
		if b[0] < a[0] {
			a = b
		}
		copy(dst, a)
	})}
	if f := elementsOf[int](r.reduceSmall(bytesOf(finding), 0, len(bytesOf(finding)))); f != nil {
		r.err = lengthMismatch(f[1], f[3], f[0], f[2], "elements")
	}
}

func lengthMismatch(from, sent, to, expected int, unit string) *MismatchError {
	return &MismatchError{"length", [2]int{from, to}, [2]string{
		fmt.Sprintf("sends %d %s to rank %d", sent, unit, to), fmt.Sprintf("expects %d", expected)}}
}
