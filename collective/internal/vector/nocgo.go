//go:build !cgo

package vector

// Without cgo weft.Open fails, so there is no group to call this. It stands in for
// kernels.go so that a program which imports collective still builds.
func apply(Type, Op, []byte, []byte, []byte, int, int) { panic("vector: built without cgo") }
