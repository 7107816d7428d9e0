package measure

import (
	"context"
	"unsafe"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
)

// CollectiveOptions say which collective to measure, and how.
type CollectiveOptions struct {
	Collective string
	Type       string
	Samples    int
	InPlace    bool
	Registered bool
}

// CollectiveRow is the measurement of a collective at one size.
type CollectiveRow struct {
	Bytes         int     `json:"bytes"`
	Count         int     `json:"count"`
	Microseconds  float64 `json:"microseconds"`
	AlgorithmGBps float64 `json:"algorithm_gb_per_second"`
	BusGBps       float64 `json:"bus_gb_per_second"`
	Wrong         int     `json:"wrong"`
}

// A Collective measures one size, in bytes. Every rank calls it, and gets the same row.
type Collective func(ctx context.Context, rt *weft.Runtime, g *collective.Group, o CollectiveOptions, size int) (CollectiveRow, error)

// Types holds the measurement for each element type, by name.
var Types = map[string]Collective{
	"int8": measurer(convert[int8]), "uint8": measurer(convert[uint8]),
	"int32": measurer(convert[int32]), "int64": measurer(convert[int64]),
	"float32": measurer(convert[float32]), "float64": measurer(convert[float64]),
	"float16": measurer(collective.NewFloat16), "bfloat16": measurer(collective.NewBFloat16),
}

func convert[T collective.Element](f float32) T { return T(f) }

func measurer[T collective.Element](number func(float32) T) Collective {
	return func(ctx context.Context, rt *weft.Runtime, g *collective.Group, o CollectiveOptions, size int) (CollectiveRow, error) {
		unit := int(unsafe.Sizeof(T(0)))
		w := newWorkload(ctx, g, o, size/unit, number)
		if o.Registered {
			for _, s := range w.memory {
				if len(s) == 0 {
					continue
				}
				buffer, err := rt.Register(unsafe.Slice((*byte)(unsafe.Pointer(&s[0])), len(s)*unit))
				if err != nil {
					return CollectiveRow{}, err
				}
				defer buffer.Close()
			}
		}
		row := CollectiveRow{Bytes: w.count * unit, Count: w.count}
		elapsed, err := microsPerCall(ctx, g, o.Samples, row.Bytes, w.call)
		if err != nil {
			return row, err
		}
		wrong, err := w.check()
		if err != nil {
			return row, err
		}
		worst := []float64{elapsed, float64(wrong)}
		err = collective.AllReduce(ctx, g, worst, worst, collective.Max)
		row.Microseconds, row.Wrong = worst[0], int(worst[1])
		row.AlgorithmGBps = float64(row.Bytes) / row.Microseconds / 1e3
		row.BusGBps = row.AlgorithmGBps * w.busFactor
		return row, err
	}
}

// microsPerCall returns the median over samples, each a batch of calls that lasts some
// milliseconds. The batch's length follows from the size alone, since every rank must agree on it.
func microsPerCall(ctx context.Context, g *collective.Group, samples, bytes int, call func() error) (float64, error) {
	calls := min(max((16<<20)/(bytes+1), 1), 400)
	times, err := medians(samples, func() error { return g.Barrier(ctx) }, func() (err error) {
		for i := 0; i < calls && err == nil; i++ {
			err = call()
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return times[0].Seconds() * 1e6 / float64(calls), nil
}
