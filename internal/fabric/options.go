package fabric

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"io"
	"unsafe"
)

// describe returns the description from which the endpoint is opened. The caller frees it.
func (e *Endpoint) describe(o EndpointOptions) (*C.struct_fi_info, error) {
	n := e.nic
	info := C.fi_dupinfo(n.info)
	if info == nil {
		return nil, check("fi_dupinfo", -C.FI_ENOMEM)
	}
	if o.Role == Frames && n.provider.classes {
		// Offers and heartbeats must not queue behind bulk data. Where the
		// class is not to be had, these providers take the default one.
		info.tx_attr.tclass = C.FI_TC_LOW_LATENCY
	}
	if o.Role != Frames && n.Traits.EndsAtDelivery {
		// A send is done when its pieces end, so they must not end before they have landed.
		// The flag also makes efa wait for a handshake, without which a receiver does not
		// read a long message itself (see defaults).
		info.tx_attr.op_flags |= C.FI_DELIVERY_COMPLETE
	}
	switch {
	case n.isEFA():
		n.describeEFA(info, o)
	case n.choosesPID(o):
		e.pid = takePID(info, o.Replaces)
	}
	return info, nil
}

// configure sets the options that must precede fi_enable.
func (e *Endpoint) configure(o EndpointOptions) error {
	if e.nic.Traits.DeviceMemory && e.nic.iface != ROCm {
		// A provider's own CUDA calls can deadlock against a running NCCL kernel.
		status := e.setFlag(C.WEFT_OPT_CUDA_API_PERMITTED, false)
		if safe := status == 0 || status == -C.FI_ENOPROTOOPT && e.nic.copiesNoGPUMemory(); !safe && o.DeviceMemory {
			return fmt.Errorf("the provider cannot move GPU memory without calling CUDA "+
				"(cxi needs gdrcopy for that, or before libfabric 2.0 FI_CXI_DISABLE_NON_INJECT_MSG_IDC=1): %w",
				check("set FI_OPT_CUDA_API_PERMITTED", status))
		}
	}
	if e.nic.isEFA() {
		return e.configureEFA(o)
	}
	return nil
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

// withEndpoint calls use with an endpoint that is never enabled, and then closes it and all that it
// needed.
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
	attempt := n.opening()
	if err := e.create(d, av, EndpointOptions{}); err != nil {
		return attempt.failed("probe an endpoint", err)
	}
	use(e)
	return nil
}
