package fabric

// #include "calls.h"
import "C"

import "fmt"

// version is a libfabric API version: the major number above 16 bits of minor.
type version uint32

const (
	v1_15 version = 1<<16 | 15 // the oldest that weft runs on
	v1_17 version = 1<<16 | 17 // the net provider
	v1_18 version = 1<<16 | 18 // tcp becomes net's code; the CUDA and EFA options
	v1_19 version = 1<<16 | 19 // EFA's shared memory becomes an option
	v1_20 version = 1<<16 | 20 // DMA-BUF
	v1_22 version = 1<<16 | 22 // tcp saves unexpected messages of any size
	v2_0  version = 2 << 16    // shm survives more of its peers' leaving
	v2_1  version = 2<<16 | 1  // efa-direct
	v2_5  version = 2<<16 | 5  // efa's fi_close no longer waits for every send
	v2_6  version = 2<<16 | 6  // the newest whose layouts newer.h covers
)

func (v version) String() string { return fmt.Sprintf("%d.%d", v>>16, v&0xffff) }

func loadedVersion() version { return version(C.fi_version()) }

// Library returns the loaded libfabric's version: "1.17".
func Library() string { return loadedVersion().String() }

// negotiate returns the newest API that both weft and the library understand.
func negotiate(library version) (version, error) {
	if library < v1_15 {
		return 0, fmt.Errorf("libfabric %s is too old: weft needs %s or newer; put one in LD_LIBRARY_PATH", library, v1_15)
	}
	return min(library, v2_6), nil
}
