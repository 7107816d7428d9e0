// Package vector does elementwise arithmetic with the widest vector instructions that the processor
// has. Integers wrap, floats round to nearest even, and minimum and maximum behave like Go's min
// and max. Package collective calls it for its reductions. Read vector.go first; the loops are in
// kernels.c.
package vector

// Type is an element type. Its values travel between ranks.
type Type uint8

// The element types.
const (
	Int8 Type = iota
	Int16
	Int32
	Int64
	Uint8
	Uint16
	Uint32
	Uint64
	Float16
	BFloat16
	Float32
	Float64
)

var types = [...]struct {
	name string
	size int
	// An element widens to this many of this type.
	parts int
	wide  Type
}{
	Int8: {"int8", 1, 1, Int32}, Int16: {"int16", 2, 1, Int64}, Int32: {"int32", 4, 1, Int64}, Int64: {"int64", 8, 2, Int64},
	Uint8: {"uint8", 1, 1, Int32}, Uint16: {"uint16", 2, 1, Int64}, Uint32: {"uint32", 4, 1, Int64}, Uint64: {"uint64", 8, 2, Int64},
	Float16: {"float16", 2, 1, Float32}, BFloat16: {"bfloat16", 2, 1, Float32},
	Float32: {"float32", 4, 1, Float64}, Float64: {"float64", 8, 2, Float64},
}

// Size returns the bytes in one element.
func (t Type) Size() int { return types[t].size }

// Integer tells whether t is an integer type.
func (t Type) Integer() bool { return t <= Uint64 }

// Half tells whether t is one of the floats of 16 bits.
func (t Type) Half() bool { return t == Float16 || t == BFloat16 }

func (t Type) String() string {
	if int(t) >= len(types) {
		return "unknown type"
	}
	return types[t].name
}

// Op is an operation on two elements.
type Op uint8

// The operations. Those after Max are for mean.go.
const (
	Sum Op = iota
	Product
	Min
	Max
	opDivide
	opMayOverflow
	opWiden
	opMean
)

// Combine sets dst[i] = a[i] op b[i]. dst may be a or b, but may not otherwise
// overlap them. It panics if an operand is shorter than dst.
func Combine(t Type, op Op, dst, a, b []byte) {
	if len(dst) > 0 {
		_, _ = a[len(dst)-1], b[len(dst)-1]
		apply(t, op, dst, a, b, len(dst)/t.Size(), 1)
	}
}
