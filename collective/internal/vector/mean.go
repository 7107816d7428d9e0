package vector

// A mean always fits the type of its terms, but their sum may not. Where it
// does, Divide finishes the job. Elsewhere the terms go through Widen, are summed
// in the wide type, and come back through Mean.

// MayOverflow tells whether data has an element so large that a sum of this many
// terms like it might not fit t, which is not a half.
func MayOverflow(t Type, data []byte, terms int) bool {
	var found [1]byte
	apply(t, opMayOverflow, found[:], data, data, len(data)/t.Size(), terms)
	return found[0] != 0
}

// Divide divides each element of data by a positive divisor. Integers round
// towards zero. t is not a half.
func Divide(t Type, data []byte, divisor int) {
	apply(t, opDivide, data, data, data, len(data)/t.Size(), divisor)
}

// Wide returns the type in which widened elements are summed, and the bytes that
// each takes. It holds the sum of a million of them, except that a bfloat16
// gains only precision: it has float32's range already.
func (t Type) Wide() (wide Type, size int) {
	return types[t].wide, types[t].parts * types[t].wide.Size()
}

// Widen sets the start of wide to the widened elements of src.
func Widen(t Type, wide, src []byte) {
	apply(t, opWiden, t.widened(wide, src), src, src, len(src)/t.Size(), 1)
}

// Mean fills dst with the sums at the start of wide, divided by the number of their terms.
func Mean(t Type, dst, wide []byte, terms int) {
	wide = t.widened(wide, dst)
	apply(t, opMean, dst, wide, wide, len(dst)/t.Size(), terms)
}

// widened panics unless wide has room for the elements of narrow.
func (t Type) widened(wide, narrow []byte) []byte {
	_, size := t.Wide()
	return wide[: len(narrow)/t.Size()*size : len(wide)]
}
