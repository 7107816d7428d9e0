// Package vector does elementwise arithmetic with the widest vector
// instructions that the processor has. Integers wrap, floats round to nearest
// even, and minimum and maximum behave like Go's min and max.
package vector

/*
#cgo CFLAGS: -O3 -fno-strict-aliasing
#cgo noescape weft_vector_apply
#cgo nocallback weft_vector_apply
#include "kernels.h"
*/
import "C"

import "unsafe"

// Type is an element type. Its values travel between ranks.
type Type uint8

// The element types.
const (
	Int8     Type = C.WEFT_INT8
	Int16    Type = C.WEFT_INT16
	Int32    Type = C.WEFT_INT32
	Int64    Type = C.WEFT_INT64
	Uint8    Type = C.WEFT_UINT8
	Uint16   Type = C.WEFT_UINT16
	Uint32   Type = C.WEFT_UINT32
	Uint64   Type = C.WEFT_UINT64
	Float16  Type = C.WEFT_FLOAT16
	BFloat16 Type = C.WEFT_BFLOAT16
	Float32  Type = C.WEFT_FLOAT32
	Float64  Type = C.WEFT_FLOAT64
)

var types = [...]struct {
	name string
	size int
}{
	Int8: {"int8", 1}, Int16: {"int16", 2}, Int32: {"int32", 4}, Int64: {"int64", 8},
	Uint8: {"uint8", 1}, Uint16: {"uint16", 2}, Uint32: {"uint32", 4}, Uint64: {"uint64", 8},
	Float16: {"float16", 2}, BFloat16: {"bfloat16", 2}, Float32: {"float32", 4}, Float64: {"float64", 8},
}

// Size returns the bytes in one element.
func (t Type) Size() int { return types[t].size }

func (t Type) String() string {
	if int(t) >= len(types) {
		return "unknown type"
	}
	return types[t].name
}

// Op is an operation on two elements.
type Op uint8

// The operations.
const (
	Sum     Op = C.WEFT_SUM
	Product Op = C.WEFT_PRODUCT
	Min     Op = C.WEFT_MIN
	Max     Op = C.WEFT_MAX
)

// level is the instruction set in use; tests try the lower ones too.
var level = int(C.weft_vector_level())

// Combine sets dst[i] = a[i] op b[i]. dst may be a or b, but may not otherwise
// overlap them. It panics if an operand is shorter than dst.
func Combine(t Type, op Op, dst, a, b []byte) {
	apply(t, op, dst, a, b, 1)
}

// Divide divides each element of data by a positive divisor. Integers round towards zero.
func Divide(t Type, data []byte, divisor int) {
	apply(t, C.WEFT_DIVIDE, data, data, data, divisor)
}

func apply(t Type, op Op, dst, a, b []byte, divisor int) {
	if len(dst) == 0 {
		return
	}
	_, _ = a[len(dst)-1], b[len(dst)-1]
	C.weft_vector_apply(C.int(level), C.int(t), C.int(op),
		start(dst), start(a), start(b), C.size_t(len(dst)/t.Size()), C.int(divisor))
}

func start(b []byte) *C.char { return (*C.char)(unsafe.Pointer(&b[0])) }
