package fabric

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Iface says whose memory an address is.
type Iface uint8

// The kinds of memory.
const (
	Host Iface = C.FI_HMEM_SYSTEM
	CUDA Iface = C.FI_HMEM_CUDA
	ROCm Iface = C.FI_HMEM_ROCR
)

func (i Iface) String() string {
	switch i {
	case CUDA:
		return "CUDA"
	case ROCm:
		return "ROCm"
	default:
		return "host"
	}
}

// GPU is the driver of some device memory.
type GPU interface {
	// OnDevice calls use on a thread from which the driver answers for a GPU.
	OnDevice(device int, use func() error) error
}

// Access is a set of uses for a region. The zero value allows them all.
type Access uint64

// The uses.
const (
	AccessSource Access = C.FI_SEND | C.FI_WRITE // enough for read-only memory
	AccessSink   Access = C.FI_RECV | C.FI_READ
	AccessRemote Access = C.FI_REMOTE_WRITE | C.FI_REMOTE_READ // peers may write and read it
)

// DMABuf names device memory by a descriptor, which stays the caller's.
type DMABuf struct {
	FD     int
	Offset uint64 // of Memory.Start within the DMA-BUF
}

// Memory is a range to register.
type Memory struct {
	Start, Size uintptr
	Iface       Iface
	Device      int     // the GPU's ordinal
	DMABuf      *DMABuf // nil: register by address
	Access      Access
}

// Desc is the provider's descriptor of a region, for local buffers within it.
type Desc uintptr

// MR is a registered region.
type MR struct {
	entry  entry
	fid    *C.struct_fid_mr
	key    uint64
	desc   Desc
	origin uintptr // the address that peers call 0
}

// bypassCache is the flag with which ofi_rxm keeps its own regions out of the
// verbs registration cache. A cached region stays pinned and open to peers
// after fi_close, and goes stale when Go returns pages behind libc's back.
const bypassCache = 1 << 60

// Register makes memory usable in the domain. key must be unique there and fit
// Traits.KeySize, unless the provider chooses keys. ep matters only under
// Traits.EndpointMR, where the region serves that endpoint alone.
func (d *Domain) Register(m Memory, key uint64, ep *Endpoint) (*MR, error) {
	r := new(MR)
	register := func() error { return r.register(d, m, key, ep) }
	var err error
	if m.Iface != Host && d.nic.gpu != nil {
		// Providers ask CUDA about the memory, and never make a context current themselves.
		err = d.nic.gpu.OnDevice(m.Device, register)
	} else {
		err = register()
	}
	if err != nil {
		err = errors.Join(d.nic.explain(m, err), r.Close())
		return nil, d.nic.failed(fmt.Sprintf("register %d bytes of %s memory", m.Size, m.Iface), err)
	}
	return r, nil
}

func (r *MR) register(d *Domain, m Memory, key uint64, ep *Endpoint) error {
	traits := &d.nic.Traits
	parent := &d.entry
	if traits.EndpointMR {
		if ep == nil {
			return errors.New("this provider's regions need an endpoint")
		}
		parent = &ep.entry
	}
	if err := errors.Join(parent.usable(), traits.admit(m)); err != nil {
		return err
	}
	var fid *C.struct_fid_mr
	if err := check("fi_mr_regattr", C.weft_register(d.fid, d.nic.region(m, key), &fid)); err != nil {
		return err
	}
	r.fid = fid
	r.entry.enter(KindMR, d.nic.Name, parent)
	if traits.EndpointMR {
		if err := check("fi_mr_bind", C.fi_mr_bind(fid, &ep.fid.fid, 0)); err != nil {
			return err
		}
		if err := check("fi_mr_enable", C.fi_mr_enable(fid)); err != nil {
			return err
		}
	}
	r.key, r.desc = uint64(C.fi_mr_key(fid)), Desc(C.weft_mr_desc(fid))
	if !traits.VirtualAddresses {
		r.origin = m.Start
	}
	return nil
}

// admit refuses memory that a provider might misread instead of refusing it.
func (t *Traits) admit(m Memory) error {
	switch {
	case m.Start+m.Size < m.Start:
		return errors.New("the range runs past the end of memory")
	case m.Iface != Host && !t.DeviceMemory:
		return errors.New("the provider has no GPU support; use a libfabric built with it, on an RDMA NIC")
	case m.DMABuf == nil:
		return nil
	case !t.DMABuf:
		return fmt.Errorf("DMA-BUF needs libfabric %s or newer and an RDMA provider with GPU support", v1_20)
	case (uint64(m.Start)-m.DMABuf.Offset)%uint64(os.Getpagesize()) != 0:
		return fmt.Errorf("address %#x at offset %d puts the DMA-BUF's start within a page", m.Start, m.DMABuf.Offset)
	}
	return nil
}

func (n *NIC) region(m Memory, key uint64) C.struct_weft_region {
	access := m.Access
	if access == 0 {
		access = AccessSource | AccessSink | AccessRemote
	}
	if !n.Traits.Write {
		access &^= C.FI_WRITE | C.FI_REMOTE_WRITE
	}
	if !n.Traits.Read {
		access &^= C.FI_READ | C.FI_REMOTE_READ
	}
	region := C.struct_weft_region{
		start: C.uintptr_t(m.Start), size: C.size_t(m.Size), access: C.uint64_t(access),
		iface: C.int(m.Iface), device: C.int(m.Device),
	}
	if !n.Traits.ProviderKeys {
		region.key = C.uint64_t(key)
	}
	if m.DMABuf != nil {
		region.flags |= C.WEFT_MR_DMABUF
		region.dmabuf_fd, region.dmabuf_offset = C.int(m.DMABuf.FD), C.uint64_t(m.DMABuf.Offset)
	}
	if n.provider.core() == "verbs" {
		region.flags |= bypassCache
	}
	return region
}

// explain adds the likely cure to a provider's refusal.
func (n *NIC) explain(m Memory, err error) error {
	if _, refused := errors.AsType[Errno](err); !refused {
		return err
	}
	if m.Iface != Host {
		return fmt.Errorf("%w: GPUDirect needs a libfabric built for %s, and DMA-BUF or the peer-memory module in the kernel", err, m.Iface)
	}
	var limit unix.Rlimit
	if !errors.Is(err, unix.ENOMEM) && !errors.Is(err, unix.EPERM) || unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return err
	}
	if limit.Cur == unix.RLIM_INFINITY {
		return fmt.Errorf("%w: the locked-memory limit is unlimited, so the NIC or the host is out of room", err)
	}
	return fmt.Errorf("%w: the locked-memory limit is %d bytes; raise it with ulimit -l", err, limit.Cur)
}

// explainPinning does the same for a refusal to make a NIC's queues, which pin memory too.
func (n *NIC) explainPinning(err error) error {
	if !n.Traits.Pins {
		return err
	}
	return n.explain(Memory{}, err)
}

// Key returns what peers pass to Write and Read.
func (r *MR) Key() uint64 { return r.key }

// Desc returns the descriptor for a Buffer within the region.
func (r *MR) Desc() Desc { return r.desc }

// Remote returns what peers call an address within the region: itself, or its offset.
func (r *MR) Remote(addr uintptr) uint64 { return uint64(addr - r.origin) }

// Origin returns the address that peers call 0.
func (r *MR) Origin() uintptr { return r.origin }

// Close ends the registration. No operation that uses it may be outstanding.
func (r *MR) Close() error {
	return r.entry.leave(func() error { return closeFID(&r.fid.fid) })
}
