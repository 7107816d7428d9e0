package measure

import (
	"context"
	"slices"

	"github.com/weft/weft/collective"
)

// Collectives lists the names that CollectiveOptions.Collective takes.
func Collectives() []string {
	return []string{"allreduce", "reducescatter", "reduce", "allgather", "alltoall", "broadcast", "gather", "scatter", "barrier"}
}

// A workload is one rank's part in one collective of one size.
type workload[T collective.Element] struct {
	count     int // elements in the larger buffer
	memory    [][]T
	dst, src  []T
	call      func() error
	input     func(i int) T
	want      func(i int) T // nil where the rank gets no result
	busFactor float64       // the share of the data that crosses the busiest link
}

const root = 0

func newWorkload[T collective.Element](ctx context.Context, g *collective.Group, o CollectiveOptions, count int, number func(float32) T) *workload[T] {
	rank, size, name := g.Rank(), g.Size(), o.Collective
	w := &workload[T]{busFactor: 1}
	if slices.Contains([]string{"reducescatter", "allgather", "alltoall", "gather", "scatter"}, name) {
		count -= count % size
		w.busFactor = float64(size-1) / float64(size)
	}
	n := count / size
	whole := make([]T, count)
	w.count, w.memory = count, [][]T{whole}
	// other returns the second buffer, which in place lies within the first.
	other := func(offset, length int) []T {
		if o.InPlace {
			return whole[offset:][:length]
		}
		w.memory = append(w.memory, make([]T, length))
		return w.memory[1]
	}

	// In a sum each element comes from one rank, so every type holds it exactly.
	value := func(rank, i int) T { return number(float32(1 + (rank*37+i)%101)) }
	sum := func(i int) T { return value(i%size, i) }
	addend := func(i int) T {
		if i%size != rank {
			return 0
		}
		return sum(i)
	}
	gathered := func(i int) T { return value(i/n, i%n) }
	w.input = func(i int) T { return value(rank, i) }

	switch name {
	case "allreduce":
		w.dst, w.src, w.input, w.want, w.busFactor = other(0, count), whole, addend, sum, 2*float64(size-1)/float64(size)
		w.call = func() error { return collective.AllReduce(ctx, g, w.dst, w.src, collective.Sum) }
	case "reducescatter":
		w.dst, w.src, w.input, w.want = other(rank*n, n), whole, addend, func(i int) T { return sum(rank*n + i) }
		w.call = func() error { return collective.ReduceScatter(ctx, g, w.dst, w.src, collective.Sum) }
	case "reduce":
		w.dst, w.src, w.input, w.want = other(0, count), whole, addend, sum
		w.call = func() error { return collective.Reduce(ctx, g, w.dst, w.src, collective.Sum, root) }
	case "allgather":
		w.dst, w.src, w.want = whole, other(rank*n, n), gathered
		w.call = func() error { return collective.AllGather(ctx, g, w.dst, w.src) }
	case "alltoall":
		w.dst, w.src, w.want = other(0, count), whole, func(i int) T { return value(i/n, rank*n+i%n) }
		w.call = func() error { return collective.AllToAll(ctx, g, w.dst, w.src) }
	case "broadcast":
		w.dst, w.src, w.want = whole, whole, func(i int) T { return value(root, i) }
		w.call = func() error { return collective.Broadcast(ctx, g, w.dst, root) }
	case "gather":
		w.dst, w.src, w.want = whole, other(rank*n, n), gathered
		w.call = func() error { return collective.Gather(ctx, g, w.dst, w.src, root) }
	case "scatter":
		w.dst, w.src, w.want = other(rank*n, n), whole, func(i int) T { return value(root, rank*n+i) }
		w.call = func() error { return collective.Scatter(ctx, g, w.dst, w.src, root) }
	default:
		w.call = func() error { return g.Barrier(ctx) }
	}
	if (name == "reduce" || name == "gather") && rank != root {
		w.want = nil
	}
	w.fill()
	return w
}

func (w *workload[T]) fill() {
	clear(w.dst)
	for i := range w.src {
		w.src[i] = w.input(i)
	}
}

// check makes one more call on fresh input, and counts the wrong elements.
func (w *workload[T]) check() (wrong int, err error) {
	w.fill()
	if err := w.call(); err != nil || w.want == nil {
		return 0, err
	}
	for i, got := range w.dst {
		if got != w.want(i) {
			wrong++
		}
	}
	return wrong, nil
}
