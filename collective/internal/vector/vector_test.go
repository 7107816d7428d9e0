package vector

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type number interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

func bytesOf[T number](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(s[0])))
}

func reference[T number](op Op, x, y T) T {
	return [...]T{Sum: x + y, Product: x * y, Min: min(x, y), Max: max(x, y)}[op]
}

// same tells -0 from +0, and takes any two NaNs as equal.
func same[T number](x, y T) bool {
	if math.IsNaN(float64(x)) {
		return math.IsNaN(float64(y))
	}
	return x == y && math.Signbit(float64(x)) == math.Signbit(float64(y))
}

func onEveryLevel(t *testing.T, test func(t *testing.T)) {
	best := level
	defer func() { level = best }()
	for level = range best + 1 {
		t.Run(fmt.Sprint("level", level), test)
	}
}

func randomBits[T number](random *rand.Rand, n int) []T {
	s := make([]T, n)
	for i := range bytesOf(s) {
		bytesOf(s)[i] = byte(random.Uint32())
	}
	return s
}

func checkType[T number](t *testing.T, typ Type, special ...T) {
	random := rand.New(rand.NewPCG(1, uint64(typ)))
	for _, n := range []int{0, 1, 7, 64, 65, 1003} {
		a, b := randomBits[T](random, n), randomBits[T](random, n)
		for _, x := range special {
			for _, y := range special {
				a, b = append(a, x), append(b, y)
			}
		}
		for op := Sum; op <= Max; op++ {
			apart, overA, overB := make([]T, len(a)), slices.Clone(a), slices.Clone(b)
			Combine(typ, op, bytesOf(apart), bytesOf(a), bytesOf(b))
			Combine(typ, op, bytesOf(overA), bytesOf(overA), bytesOf(b))
			Combine(typ, op, bytesOf(overB), bytesOf(a), bytesOf(overB))
			for i := range a {
				if want := reference(op, a[i], b[i]); !same(apart[i], want) || !same(overA[i], want) || !same(overB[i], want) {
					t.Fatalf("%v: op %d of %v and %v: got %v, %v and %v, want %v", typ, op, a[i], b[i], apart[i], overA[i], overB[i], want)
				}
			}
		}
		thirds := slices.Clone(a)
		Divide(typ, bytesOf(thirds), 3)
		for i := range a {
			if !same(thirds[i], a[i]/3) {
				t.Fatalf("%v: %v / 3 = %v", typ, a[i], thirds[i])
			}
		}
	}
}

func TestKernelsAgreeWithGo(t *testing.T) {
	minusZero, inf, nan := math.Copysign(0, -1), math.Inf(1), math.NaN()
	onEveryLevel(t, func(t *testing.T) {
		checkType[int8](t, Int8, math.MinInt8, math.MaxInt8)
		checkType[int16](t, Int16)
		checkType[int32](t, Int32)
		checkType[int64](t, Int64, math.MinInt64, -1)
		checkType[uint8](t, Uint8)
		checkType[uint16](t, Uint16, math.MaxUint16)
		checkType[uint32](t, Uint32)
		checkType[uint64](t, Uint64)
		checkType(t, Float32, 0, float32(minusZero), float32(inf), float32(-inf), float32(nan), float32(-nan), 1)
		checkType(t, Float64, 0, minusZero, inf, -inf, nan, -nan, 1)
	})
}

func TestOrderOfTwoNaNsDoesNotShow(t *testing.T) {
	a, b := slices.Repeat([]uint32{0x7fc00001}, 67), slices.Repeat([]uint32{0xffc00002}, 67)
	onEveryLevel(t, func(t *testing.T) {
		for _, op := range []Op{Min, Max} {
			ab, ba := make([]uint32, len(a)), make([]uint32, len(a))
			Combine(Float32, op, bytesOf(ab), bytesOf(a), bytesOf(b))
			if Combine(Float32, op, bytesOf(ba), bytesOf(b), bytesOf(a)); !slices.Equal(ab, ba) {
				t.Errorf("op %d gives %#x one way and %#x the other", op, ab[0], ba[0])
			}
		}
	})
}

// checkMeans has terms of one value each, so that the mean must be that value.
func checkMeans[T number](t *testing.T, typ Type, risky T, others ...T) {
	const terms = 4
	values := slices.Repeat(append(others, risky), 23)
	wide, size := typ.Wide()
	sum, got := make([]byte, size*len(values)), make([]T, len(values))
	Widen(typ, sum, bytesOf(values))
	Combine(wide, Sum, sum, sum, sum)
	Combine(wide, Sum, sum, sum, sum)
	if Mean(typ, bytesOf(got), sum, terms); !slices.EqualFunc(got, values, same) {
		t.Errorf("%v: the means of %v are %v", typ, values[:len(others)+1], got[:len(others)+1])
	}
	safe := slices.Repeat([]T{31}, 99)
	if MayOverflow(typ, bytesOf(safe), terms) || !MayOverflow(typ, bytesOf(slices.Insert(safe, 50, risky)), terms) {
		t.Errorf("%v: 31 is safe in a sum of four, and %v is not", typ, risky)
	}
}

