package collective_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
	"github.com/weft/weft/internal/fabric"
)

// A trial holds every rank's input, and so can work out what each should get.
type trial struct {
	inputs  [][]int64
	sum     []int64
	root    int
	inPlace bool
}

// noise is cut into the inputs of many trials, since element by element the race
// detector is slow. For the same reason it is off in two loops below.
func noise() []int64 {
	random, values := rand.New(rand.NewPCG(8, 8)), make([]int64, 1_200_000)
	for i := range values {
		values[i] = random.Int64()
	}
	return values
}

func newTrial(noise []int64, ranks, length, root int, inPlace bool) *trial {
	tr := &trial{sum: make([]int64, length), root: root, inPlace: inPlace}
	for rank := range ranks {
		tr.inputs = append(tr.inputs, noise[rank*101:][:length])
		addTo(tr.sum, tr.inputs[rank])
	}
	return tr
}

//go:norace
func addTo(sum, values []int64) {
	for i, v := range values {
		sum[i] += v
	}
}

//go:norace
func firstDifference(a, b []int64) int {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return i
		}
	}
	if len(a) != len(b) {
		return min(len(a), len(b))
	}
	return -1
}

func expect(name string, err error, got, want []int64) error {
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if i := firstDifference(got, want); i >= 0 {
		return fmt.Errorf("%s of %d elements is wrong from element %d", name, len(want), i)
	}
	return nil
}

// within returns part of a buffer in place, and otherwise a copy of that part.
func (tr *trial) within(part []int64) []int64 {
	if tr.inPlace {
		return part
	}
	return slices.Clone(part)
}

// run checks every collective. Those with a block for each rank use as many
// elements as divide evenly.
func (tr *trial) run(ctx context.Context, g *collective.Group) error {
	rank, size, input := g.Rank(), g.Size(), tr.inputs[g.Rank()]
	n := len(input) / size
	block := func(s []int64, i int) []int64 { return s[i*n:][:n] }
	var gathered, transposed []int64
	for from := range size {
		gathered = append(gathered, block(tr.inputs[from], from)...)
		transposed = append(transposed, block(tr.inputs[from], rank)...)
	}
	var errs []error
	check := func(name string, length int, call func(buf []int64) (got, want []int64, err error)) {
		got, want, err := call(slices.Clone(input[:length]))
		errs = append(errs, expect(name, err, got, want))
	}
	atRoot := func(s []int64) []int64 {
		if rank != tr.root {
			return nil
		}
		return s
	}
	check("AllReduce", len(input), func(src []int64) (_, _ []int64, _ error) {
		dst := tr.within(src)
		err := collective.AllReduce(ctx, g, dst, src, collective.Sum)
		if !tr.inPlace {
			err = expect("its input", err, src, input)
		}
		return dst, tr.sum, err
	})
	check("Reduce", len(input), func(src []int64) (_, _ []int64, _ error) {
		dst := atRoot(tr.within(src))
		return dst, atRoot(tr.sum), collective.Reduce(ctx, g, dst, src, collective.Sum, tr.root)
	})
	check("Broadcast", len(input), func(data []int64) (_, _ []int64, _ error) {
		return data, tr.inputs[tr.root], collective.Broadcast(ctx, g, data, tr.root)
	})
	check("ReduceScatter", n*size, func(src []int64) (_, _ []int64, _ error) {
		dst := tr.within(block(src, rank))
		return dst, block(tr.sum, rank), collective.ReduceScatter(ctx, g, dst, src, collective.Sum)
	})
	check("AllGather", n*size, func(dst []int64) (_, _ []int64, _ error) {
		return dst, gathered, collective.AllGather(ctx, g, dst, tr.within(block(dst, rank)))
	})
	check("AllGatherV", len(input), func(dst []int64) (_, _ []int64, _ error) {
		// Each rank gives half of what the ranks before it have left, but rank 1 nothing.
		var counts []int
		var want, own []int64
		for from := range size {
			count := (len(dst) - len(want)) / min(2, size-from)
			if from == 1 && size > 2 {
				count = 0
			}
			if from == rank {
				own = dst[len(want):][:count]
			}
			counts, want = append(counts, count), append(want, tr.inputs[from][len(want):][:count]...)
		}
		return dst, want, collective.AllGatherV(ctx, g, dst, counts, tr.within(own))
	})
	check("Gather", n*size, func(dst []int64) (_, _ []int64, _ error) {
		return atRoot(dst), atRoot(gathered), collective.Gather(ctx, g, atRoot(dst), tr.within(block(dst, rank)), tr.root)
	})
	check("Scatter", n*size, func(src []int64) (_, _ []int64, _ error) {
		dst := tr.within(block(src, rank))
		return dst, block(tr.inputs[tr.root], rank), collective.Scatter(ctx, g, dst, atRoot(src), tr.root)
	})
	check("AllToAll", n*size, func(src []int64) (_, _ []int64, _ error) {
		dst := src
		if tr.inPlace == (rank == 1) { // ranks need not agree on this
			dst = make([]int64, len(src))
		}
		return dst, transposed, collective.AllToAll(ctx, g, dst, src)
	})
	return errors.Join(errs...)
}

