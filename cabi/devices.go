package main

// #include "core.h"
import "C"

import (
	"math"
	"sync"

	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/supervisor"
)

// maxMessage is the largest size that test can report.
const maxMessage = math.MaxInt32

func (p *plugin) countDevices() (int, error) {
	p.lifecycle.Lock()
	p.fused.counted()
	p.lifecycle.Unlock()
	devices, err := p.devices()
	return len(devices), err
}

// countPhysicalDevices leaves out the devices that NCCL has fused, because NCCL takes every device
// that the one-sided tables count for a NIC.
func (p *plugin) countPhysicalDevices() (int, error) {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	if err := p.start(); err != nil {
		return 0, err
	}
	return len(p.physicalDevices()), nil
}

// physicalDevices returns the devices that are not fused. The runtime has started, and the caller
// holds lifecycle.
func (p *plugin) physicalDevices() []supervisor.Device {
	devices := p.runtime.Devices()
	return devices[:len(devices)-p.fused.made]
}

func (p *plugin) devices() ([]supervisor.Device, error) {
	rt, err := p.runtimeFor(sharedContext)
	if err != nil {
		return nil, err
	}
	return rt.Devices(), nil
}

func (p *plugin) describe(index int, out *C.weft_device) error {
	devices, err := p.devices()
	if err != nil {
		return err
	}
	if index < 0 || index >= len(devices) {
		return badArgument("device %d does not exist: there are %d", index, len(devices))
	}
	device := devices[index]
	if device.PCIPath == "" {
		// NCCL files a fused device under its members' PCI device, and loses one that has none, which
		// leaves the job without a network. Under a name that NCCL knows, it takes that member's place.
		device.Name = devices[device.Members[0]].Name
	}
	*out = C.weft_device{
		name:          lastingString(device.Name),
		pci_path:      lastingString(device.PCIPath),
		pointer_types: C.NCCL_PTR_HOST,
		megabits:      C.int(device.Speed / 1e6),
		latency_us:    C.float(device.Latency),
		max_comms:     flow.MaxConns,
		max_message:   maxMessage,
		guid:          C.uint64_t(device.GUID()),
	}
	if device.DeviceMemory {
		out.pointer_types |= C.NCCL_PTR_CUDA
	}
	if device.DMABuf {
		out.pointer_types |= C.NCCL_PTR_DMABUF
	}
	out.member_count = C.int(len(device.Members))
	for i, member := range device.Members {
		out.members[i] = C.int(member)
	}
	return nil
}

var lasting struct {
	sync.Mutex
	strings map[string]*C.char
}

// lastingString returns a C string that is never freed, or NULL for "". NCCL
// keeps names for as long as it likes, so each is made once in a process.
func lastingString(text string) *C.char {
	if text == "" {
		return nil
	}
	lasting.Lock()
	defer lasting.Unlock()
	if lasting.strings == nil {
		lasting.strings = make(map[string]*C.char)
	}
	if lasting.strings[text] == nil {
		lasting.strings[text] = C.CString(text)
	}
	return lasting.strings[text]
}
