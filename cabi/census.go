package main

// #include "core.h"
import "C"

import (
	"runtime"
	"slices"
	"unsafe"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/fabric"
)

// takeCensus reports what is alive, so that a C host can prove that nothing leaks.
func takeCensus(census *C.weft_census) {
	goroutines := runtime.NumGoroutine() - 1 // not this call's; counted first, so that the memory of those that have ended is collected
	runtime.GC()
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	ledger := fabric.Ledger()
	*census = C.weft_census{
		heap_bytes:  C.uint64_t(heap.HeapAlloc),
		allocations: C.uint64_t(heap.Mallocs),
		endpoints:   C.int(ledger.Open[fabric.KindEndpoint]),
		domains:     C.int(ledger.Open[fabric.KindDomain]),
		regions:     C.int(ledger.Open[fabric.KindMR]),
		bad_closes:  C.int(ledger.OutOfOrder + ledger.Refused),
		closes:      C.uint64_t(ledger.Closes),
		actors:      C.int(actors.Live()),
		goroutines:  C.int(goroutines),
	}
	for _, open := range ledger.Open {
		census.objects += C.int(open)
	}
	copy(textRoom(census.ledger[:]), ledger.String())
	slices.Reverse(ledger.Latest)
	for i, closed := range ledger.Latest[:min(len(ledger.Latest), C.WEFT_CLOSES)] {
		copy(textRoom(census.latest_closes[i][:]), closed.String())
	}
	runtime.Stack(textRoom(census.stacks[:]), true)
}

// textRoom returns a zeroed C array as bytes to write text into. It leaves out the last byte, so
// that the string always ends.
func textRoom(array []C.char) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&array[0])), len(array)-1)
}