func (j job) try(t *testing.T, noise []int64, lengths ...int) {
	t.Helper()
	for i, length := range lengths {
		for _, inPlace := range []bool{false, true} {
			j.each(t, newTrial(noise, len(j), length, (i+len(j)/2)%len(j), inPlace).run)
		}
	}
}

// In int64s, the lengths reach: the agreement alone, its limit, recursive
// doubling, and halving and doubling.
var lengths = []int{0, 1, 37, 1021, 1022, 9001}

func TestEveryCollectiveOnOneToNineRanks(t *testing.T) {
	world, noise := newJob(t, 9), noise()
	for size := 1; size <= 9; size++ {
		t.Run(fmt.Sprint(size, "ranks"), func(t *testing.T) {
			part := world.first(t, size)
			part.try(t, noise, lengths...)
			// The ring, and a chain; for the smaller groups, with several chunks in a lane.
			part.each(t, newTrial(noise, size, max(140_003, map[int]int{2: 1_100_011, 3: 800_011}[size]), size-1, size%2 == 0).run)
		})
	}
}

func TestEveryCollectiveOverTCP(t *testing.T) {
	newJob(t, 3, weft.WithProvider("tcp")).try(t, noise(), append(lengths, 140_003)...)
}

func TestThirtyTwoRanks(t *testing.T) {
	world, noise := newJob(t, 32, weft.WithProvider("tcp")), noise()
	for _, length := range []int{32, 9001} {
		world.each(t, newTrial(noise, 32, length, 13, false).run)
	}
}

func TestUnevenAllToAll(t *testing.T) {
	for _, count := range []func(from, to int) int{
		func(from, to int) int { return (from*7 + to*3) % 4 * 3001 },
		func(from, to int) int { return (from + to) % 3 * 5 }, // symmetric, so in place
	} {
		newJob(t, 5).each(t, func(ctx context.Context, g *collective.Group) error {
			var src, want []int64
			var srcCounts, dstCounts []int
			for peer := range g.Size() {
				srcCounts, dstCounts = append(srcCounts, count(g.Rank(), peer)), append(dstCounts, count(peer, g.Rank()))
				for i := range srcCounts[peer] {
					src = append(src, int64(i*100+g.Rank()*10+peer))
				}
				for i := range dstCounts[peer] {
					want = append(want, int64(i*100+peer*10+g.Rank()))
				}
			}
			dst := make([]int64, len(want))
			if slices.Equal(srcCounts, dstCounts) {
				dst = src
			}
			return expect("AllToAllV", collective.AllToAllV(ctx, g, dst, dstCounts, src, srcCounts), dst, want)
		})
	}
}

type celsius float32

// checkOps has the three ranks give 1, 2 and 6, which every type holds exactly.
func checkOps[T collective.Element](ctx context.Context, g *collective.Group, number func(float32) T) error {
	largest := collective.NewOp("largest", func(dst, a, b []T) {
		for i := range dst {
			dst[i] = max(a[i], b[i])
		}
	})
	for _, length := range []int{3, 9000} {
		src, dst := slices.Repeat([]T{number([]float32{1, 2, 6}[g.Rank()])}, length), make([]T, length)
		for i, op := range []collective.Op{collective.Sum, collective.Product, collective.Min, collective.Max, collective.Average, largest} {
			want := number([]float32{9, 12, 1, 6, 3, 6}[i])
			part, rooted := make([]T, length/3), make([]T, length)
			if err := errors.Join(collective.AllReduce(ctx, g, dst, src, op),
				collective.ReduceScatter(ctx, g, part, src, op), collective.Reduce(ctx, g, rooted, src, op, 1)); err != nil {
				return err
			}
			if g.Rank() != 1 {
				rooted = nil
			}
			if got := slices.Compact(slices.Concat(dst, part, rooted)); !slices.Equal(got, []T{want}) {
				return fmt.Errorf("%v of %d %T: got %v, want %v", op, length, want, got, want)
			}
		}
	}
	return nil
}

func convert[T collective.Element](f float32) T { return T(f) }

