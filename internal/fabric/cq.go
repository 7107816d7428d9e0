package fabric

// #include "calls.h"
import "C"

import (
	"errors"
	"unsafe"
)

// Completion reports the end of an operation, or the arrival of a peer's write.
type Completion struct {
	Op     int32  // as posted; -1: none. A peer's write has one only under Traits.RxCQData
	Remote bool   // a peer's write
	Len    int    // bytes received; of a write, only under Traits.WriteLengths
	Data   uint64 // what the peer's write carried
	Err    Errno  // 0: none
	Detail int32  // the provider's own number for Err; see NIC.EndpointGone
}

// CQ is the completion queue of one endpoint, or of one hub.
type CQ struct {
	entry  entry
	domain *Domain
	fid    *C.struct_fid_cq
	wait   *C.struct_fid_wait // only where fi_trywait does not work
	fd     int

	endpoint *Endpoint // while it is open
	used     bool      // it has had its one endpoint

	batch       C.struct_weft_cq_batch
	completions [C.WEFT_CQ_BATCH]Completion
}

// OpenCQ opens a queue with room for size completions. Not every provider
// guards against overrun, so size must cover all that can be in flight.
func (d *Domain) OpenCQ(size int) (*CQ, error) {
	c, attempt := &CQ{domain: d, fd: -1}, d.nic.opening()
	err := d.entry.usable()
	if err == nil {
		err = c.open(size)
	}
	if err != nil {
		return nil, attempt.failed("open completion queue", d.nic.explainPinning(err))
	}
	c.entry.enter(KindCQ, d.nic.Name, &d.entry)
	return c, nil
}

// open prefers a queue with a descriptor to block on, and makes do without.
func (c *CQ) open(size int) error {
	attr := C.struct_fi_cq_attr{size: C.size_t(size), format: C.FI_CQ_FORMAT_DATA, wait_obj: C.FI_WAIT_FD}
	switch c.domain.nic.Provider {
	case "shm":
		attr.wait_obj = C.FI_WAIT_NONE
	case "net":
		// This provider's fi_trywait never clears the descriptor, so a thread could not sleep on
		// it. A wait set's fi_wait does clear it.
		var wait *C.struct_fid_wait
		waitAttr := C.struct_fi_wait_attr{wait_obj: C.FI_WAIT_FD}
		if err := check("fi_wait_open", C.fi_wait_open(c.domain.fabric.fid, &waitAttr, &wait)); err != nil {
			return err
		}
		c.wait, attr.wait_obj, attr.wait_set = wait, C.FI_WAIT_SET, wait
	}
	var fid *C.struct_fid_cq
	status := C.fi_cq_open(c.domain.fid, &attr, &fid, nil)
	if attr.wait_obj == C.FI_WAIT_FD && unsupported(status) {
		attr.wait_obj = C.FI_WAIT_NONE
		status = C.fi_cq_open(c.domain.fid, &attr, &fid, nil)
	}
	if status != 0 {
		return errors.Join(check("fi_cq_open", status), c.closeWait())
	}
	c.fid = fid

	var fd C.int
	if attr.wait_obj != C.FI_WAIT_NONE && C.fi_control(&fid.fid, C.FI_GETWAIT, unsafe.Pointer(&fd)) == 0 {
		c.fd = int(fd)
	}
	return nil
}

// unsupported reports whether a status is one of the ways in which providers say that they lack something.
func unsupported(status C.int) bool {
	return status == -C.FI_ENOSYS || status == -C.FI_EOPNOTSUPP || status == -C.FI_ENOPROTOOPT || status == -C.FI_EINVAL
}

// Read drives the provider and returns what has completed, in a slice that is
// valid until the next Read. A failed operation is a Completion too; the error
// is for a queue that is broken.
//
// Completions end with the endpoint. Some providers drop them as it closes,
// and tcp can crash if it is driven afterwards.
func (c *CQ) Read() ([]Completion, error) {
	if c.endpoint == nil {
		return nil, nil
	}
	return c.take(C.weft_cq_read(C.uintptr_t(uintptr(unsafe.Pointer(c.fid))), &c.batch), &c.batch)
}

// take returns what a call of weft_cq_read has put into a batch.
func (c *CQ) take(n C.ssize_t, batch *C.struct_weft_cq_batch) ([]Completion, error) {
	done, err := c.translate(n, batch)
	if err == nil && c.domain.nic.Traits.Mediated {
		return c.endpoint.mediate(done)
	}
	return done, err
}

func (c *CQ) translate(n C.ssize_t, batch *C.struct_weft_cq_batch) ([]Completion, error) {
	switch {
	case n == -C.FI_EAGAIN:
		return c.completions[:0], nil
	case n == -C.FI_EAVAIL:
		failure := &batch.failure
		c.completions[0] = c.completion(failure.op_context, failure.flags, failure.len, failure.data)
		c.completions[0].Err, c.completions[0].Detail = failureErrno(failure.err), int32(failure.prov_errno)
		return c.completions[:1], nil
	case n < 0:
		return nil, Errno(-n)
	}
	for i := range n {
		e := &batch.entries[i]
		c.completions[i] = c.completion(e.op_context, e.flags, e.len, e.data)
	}
	return c.completions[:n], nil
}

func (c *CQ) completion(context C.uintptr_t, flags C.uint64_t, size C.size_t, data C.uint64_t) Completion {
	// Some providers also flag the writer's own completion with FI_REMOTE_CQ_DATA.
	// verbs reports a write that took a shared receive as a message, but no message of weft's has data.
	const sharedReceive = C.FI_RECV | C.FI_REMOTE_CQ_DATA
	remote := flags&C.FI_REMOTE_WRITE != 0 || flags&sharedReceive == sharedReceive
	done := Completion{Op: c.endpoint.opOf(context), Len: int(size), Remote: remote}
	if done.Remote {
		done.Data = uint64(data)
		if !c.domain.nic.Traits.RxCQData {
			done.Op = -1
		}
	}
	return done
}

// failureErrno reads an error entry's number, which providers give with either sign, or not at all.
func failureErrno(err C.int) Errno {
	if err == 0 {
		return C.FI_EOTHER
	}
	return Errno(max(err, -err))
}

// FD returns a descriptor that becomes readable when Read may have work to do,
// or -1 if the provider has none. It belongs to the queue.
func (c *CQ) FD() int { return c.fd }

// TryWait reports whether it is safe to block on FD now. If not, Read first.
func (c *CQ) TryWait() bool {
	switch {
	case c.fd < 0:
		return false
	case c.endpoint == nil:
		return true
	case c.wait != nil:
		return C.fi_wait(c.wait, 0) == -C.FI_ETIMEDOUT
	default:
		fabric := c.domain.fabric.fid
		return C.weft_trywait(C.uintptr_t(uintptr(unsafe.Pointer(fabric))), C.uintptr_t(uintptr(unsafe.Pointer(c.fid)))) == 0
	}
}

// Close closes the queue, after its endpoint.
func (c *CQ) Close() error {
	return c.entry.leave(func() error {
		if c.fid != nil {
			if err := closeFID(&c.fid.fid); err != nil {
				return err
			}
			c.fid, c.fd = nil, -1
		}
		return c.closeWait()
	})
}

func (c *CQ) closeWait() error {
	if c.wait == nil {
		return nil
	}
	return closeFID(&c.wait.fid)
}
