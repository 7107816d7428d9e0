package vector

/*
#cgo CFLAGS: -O3 -fno-strict-aliasing
#cgo noescape weft_vector_apply
#cgo nocallback weft_vector_apply
#include "kernels.h"
*/
import "C"

import "unsafe"

// These stop compiling when Go and C number a type or an operation differently.
var (
	_ [Int8][Int16][Int32][Int64]byte                = [C.WEFT_INT8][C.WEFT_INT16][C.WEFT_INT32][C.WEFT_INT64]byte{}
	_ [Uint8][Uint16][Uint32][Uint64]byte            = [C.WEFT_UINT8][C.WEFT_UINT16][C.WEFT_UINT32][C.WEFT_UINT64]byte{}
	_ [Float16][BFloat16][Float32][Float64]byte      = [C.WEFT_FLOAT16][C.WEFT_BFLOAT16][C.WEFT_FLOAT32][C.WEFT_FLOAT64]byte{}
	_ [Sum][Product][Min][Max]byte                   = [C.WEFT_SUM][C.WEFT_PRODUCT][C.WEFT_MIN][C.WEFT_MAX]byte{}
	_ [opDivide][opMayOverflow][opWiden][opMean]byte = [C.WEFT_DIVIDE][C.WEFT_MAY_OVERFLOW][C.WEFT_WIDEN][C.WEFT_MEAN]byte{}
)

// level is the instruction set in use; tests try the lower ones too.
var level = int(C.weft_vector_level())

func apply(t Type, op Op, dst, a, b []byte, elements, divisor int) {
	if elements > 0 {
		C.weft_vector_apply(C.int(level), C.int(t), C.int(op), start(dst), start(a), start(b), C.size_t(elements), C.int(divisor))
	}
}

func start(b []byte) *C.char { return (*C.char)(unsafe.Pointer(&b[0])) }