func TestEveryTypeAndOperation(t *testing.T) {
	newJob(t, 3).each(t, func(ctx context.Context, g *collective.Group) error {
		return errors.Join(
			checkOps(ctx, g, convert[int]), checkOps(ctx, g, convert[uint]), checkOps(ctx, g, convert[uintptr]),
			checkOps(ctx, g, convert[int8]), checkOps(ctx, g, convert[int16]), checkOps(ctx, g, convert[int32]), checkOps(ctx, g, convert[int64]),
			checkOps(ctx, g, convert[uint8]), checkOps(ctx, g, convert[uint16]), checkOps(ctx, g, convert[uint32]), checkOps(ctx, g, convert[uint64]),
			checkOps(ctx, g, convert[float32]), checkOps(ctx, g, convert[float64]), checkOps(ctx, g, convert[celsius]),
			checkOps(ctx, g, collective.NewFloat16), checkOps(ctx, g, collective.NewBFloat16))
	})
}

func TestSameBitsOnEveryRankInEveryRun(t *testing.T) {
	const ranks = 6
	world := newJob(t, ranks)
	for _, length := range []int{100, 3000, 9000, 140_000} {
		inputs, results := make([][]float64, ranks), make([][]float64, 3*ranks)
		for rank := range inputs {
			random := rand.New(rand.NewPCG(uint64(length), uint64(rank)))
			for range length {
				inputs[rank] = append(inputs[rank], random.NormFloat64())
			}
		}
		for run := range 3 {
			world.each(t, func(ctx context.Context, g *collective.Group) error {
				results[run*ranks+g.Rank()] = make([]float64, length)
				return collective.AllReduce(ctx, g, results[run*ranks+g.Rank()], inputs[g.Rank()], collective.Average)
			})
		}
		for i, result := range results {
			if !slices.Equal(result, results[0]) {
				t.Fatalf("length %d: rank %d differs in run %d", length, i%ranks, i/ranks)
			}
		}
		for i, mean := range results[0] {
			for _, input := range inputs {
				mean -= input[i] / ranks
			}
			if math.Abs(mean) > 1e-12 {
				t.Fatalf("length %d: element %d is off by %g", length, i, mean)
			}
		}
	}
}

func TestScratchIsBounded(t *testing.T) {
	const size, limit = 64 << 20, 24 << 20
	world, data := newJob(t, 2), [][]byte{make([]byte, size), make([]byte, size)}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	world.each(t, func(ctx context.Context, g *collective.Group) error {
		own := data[g.Rank()]
		return errors.Join(collective.AllReduce(ctx, g, own, own, collective.Sum),
			collective.Reduce(ctx, g, own, own, collective.Sum, 0), collective.AllToAll(ctx, g, own, own))
	})
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > limit {
		t.Fatalf("two ranks allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}

func TestSplitOrdersByKeyAndKeepsTrafficApart(t *testing.T) {
	newJob(t, 5).each(t, func(ctx context.Context, g *collective.Group) error {
		half, err := g.Split(ctx, g.Rank()%2, -g.Rank())
		if err != nil {
			return err
		}
		defer half.Close()
		want := [][]int64{{4, 2, 0}, {3, 1}}[g.Rank()%2]
		next, previous := (half.Rank()+1)%half.Size(), (half.Rank()+half.Size()-1)%half.Size()

		// A custom message stays in flight across collectives on both groups.
		got, passed := make([]int64, half.Size()), make([]int64, 1)
		err = errors.Join(collective.Send(ctx, half, next, []int64{int64(g.Rank())}),
			collective.AllGather(ctx, half, got, []int64{int64(g.Rank())}), g.Barrier(ctx),
			collective.Recv(ctx, half, previous, passed))
		return errors.Join(expect("members", err, got, want), expect("message", nil, passed, []int64{int64(half.JobRank(previous))}))
	})
}

func TestExchangeRoundARingCannotDeadlock(t *testing.T) {
	noise := noise()
	for _, size := range []int{1, 2, 3} {
		newJob(t, size).each(t, func(ctx context.Context, g *collective.Group) error {
			const n = 300_000
			got, from := make([]int64, n), (g.Rank()+size-1)%size
			err := collective.Exchange(ctx, g, (g.Rank()+1)%size, noise[g.Rank():][:n], from, got)
			return expect("Exchange", err, got, noise[from:][:n])
		})
	}
}

func TestJoinConnectsNobody(t *testing.T) {
	if newJob(t, 3); !fabric.Ledger().Empty() {
		t.Error(fabric.Ledger())
	}
}

func TestCombine(t *testing.T) {
	a, b := []float32{1, 8}, []float32{3, -2}
	if err := collective.Combine(a, a, b, collective.Average); err != nil || !slices.Equal(a, []float32{2, 3}) {
		t.Errorf("got %v, %v", a, err)
	}
	for name, err := range map[string]error{
		"short operand": collective.Combine(a, a, b[:1], collective.Sum),
		"no operation":  collective.Combine(a, a, b, collective.Op{}),
		"other type":    collective.Combine(a, a, b, collective.NewOp("ints", func(_, _, _ []int) {})),
	} {
		if !errors.Is(err, collective.ErrInvalid) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
