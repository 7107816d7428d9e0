// Package collbench times the collectives and checks their results, for `weft bench`.
package collbench

import (
	"context"
	"slices"
	"time"
	"unsafe"

	"github.com/weft/weft"
	"github.com/weft/weft/collective"
)

// Options say what to measure.
type Options struct {
	Collective string
	Type       string
	Samples    int
	InPlace    bool
	Registered bool
}

// Row is the measurement of one size.
type Row struct {
	Bytes         int     `json:"bytes"`
	Count         int     `json:"count"`
	Microseconds  float64 `json:"microseconds"`
	AlgorithmGBps float64 `json:"algorithm_gb_per_second"`
	BusGBps       float64 `json:"bus_gb_per_second"`
	Wrong         int     `json:"wrong"`
}

// Measure measures a size in bytes. Every rank calls it, and gets the same row.
type Measure func(ctx context.Context, rt *weft.Runtime, g *collective.Group, o Options, size int) (Row, error)

// Types holds the measurement for each element type, by name.
var Types = map[string]Measure{
	"int8": measurer(convert[int8]), "uint8": measurer(convert[uint8]),
	"int32": measurer(convert[int32]), "int64": measurer(convert[int64]),
	"float32": measurer(convert[float32]), "float64": measurer(convert[float64]),
	"float16": measurer(collective.NewFloat16), "bfloat16": measurer(collective.NewBFloat16),
}

func convert[T collective.Element](f float32) T { return T(f) }

func measurer[T collective.Element](number func(float32) T) Measure {
	return func(ctx context.Context, rt *weft.Runtime, g *collective.Group, o Options, size int) (Row, error) {
		unit := int(unsafe.Sizeof(T(0)))
		w := newWorkload(ctx, g, o, size/unit, number)
		if o.Registered {
			for _, s := range w.memory {
				if len(s) == 0 {
					continue
				}
				buffer, err := rt.Register(unsafe.Slice((*byte)(unsafe.Pointer(&s[0])), len(s)*unit))
				if err != nil {
					return Row{}, err
				}
				defer buffer.Close()
			}
		}
		row := Row{Bytes: w.count * unit, Count: w.count}
		elapsed, err := medianTime(ctx, g, o.Samples, callsFor(row.Bytes), w.call)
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

// callsFor makes a sample last some milliseconds.
func callsFor(bytes int) int { return min(max((16<<20)/(bytes+1), 1), 400) }

// medianTime returns microseconds for each call.
func medianTime(ctx context.Context, g *collective.Group, samples, calls int, call func() error) (float64, error) {
	times := make([]float64, samples)
	for i := range times {
		if err := g.Barrier(ctx); err != nil {
			return 0, err
		}
		start := time.Now()
		for range calls {
			if err := call(); err != nil {
				return 0, err
			}
		}
		times[i] = time.Since(start).Seconds() * 1e6 / float64(calls)
	}
	slices.Sort(times)
	return times[samples/2], nil
}
