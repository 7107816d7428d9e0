package collective_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/weft/weft/collective"
)

// checkMean has four ranks give one term each, in the last element of a vector of zeros.
func checkMean[T collective.Element](ctx context.Context, g *collective.Group, length int, terms [4]T, mean T) error {
	src, want := make([]T, 4*length), make([]T, 4*length)
	for rank := range 4 {
		src[(rank+1)*length-1], want[(rank+1)*length-1] = terms[g.Rank()], mean
	}
	part, rooted := make([]T, length), make([]T, 4*length)
	if err := errors.Join(collective.ReduceScatter(ctx, g, part, src, collective.Average),
		collective.Reduce(ctx, g, rooted, src, collective.Average, 2), collective.AllReduce(ctx, g, src, src, collective.Average)); err != nil {
		return err
	}
	if !slices.Equal(src, want) || !slices.Equal(part, want[:length]) || g.Rank() == 2 && !slices.Equal(rooted, want) {
		return fmt.Errorf("the mean of %T %v in blocks of %d is %v, %v or %v, not %v", mean, terms, length, src[length-1], part[length-1], rooted[length-1], mean)
	}
	return nil
}

func checkAlike[T collective.Element](ctx context.Context, g *collective.Group, length int, values ...T) (err error) {
	for _, v := range values {
		err = errors.Join(err, checkMean(ctx, g, length, [4]T{v, v, v, v}, v))
	}
	return err
}

func TestAverageIsRightWhereTheSumDoesNotFit(t *testing.T) {
	world := newJob(t, 4)
	for _, hosts := range []string{"aaaa", "abab"} {
		world.on(t, hosts).each(t, func(ctx context.Context, g *collective.Group) (err error) {
			half, brain := collective.NewFloat16, collective.NewBFloat16
			for _, n := range []int{1, 2100} {
				err = errors.Join(err,
					checkAlike[int8](ctx, g, n, math.MaxInt8, math.MinInt8, 31), checkAlike[uint8](ctx, g, n, math.MaxUint8),
					checkAlike[int16](ctx, g, n, math.MinInt16), checkAlike[uint16](ctx, g, n, math.MaxUint16),
					checkAlike[int32](ctx, g, n, math.MinInt32), checkAlike[uint32](ctx, g, n, math.MaxUint32),
					checkAlike[int64](ctx, g, n, math.MaxInt64, math.MinInt64), checkAlike[uint64](ctx, g, n, math.MaxUint64),
					checkAlike[float32](ctx, g, n, math.MaxFloat32, math.SmallestNonzeroFloat32),
					checkAlike(ctx, g, n, -math.MaxFloat64, math.SmallestNonzeroFloat64, math.Inf(1)),
					checkAlike(ctx, g, n, half(20000), half(-65504), 1), checkAlike(ctx, g, n, brain(3e38), 1),
					// Only one rank can see the danger, and integers round towards zero.
					checkMean(ctx, g, n, [4]int8{1, 1, 127, 1}, 32), checkMean(ctx, g, n, [4]int64{math.MinInt64, -1, -1, 3}, math.MinInt64/4+1),
					// A sum in bfloat16 would lose some of the ones.
					checkMean(ctx, g, n, [4]collective.BFloat16{brain(256), brain(1), brain(1), brain(0)}, brain(64.5)))
			}
			// In several slabs.
			return errors.Join(err, checkAlike[int64](ctx, g, 70_001, math.MaxInt64), sum[collective.Float16](ctx, g, 0, collective.Average))
		})
	}
}

func TestCombineAveragesWithoutOverflow(t *testing.T) {
	small, large := slices.Repeat([]int8{100}, 5000), slices.Repeat([]collective.BFloat16{collective.NewBFloat16(3e38)}, 5000)
	err := errors.Join(collective.Combine(small, small, slices.Repeat([]int8{120}, 5000), collective.Average), collective.Combine(large, large, large, collective.Average))
	if small, large = slices.Compact(small), slices.Compact(large); err != nil || !slices.Equal(small, []int8{110}) || len(large) != 1 || large[0] != collective.NewBFloat16(3e38) {
		t.Errorf("got %v and %v: %v", small, large, err)
	}
}
