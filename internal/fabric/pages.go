package fabric

// #include <sys/mman.h>
import "C"

import (
	"fmt"
	"os"
	"sync"
	"unsafe"
)

var mappings = struct {
	mu      sync.Mutex
	byStart map[*byte]*mapping
}{byStart: map[*byte]*mapping{}}

type mapping struct {
	entry entry
	size  C.size_t
}

// AllocPages returns size zeroed bytes outside Go's heap, fit to register.
// They share their pages with nothing else, which a fork would otherwise lose,
// and come from libc, where libfabric's memory monitor sees them come and go.
func AllocPages(size int) ([]byte, error) {
	if size <= 0 {
		return nil, fmt.Errorf("allocate %d bytes: the size must be positive", size)
	}
	page := os.Getpagesize()
	m := &mapping{size: C.size_t((size + page - 1) / page * page)}
	start, err := C.mmap(nil, m.size, C.PROT_READ|C.PROT_WRITE, C.MAP_PRIVATE|C.MAP_ANONYMOUS, -1, 0)
	if uintptr(start) == ^uintptr(0) {
		return nil, fmt.Errorf("allocate %d bytes: %w", size, err)
	}
	m.entry.enter(KindPages, "")

	mappings.mu.Lock()
	defer mappings.mu.Unlock()
	mappings.byStart[(*byte)(start)] = m
	return unsafe.Slice((*byte)(start), size), nil
}

// FreePages gives back what AllocPages returned. It ignores any other slice.
func FreePages(pages []byte) {
	start := unsafe.SliceData(pages)
	mappings.mu.Lock()
	m := mappings.byStart[start]
	delete(mappings.byStart, start)
	mappings.mu.Unlock()
	if m == nil {
		return
	}
	_ = m.entry.leave(func() error { // the ledger records a refusal
		if status, err := C.munmap(unsafe.Pointer(start), m.size); status != 0 {
			return err
		}
		return nil
	})
}
