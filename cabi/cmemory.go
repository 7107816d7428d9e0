package main

// #include <stdlib.h>
// #include "core.h"
import "C"

import "unsafe"

// allocate returns zeroed C memory, since Go's write barrier must not see what
// malloc left in a pointer field. The count is at least 1.
func allocate[T any](count int) []T {
	size := unsafe.Sizeof(*new(T)) * uintptr(count)
	memory := C.malloc(C.size_t(size))
	clear(unsafe.Slice((*byte)(memory), size))
	return unsafe.Slice((*T)(memory), count)
}

func deallocate[T any](memory []T) { C.free(unsafe.Pointer(&memory[0])) }

func freeSlots(slots *C.weft_slots) {
	for slot := slots.made; slot != nil; {
		made := slot
		slot = slot.next_made
		// A pending request is leaked on purpose, because a stuck domain may still write to it.
		if C.weft_state(&made.request) != C.WEFT_PENDING {
			C.free(unsafe.Pointer(made))
		}
	}
}
