package fabric

// #include "calls.h"
import "C"

import (
	"errors"
	"runtime"
	"slices"
	"time"
)

// fetchPatience outlasts the time for which an EFA NIC retries a read.
const fetchPatience = 10 * time.Second

// fetches makes a Tagged endpoint of the efa fabric safe to close before libfabric 2.1.
//
// There, fi_close crashes on any receive that has met its message and not
// succeeded, even one that failed long ago. Removing the sender's address
// releases such a receive properly. But that crashes in its turn if the NIC is
// still reading for the receive, or if a message waits unmatched.
type fetches struct {
	av      *AV
	pending []bool // by operation: it is a receive or a read
	native  bool   // the NIC reads, so each of them ends by itself once it has begun
}

func (f *fetches) ended(done []Completion) {
	for i := range done {
		if op := done[i].Op; op >= 0 {
			f.pending[op] = false
		}
	}
}

// abandon leaves the provider with no receive. Only fi_close may follow it.
func (f *fetches) abandon(e *Endpoint) error {
	for op, pending := range f.pending {
		if pending {
			C.weft_cancel(e.handle(), e.context(op)) // does nothing to one that has met its message
		}
	}
	for start := time.Now(); f.native && slices.Contains(f.pending, true) && time.Since(start) < fetchPatience; runtime.Gosched() {
		if _, err := e.cq.Read(); err != nil {
			return err
		}
	}
	// Peers send only what was asked for, so no more can be unmatched than there are operations.
	for range f.pending {
		C.weft_discard(e.handle(), e.context(len(f.pending)))
	}
	return f.removeAddresses(e.name)
}

// removeAddresses empties the AV, to which the provider adds unknown senders by
// itself. Entries are numbered from 0 and none was removed, so a new one tells how
// many there are. The newest go first: the provider mixes up two that name the
// same queue pair otherwise.
func (f *fetches) removeAddresses(own []byte) error {
	unused := slices.Clone(own)
	unused[efaQueuePairAt], unused[efaQueuePairAt+1] = 0xff, 0xff
	last, err := f.av.insert(unused)
	if err != nil {
		return err
	}
	for addr := int(last); addr >= 0; addr-- {
		err = errors.Join(err, f.av.remove(Addr(addr)))
	}
	return err
}
