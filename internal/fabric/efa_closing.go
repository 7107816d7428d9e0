package fabric

// #include "calls.h"
import "C"

import (
	"errors"
	"maps"
	"slices"
	"time"
)

const (
	// closingPatience outlasts the time for which an EFA NIC retries an operation.
	closingPatience = 10 * time.Second
	// giveUpSpread allows for a NIC that gives up on its operations in no exact order.
	giveUpSpread = 100 * time.Millisecond
	closingPoll  = 100 * time.Microsecond
)

// closing prepares a Tagged endpoint of the efa fabric for fi_close, by removing
// its peers' addresses. That releases every transfer, but crashes if a message
// waits unmatched.
//
// From libfabric 2.5, fi_close would otherwise wait for the acknowledgements that
// the provider has sent on a cut link. The removal destroys the NIC's address
// handles, which aborts them.
//
// Before 2.1, fi_close would crash on any receive that has met its message and not
// succeeded, even one that failed long ago. But those releases also crash if, after
// the removal, a read succeeds or the NIC gives up on a send. So the NIC must be idle
// first. Nothing tells when the provider's own sends have ended, so each peer is sent
// a farewell: an empty message, which the NIC delivers or gives up on after those.
type closing struct {
	av      *AV
	pending []bool // by operation: it is a receive or a read
	fragile bool   // the release is before 2.1
	native  bool   // the NIC reads, so each pending operation ends by itself once it has begun

	farewells int // how many are in flight; they share the operation number len(pending)
	gaveUp    time.Time
}

func (c *closing) ended(done []Completion) {
	for i := range done {
		switch op := int(done[i].Op); {
		case op == len(c.pending):
			c.farewells--
		case op >= 0:
			c.pending[op] = false
		}
		if detail := done[i].Detail; detail == efaUnresponsive || detail == efaPeerUnresponsive {
			c.gaveUp = time.Now()
		}
	}
}

// abandon leaves the provider with no transfer. Only fi_close may follow it.
func (c *closing) abandon(e *Endpoint) (err error) {
	addresses := len(c.av.kept)
	if c.fragile {
		if err = c.awaitNIC(e); err == nil {
			addresses, err = c.countAddresses(e.name)
		}
		if err != nil {
			return err
		}
	}
	// Unmatched messages would crash the removal, so they are discarded first. There is at most one
	// for each operation, and one farewell from each peer.
	for range len(c.pending) + addresses {
		C.weft_discard(e.handle(), e.context(len(c.pending)))
	}
	// The newest addresses go first. Otherwise the provider mixes up two that name the same queue
	// pair.
	for addr := addresses - 1; addr >= 0; addr-- {
		err = errors.Join(err, c.av.remove(Addr(addr)))
	}
	return err
}

// awaitNIC waits until the NIC has nothing in flight.
func (c *closing) awaitNIC(e *Endpoint) error {
	for op, pending := range c.pending {
		if pending {
			C.weft_cancel(e.handle(), e.context(op)) // does nothing to one that has met its message
		}
	}
	e.ops++ // an endpoint has one context to spare
	untold := slices.Collect(maps.Keys(c.av.kept))
	for start := time.Now(); time.Since(start) < closingPatience; {
		untold = slices.DeleteFunc(untold, func(to Addr) bool {
			status := C.weft_farewell(e.handle(), e.context(len(c.pending)), C.fi_addr_t(to))
			if status == 0 {
				c.farewells++
			}
			return status != -C.FI_EAGAIN
		})
		done, err := e.cq.Read()
		switch {
		case err != nil:
			return err
		case len(done) > 0:
		case len(untold)+c.farewells > 0, c.native && slices.Contains(c.pending, true), time.Since(c.gaveUp) < giveUpSpread:
			time.Sleep(closingPoll)
		default:
			return nil
		}
	}
	return nil
}

// countAddresses counts the AV's entries, to which old releases add unknown senders by themselves.
// Entries are numbered from 0 and none was removed, so the number of a new one gives the count.
func (c *closing) countAddresses(own []byte) (int, error) {
	unused := slices.Clone(own)
	unused[efaQueuePairAt], unused[efaQueuePairAt+1] = 0xff, 0xff
	last, err := c.av.insert(unused)
	return int(last) + 1, err
}
