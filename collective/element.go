package collective

import (
	"reflect"
	"unsafe"

	"github.com/weft/weft/collective/internal/vector"
)

// Element is what collectives work on. It includes [Float16] and [BFloat16], but
// a type that is defined from either counts as the integer uint16.
type Element interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 |
		~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr |
		~float32 | ~float64
}

// Float16 holds the bits of an IEEE 754 half-precision number.
type Float16 uint16

// NewFloat16 returns the Float16 nearest to f.
func NewFloat16(f float32) Float16 { return Float16(vector.NarrowFloat16(f)) }

// Float32 returns h's value, exactly.
func (h Float16) Float32() float32 { return vector.WidenFloat16(uint16(h)) }

// BFloat16 holds the bits of a bfloat16: the upper half of a float32.
type BFloat16 uint16

// NewBFloat16 returns the BFloat16 nearest to f.
func NewBFloat16(f float32) BFloat16 { return BFloat16(vector.NarrowBFloat16(f)) }

// Float32 returns h's value, exactly.
func (h BFloat16) Float32() float32 { return vector.WidenBFloat16(uint16(h)) }

// weft runs on 64-bit machines only.
var typesByKind = [...]vector.Type{
	reflect.Int: vector.Int64, reflect.Uint: vector.Uint64, reflect.Uintptr: vector.Uint64,
	reflect.Int8: vector.Int8, reflect.Int16: vector.Int16, reflect.Int32: vector.Int32, reflect.Int64: vector.Int64,
	reflect.Uint8: vector.Uint8, reflect.Uint16: vector.Uint16, reflect.Uint32: vector.Uint32, reflect.Uint64: vector.Uint64,
	reflect.Float32: vector.Float32, reflect.Float64: vector.Float64,
}

func typeOf[T Element]() vector.Type {
	switch any(T(0)).(type) {
	case Float16:
		return vector.Float16
	case BFloat16:
		return vector.BFloat16
	}
	return typesByKind[reflect.TypeFor[T]().Kind()]
}

// The algorithms work on bytes, so that they are compiled once.
func bytesOf[T Element](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(T(0))))
}

func elementsOf[T Element](b []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(T(0))))
}

func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

func overlap(a, b []byte) bool {
	return len(a) > 0 && len(b) > 0 &&
		addressOf(a) < addressOf(b)+uintptr(len(b)) && addressOf(b) < addressOf(a)+uintptr(len(a))
}

func identical(a, b []byte) bool { return len(a) == len(b) && addressOf(a) == addressOf(b) }

// checkBlock checks that whole has blocks times the length of part, and that
// part either is the block with the given index or lies outside whole.
func checkBlock(typ vector.Type, wholeName string, whole []byte, partName string, part []byte, blocks, index int) error {
	if len(whole) != blocks*len(part) {
		return invalid("%s has length %d, but %s of length %d needs %d",
			wholeName, len(whole)/typ.Size(), partName, len(part)/typ.Size(), blocks*len(part)/typ.Size())
	}
	if overlap(whole, part) && !identical(part, block(whole, blocks, index)) {
		return invalid("%s and %s overlap, but not as an operation in place requires", wholeName, partName)
	}
	return nil
}

// block returns one of the equal blocks of b.
func block(b []byte, blocks, index int) []byte {
	size := len(b) / blocks
	return b[index*size:][:size]
}

// piece returns what b has of the size bytes from offset.
func piece(b []byte, offset, size int) []byte {
	return b[min(offset, len(b)):min(offset+size, len(b))]
}

// move copies unless the operation is in place.
func move(dst, src []byte) {
	if !identical(dst, src) {
		copy(dst, src)
	}
}
