package main

// #include "core.h"
import "C"

import (
	"maps"
	"slices"

	"github.com/weft/weft/endpoint"
)

type region struct {
	*endpoint.Region
	comm *comm
}

func memoryOf(memory *C.weft_memory) (endpoint.Memory, error) {
	if memory._type != C.NCCL_PTR_HOST && memory._type != C.NCCL_PTR_CUDA {
		return endpoint.Memory{}, badArgument("memory type %d is neither host (1) nor CUDA (2)", memory._type)
	}
	if end := memory.start + memory.size; end < memory.start {
		return endpoint.Memory{}, badArgument("%d bytes at %#x are no range of memory", int64(memory.size), memory.start)
	}
	m := endpoint.Memory{Addr: uintptr(memory.start), Size: uintptr(memory.size), Device: memory._type == C.NCCL_PTR_CUDA}
	if memory.dma_buf {
		m.DMABuf = &endpoint.DMABuf{FD: int(memory.fd), Offset: uint64(memory.offset)}
	}
	return m, nil
}

// register returns a memory handle, laid out as weft_region_id expects.
func (p *plugin) register(shared *C.weft_comm, memory *C.weft_memory) (uint64, error) {
	c, ok := get(p, p.comms, shared)
	if !ok {
		return 0, badArgument("the comm is not open")
	}
	m, err := memoryOf(memory)
	if err != nil {
		return 0, err
	}
	r, err := c.Register(m)
	if err != nil {
		return 0, err
	}
	const neverNull = 1 << 63
	id := neverNull | nextNumber()<<C.WEFT_REGION_SERIAL_SHIFT | uint64(r.ID())
	if m.Device {
		id |= 1 << C.WEFT_REGION_GPU_BIT
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if c.regions == nil {
		c.regions = make(map[uint64]bool)
	}
	c.regions[id] = true
	p.regions[id] = region{r, c}
	return id, nil
}

// deregister is NCCL's deregMr, and the first call of its abort. When it returns, nothing touches
// the memory; [endpoint.Region.Release] sees to that.
func (p *plugin) deregister(id uint64) {
	if r, ok := take(p, p.regions, id); ok {
		take(p, r.comm.regions, id)
		r.Release()
	}
}

func (p *plugin) regionsOf(c *comm) []uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(c.regions))
}
