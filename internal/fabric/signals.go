package fabric

// #include "signals.h"
import "C"

import "sync"

var savedSignals sync.Mutex

// keepingSignals runs a libfabric call that may install signal handlers, and
// puts the host's back. shm does so at its first endpoint, EFA through shm, and
// other providers as they load.
func keepingSignals(call func()) {
	savedSignals.Lock()
	defer savedSignals.Unlock()
	C.weft_save_signals()
	defer C.weft_restore_signals()
	call()
}
