package fabric

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"io"
	"unsafe"
)

var errEmulatedWrites = errors.New("this EFA device only emulates writes; use WEFT_PROTOCOL=sendrecv")

// configure sets the options that must precede fi_enable.
func (e *Endpoint) configure(o EndpointOptions) error {
	if e.nic.Traits.DeviceMemory && e.nic.iface != ROCm {
		// A provider's own CUDA calls can deadlock against a running NCCL kernel.
		if status := e.setFlag(C.WEFT_OPT_CUDA_API_PERMITTED, false); status != 0 && o.DeviceMemory {
			return fmt.Errorf("the provider cannot move GPU memory without calling CUDA (cxi needs gdrcopy for that): %w",
				check("set FI_OPT_CUDA_API_PERMITTED", status))
		}
	}
	if e.nic.provider.core() != "efa" {
		return nil
	}
	// NCCL has its own path within a host, and EFA's would bypass the ordering below.
	if status := e.setFlag(C.WEFT_OPT_SHARED_MEMORY_PERMITTED, false); status != 0 && !unsupported(status) {
		return check("set FI_OPT_SHARED_MEMORY_PERMITTED", status)
	}
	switch o.Role {
	case Writes:
		if !e.writesNatively() {
			return errEmulatedWrites
		}
		e.ordered128 = e.setFlag(C.WEFT_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES, true) == 0
	case Tagged:
		e.ordered128 = e.setFlag(C.WEFT_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES, true) == 0
	case Frames:
	}
	return nil
}

// writesNatively asks an EFA endpoint. One too old to answer has no native writes.
func (e *Endpoint) writesNatively() bool {
	emulated, size := C.bool(true), C.size_t(C.sizeof_bool)
	status := C.fi_getopt(&e.fid.fid, C.FI_OPT_ENDPOINT, C.WEFT_OPT_EFA_EMULATED_WRITE, unsafe.Pointer(&emulated), &size)
	return status == 0 && !bool(emulated)
}

func (e *Endpoint) setFlag(option C.int, value C.bool) C.int {
	return C.fi_setopt(&e.fid.fid, C.FI_OPT_ENDPOINT, option, unsafe.Pointer(&value), C.sizeof_bool)
}

// limit returns the value of a size option, where the endpoint has one below bound.
func (e *Endpoint) limit(option C.int, bound uint64) uint64 {
	value, size := C.size_t(0), C.size_t(C.sizeof_size_t)
	if C.fi_getopt(&e.fid.fid, C.FI_OPT_ENDPOINT, option, unsafe.Pointer(&value), &size) != 0 {
		return bound
	}
	return min(uint64(value), bound)
}

// probeEFA corrects the traits with what only an endpoint can tell: whether
// writes are native, and efa-direct's separate limits for sends and writes.
// An instance's NICs are alike, so the first that opens speaks for all.
func probeEFA(nics []*NIC) (err error) {
	correct := func(e *Endpoint) {
		native := e.writesNatively()
		for _, nic := range nics {
			t := &nic.Traits
			t.Write = t.Write && native
			t.MaxMessage = e.limit(C.WEFT_OPT_MAX_MSG_SIZE, t.MaxMessage)
			t.MaxWrite = e.limit(C.WEFT_OPT_MAX_RMA_SIZE, t.MaxWrite)
			t.InjectSize = int(e.limit(C.WEFT_OPT_INJECT_MSG_SIZE, uint64(t.InjectSize)))
		}
	}
	for _, nic := range nics {
		if err = nic.withEndpoint(correct); err == nil {
			break
		}
	}
	return err
}

// withEndpoint lends an endpoint that is never enabled.
func (n *NIC) withEndpoint(use func(*Endpoint)) (err error) {
	release := func(handle io.Closer) { err = errors.Join(err, handle.Close()) }
	f, err := n.Open()
	if err != nil {
		return err
	}
	defer release(f)
	d, err := f.OpenDomain()
	if err != nil {
		return err
	}
	defer release(d)
	av, err := d.OpenAV()
	if err != nil {
		return err
	}
	defer release(av)
	cq, err := d.OpenCQ(0)
	if err != nil {
		return err
	}
	defer release(cq)
	e := &Endpoint{nic: n, cq: cq}
	defer release(e)
	if err := e.create(d, av); err != nil {
		return n.failed("probe an endpoint", err)
	}
	use(e)
	return nil
}
