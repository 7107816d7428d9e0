package vector

import "math"

const (
	magnitude32 = 0x7fffffff
	infinity32  = 0x7f800000
)

// NarrowFloat16 returns the bits of the IEEE 754 half nearest to f, ties to even.
func NarrowFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	sign, rest := uint16(bits>>16)&0x8000, bits&magnitude32
	switch size := math.Abs(float64(f)); {
	case rest > infinity32:
		return sign | 0x7e00 | uint16(rest>>13)&0x3ff
	case size >= 0x1p16:
		return sign | 0x7c00
	case size < 0x1p-14:
		return sign | uint16(math.RoundToEven(size*0x1p24))
	}
	const rebias = (127 - 15) << 23
	return sign | uint16((rest-rebias+0xfff+rest>>13&1)>>13)
}

// WidenFloat16 returns the value of an IEEE 754 half, exactly.
func WidenFloat16(h uint16) float32 {
	sign, rest := uint32(h&0x8000)<<16, uint32(h&0x7fff)<<13
	if h&0x7c00 == 0x7c00 {
		return math.Float32frombits(sign | infinity32 | rest)
	}
	return math.Float32frombits(sign | math.Float32bits(math.Float32frombits(rest)*0x1p112))
}

// NarrowBFloat16 returns the bits of the bfloat16 nearest to f, ties to even.
func NarrowBFloat16(f float32) uint16 {
	bits := math.Float32bits(f)
	if bits&magnitude32 > infinity32 {
		return uint16(bits>>16) | 0x40 // rounding could turn a NaN into infinity
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// WidenBFloat16 returns the value of a bfloat16, exactly.
func WidenBFloat16(h uint16) float32 {
	return math.Float32frombits(uint32(h) << 16)
}