func TestWideSumsHoldTheExtremes(t *testing.T) {
	onEveryLevel(t, func(t *testing.T) {
		checkMeans[int8](t, Int8, -33, math.MinInt8, math.MaxInt8)
		checkMeans[int16](t, Int16, 1<<13, math.MinInt16, math.MaxInt16)
		checkMeans[int32](t, Int32, 1<<29, math.MinInt32, math.MaxInt32)
		checkMeans[int64](t, Int64, 1<<61, math.MinInt64, math.MaxInt64, -1)
		checkMeans[uint8](t, Uint8, 64, math.MaxUint8)
		checkMeans[uint16](t, Uint16, 1<<14, math.MaxUint16)
		checkMeans[uint32](t, Uint32, 1<<30, math.MaxUint32)
		checkMeans[uint64](t, Uint64, 1<<62, math.MaxUint64)
		checkMeans[float32](t, Float32, -0x1p126, math.MaxFloat32, math.SmallestNonzeroFloat32)
		checkMeans(t, Float64, 0x1p1022, -math.MaxFloat64, math.SmallestNonzeroFloat64, math.Inf(1), math.NaN(), math.Copysign(0, -1))
	})
}

func TestDivisorWiderThanTheElement(t *testing.T) {
	data := []int8{127, -128}
	if Divide(Int8, bytesOf(data), 256); data[0] != 0 || data[1] != 0 {
		t.Fatalf("got %v, want zeros", data)
	}
}

var halves = []struct {
	typ    Type
	widen  func(uint16) float32
	narrow func(float32) uint16
}{{Float16, WidenFloat16, NarrowFloat16}, {BFloat16, WidenBFloat16, NarrowBFloat16}}

func TestHalfKernelsOnEveryValue(t *testing.T) {
	a := make([]uint16, 1<<16+3)
	for i := range a {
		a[i] = uint16(i)
	}
	b, got := randomBits[uint16](rand.New(rand.NewPCG(2, 2)), len(a)), make([]uint16, len(a))
	onEveryLevel(t, func(t *testing.T) {
		for _, h := range halves {
			check := func(what string, exact func(x, y float32) float32) {
				for i := range a {
					if want := h.narrow(exact(h.widen(a[i]), h.widen(b[i]))); !same(h.widen(got[i]), h.widen(want)) {
						t.Fatalf("%v: %s of %#x and %#x: got %#x, want %#x", h.typ, what, a[i], b[i], got[i], want)
					}
				}
			}
			for op := Sum; op <= Max; op++ {
				Combine(h.typ, op, bytesOf(got), bytesOf(a), bytesOf(b))
				check(fmt.Sprint("op ", op), func(x, y float32) float32 { return reference(op, x, y) })
			}
			wide := make([]float32, len(a))
			Widen(h.typ, bytesOf(wide), bytesOf(a))
			Mean(h.typ, bytesOf(got), bytesOf(wide), 7)
			check("a seventh", func(x, _ float32) float32 { return x / 7 })
		}
	})
}

func TestNarrowingRoundsToNearestEven(t *testing.T) {
	for _, h := range halves {
		for low := uint16(0); !math.IsInf(float64(h.widen(low+1)), 0); low++ {
			middle := float32((float64(h.widen(low)) + float64(h.widen(low+1))) / 2)
			for f, want := range map[float32]uint16{
				h.widen(low): low, math.Nextafter32(middle, 0): low, middle: low + low&1,
				math.Nextafter32(middle, math.MaxFloat32): low + 1, -middle: 0x8000 | (low + low&1),
			} {
				if got := h.narrow(f); got != want {
					t.Fatalf("%v of %g: got %#x, want %#x", h.typ, f, got, want)
				}
			}
		}
	}
	for f, want := range map[float32]uint16{1: 0x3c00, 65504: 0x7bff, 65520: 0x7c00, 0x1p-24: 1} {
		if got := NarrowFloat16(f); got != want {
			t.Errorf("float16 of %g: got %#x, want %#x", f, got, want)
		}
	}
}

func BenchmarkCombine(b *testing.B) {
	dst, x, y := make([]byte, 64<<10), make([]byte, 64<<10), make([]byte, 64<<10)
	for _, typ := range []Type{Int32, Float16, BFloat16, Float32, Float64} {
		for name, op := range map[string]Op{"sum": Sum, "max": Max} {
			b.Run(fmt.Sprint(typ, "/", name), func(b *testing.B) {
				b.SetBytes(int64(len(dst)))
				for b.Loop() {
					Combine(typ, op, dst, x, y)
				}
			})
		}
	}
}
