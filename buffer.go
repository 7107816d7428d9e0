package weft

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"sort"
	"sync"
	"unsafe"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/progress"
)

// A Buffer is memory that stays registered with the fabric. Any slice within it
// can be passed to any connection of its runtime, which then need not register
// that slice for each message: on an RDMA NIC that costs more than sending it.
type Buffer struct {
	rt   *Runtime
	data []byte
	gpu  bool // the CPU cannot touch data

	mu      sync.Mutex
	closed  bool
	pinner  runtime.Pinner
	regions map[*progress.Engine]*endpoint.Region // made when a device first needs one
}

// Alloc returns a buffer of size zero bytes, in whole pages of its own. The
// memory is Go's, so it stays valid after the buffer is closed.
func (rt *Runtime) Alloc(size int) (*Buffer, error) {
	if size <= 0 || size > flow.MaxMessage {
		return nil, fmt.Errorf("weft: a buffer has 1 to %d bytes, not %d", flow.MaxMessage, size)
	}
	page := os.Getpagesize()
	memory := make([]byte, (size+2*page-1)/page*page)
	return rt.Register(memory[int(-addressOf(memory)%uintptr(page)):][:size:size])
}

// Register makes a buffer of the caller's memory, which may not overlap another
// buffer. Memory that is not Go's must stay mapped until the buffer is closed.
func (rt *Runtime) Register(data []byte) (*Buffer, error) {
	if len(data) == 0 {
		return nil, errors.New("weft: an empty slice cannot be registered")
	}
	return rt.addBuffer(data, false)
}

// RegisterGPU makes a buffer of GPU memory, which must stay allocated until the buffer
// is closed. It serves windows, puts and gets, but no messages or collectives.
//
// It needs a NIC with GPUDirect, and a GPU driver that the program had loaded before
// [Open]. Shared memory cannot carry it, so within a host connect with [OnDevice].
func (rt *Runtime) RegisterGPU(address uintptr, length int) (*Buffer, error) {
	if address == 0 || length <= 0 || length > flow.MaxMessage || address+uintptr(length) < address {
		return nil, fmt.Errorf("weft: %d bytes at %#x are no buffer, which has an address and 1 to %d bytes", length, address, flow.MaxMessage)
	}
	if err := rt.engine.CheckGPUMemory(address, uintptr(length)); err != nil {
		return nil, fmt.Errorf("weft: cannot register GPU memory: %w", err)
	}
	return rt.addBuffer(unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), length), true)
}

func (rt *Runtime) addBuffer(data []byte, gpu bool) (*Buffer, error) {
	b := &Buffer{rt: rt, data: data, gpu: gpu, regions: map[*progress.Engine]*endpoint.Region{}}
	var overlap error
	err := rt.whileOpen(func() {
		all := *rt.buffers.Load()
		i := firstEndingAfter(all, addressOf(data))
		if i < len(all) && addressOf(all[i].data) < endOf(data) {
			overlap = errors.New("weft: the memory overlaps a buffer that is registered already")
			return
		}
		b.pinner.Pin(unsafe.SliceData(data))
		all = slices.Insert(slices.Clone(all), i, b)
		rt.buffers.Store(&all)
	})
	if err = errors.Join(err, overlap); err != nil {
		return nil, err
	}
	return b, nil
}

// Bytes returns the buffer's memory, or nil if that is on a GPU.
func (b *Buffer) Bytes() []byte {
	if b.gpu {
		return nil
	}
	return b.data
}

// Close closes the buffer's windows, and makes it an ordinary slice again, which weft no longer touches.
// Wait for its requests first: one that is still pending fails its connection.
func (b *Buffer) Close() error {
	b.rt.mu.Lock()
	open := slices.Contains(*b.rt.buffers.Load(), b)
	children := slices.Collect(maps.Keys(b.rt.children))
	b.rt.mu.Unlock()
	// Releasing the regions would not end every request in the buffer, since small messages and
	// shared memory use no region. So each connection looks for its own.
	for _, child := range children {
		if c, ok := child.(*Conn); ok && open {
			c.fence(b.data)
		}
	}
	b.release()
	return nil
}

func (b *Buffer) release() {
	b.rt.mu.Lock()
	rest := slices.DeleteFunc(slices.Clone(*b.rt.buffers.Load()), func(other *Buffer) bool { return other == b })
	b.rt.buffers.Store(&rest)
	b.rt.mu.Unlock()

	b.mu.Lock()
	defer b.mu.Unlock()
	for _, region := range b.regions {
		region.Release()
	}
	b.closed, b.regions = true, nil
	b.pinner.Unpin()
}

func (b *Buffer) regionFor(c *Conn) (*endpoint.Region, error) {
	switch {
	case b == nil:
		return nil, errNoBuffer
	case b.rt != c.rt:
		return nil, errors.New("weft: the buffer belongs to another runtime")
	case b.gpu && c.device.Index == sharedMemory:
		return nil, errors.New("weft: shared memory cannot carry GPU memory; connect with OnDevice")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil, ErrClosed
	}
	region := b.regions[c.engine]
	if region == nil {
		var err error
		if region, err = c.in.Register(endpoint.Memory{Addr: addressOf(b.data), Size: uintptr(len(b.data)), Device: b.gpu}); err != nil {
			return nil, err
		}
		b.regions[c.engine] = region
	}
	return region, nil
}

// bufferOf returns the buffer within which data lies, or nil.
func (rt *Runtime) bufferOf(data []byte) *Buffer {
	all := *rt.buffers.Load()
	i := firstEndingAfter(all, addressOf(data))
	if i < len(all) && addressOf(all[i].data) <= addressOf(data) && endOf(data) <= endOf(all[i].data) {
		return all[i]
	}
	return nil
}

func firstEndingAfter(buffers []*Buffer, address uintptr) int {
	return sort.Search(len(buffers), func(i int) bool { return endOf(buffers[i].data) > address })
}

func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }
func endOf(b []byte) uintptr     { return addressOf(b) + uintptr(len(b)) }
