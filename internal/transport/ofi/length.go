package ofi

import "github.com/weft/weft/internal/fabric"

// A receiver adds up the lengths of the writes that land, but not every provider reports them: TCP
// in libfabric 1.17 does not. So where completion data has eight bytes, the sender puts the length
// in the upper four.

func lengthInData(nic *fabric.Traits) bool { return nic.CQDataSize >= 8 }

// TellsLengths reports whether [Landing] knows a write's length.
func TellsLengths(nic *fabric.Traits) bool { return lengthInData(nic) || nic.WriteLengths }

// WriteData returns the completion data with which to post a write.
func WriteData(nic *fabric.Traits, data, length uint32) uint64 {
	if lengthInData(nic) {
		return uint64(length)<<32 | uint64(data)
	}
	return uint64(data)
}

// Landing returns what a peer gave to [WriteData]. The length is 0 if it is not known.
func Landing(nic *fabric.Traits, write *fabric.Completion) (data, length uint32) {
	switch {
	case lengthInData(nic):
		length = uint32(write.Data >> 32)
	case nic.WriteLengths:
		length = uint32(write.Len)
	}
	return uint32(write.Data), length
}
