package gpu

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"unsafe"

	"github.com/weft/weft/internal/fabric"
)

const (
	gpuPage  = 64 << 10
	wordSize = 8
)

var gdrCopyFiles = []string{"libgdrapi.so.2"}

// A Mapper maps GPU memory for the CPU, through NVIDIA's GDRCopy. It is safe for concurrent use,
// and keeps a descriptor open only while it has a mapping.
type Mapper struct {
	open, close, pin, unpin, mapPinned, unmap, read, write unsafe.Pointer
	pinWithFlags                                           unsafe.Pointer // nil before GDRCopy 2.5

	mu       sync.Mutex
	session  C.uintptr_t
	mappings int
}

// LoadMapper loads GDRCopy, and tries it on a small buffer. Call it where Trial may be called.
func (d *Driver) LoadMapper() (*Mapper, error) { return d.loadMapper(gdrCopyFiles) }

func (d *Driver) loadMapper(files []string) (*Mapper, error) {
	if d.iface != fabric.CUDA {
		return nil, fmt.Errorf("GDRCopy cannot map %s memory", d.iface)
	}
	lib, err := openLibrary(files, fromDisk)
	if err != nil {
		return nil, fmt.Errorf("cannot load GDRCopy: %w; install it, and put it on the library path", err)
	}
	m := &Mapper{
		open:         lib.require("gdr_open"),
		close:        lib.require("gdr_close"),
		pin:          lib.require("gdr_pin_buffer"),
		unpin:        lib.require("gdr_unpin_buffer"),
		mapPinned:    lib.require("gdr_map"),
		unmap:        lib.require("gdr_unmap"),
		read:         lib.require("gdr_copy_from_mapping"),
		write:        lib.require("gdr_copy_to_mapping"),
		pinWithFlags: lib.lookup("gdr_pin_buffer_v2"),
	}
	if err := lib.complete(); err != nil {
		return nil, err
	}
	err = d.lend(func(memory fabric.Memory) error {
		mapping, err := m.Map(memory.Start, memory.Size)
		if err != nil {
			return err
		}
		return mapping.Close()
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// A Mapping is GPU memory that the CPU can add to.
type Mapping struct {
	mapper         *Mapper
	ptr, size      uintptr // what was asked for
	start, length  uintptr // the whole pages around it
	pinned, mapped C.uintptr_t
	closed         bool // written with every lock in adding held
}

// Map maps a range of GPU memory.
func (m *Mapper) Map(ptr, size uintptr) (*Mapping, error) {
	start := ptr &^ (gpuPage - 1)
	made := &Mapping{mapper: m, ptr: ptr, size: size, start: start, length: (ptr + size - start + gpuPage - 1) &^ (gpuPage - 1)}
	m.mu.Lock() // GDRCopy keeps a session's pins in a list, with no lock of its own
	defer m.mu.Unlock()
	if m.mappings == 0 {
		if m.session = C.gdrcopy_open(m.open); m.session == 0 {
			return nil, errors.New("GDRCopy cannot open its driver; load the kernel module gdrdrv, and give a container /dev/gdrdrv")
		}
	}
	m.mappings++
	if err := made.open(); err != nil {
		return nil, errors.Join(fmt.Errorf("map %d bytes of GPU memory at %#x: %w", size, ptr, err), m.release())
	}
	return made, nil
}

// open maps the memory over PCIe, even where CPU and GPU have a coherent link. On PCIe, the read
// that starts each addition cannot overtake the NIC's writes, so a put is visible before its
// signal.
func (p *Mapping) open() error {
	m, start, length := p.mapper, C.uintptr_t(p.start), C.size_t(p.length)
	var pinned, mapped C.uintptr_t
	// Only platforms that have such a link accept the flag.
	if m.pinWithFlags == nil || C.gdrcopy_pin_over_pcie(m.pinWithFlags, m.session, start, length, &pinned) != 0 {
		if err := gdrCopyFailure("gdr_pin_buffer", C.gdrcopy_pin(m.pin, m.session, start, length, &pinned)); err != nil {
			return err
		}
	}
	p.pinned = pinned
	if err := gdrCopyFailure("gdr_map", C.gdrcopy_map(m.mapPinned, m.session, pinned, &mapped, length)); err != nil {
		return errors.Join(err, p.unpin())
	}
	p.mapped = mapped
	return nil
}

func (p *Mapping) unpin() error {
	return gdrCopyFailure("gdr_unpin_buffer", C.call_words(p.mapper.unpin, p.mapper.session, p.pinned))
}

// Close ends the mapping, once. A later Add fails.
func (p *Mapping) Close() error {
	m := p.mapper
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.closed {
		return nil
	}
	for i := range adding {
		adding[i].Lock()
	}
	p.closed = true
	for i := range adding {
		adding[i].Unlock()
	}
	err := gdrCopyFailure("gdr_unmap", C.gdrcopy_unmap(m.unmap, m.session, p.pinned, p.mapped, C.size_t(p.length)))
	return errors.Join(err, p.unpin(), m.release())
}

func (m *Mapper) release() error {
	if m.mappings--; m.mappings > 0 {
		return nil
	}
	return gdrCopyFailure("gdr_close", C.call_word(m.close, m.session))
}

// adding keeps additions apart. The bus has no atomics for the CPU, and several
// domains may add to one word, each through a mapping of its own. A word's lock
// goes by its place in the page, which is the same at any address that it has.
var adding [16]sync.Mutex

// Add adds to the 64-bit word at an offset. It is atomic among this process's
// calls, but not with what the GPU itself does to that word.
func (p *Mapping) Add(offset, value uint64) error {
	ptr := p.ptr + uintptr(offset)
	if p.size < wordSize || offset > uint64(p.size-wordSize) || ptr%wordSize != 0 {
		return fmt.Errorf("offset %d is no aligned word within %d bytes of GPU memory", offset, p.size)
	}
	lock := &adding[ptr/wordSize%uintptr(len(adding))]
	lock.Lock()
	defer lock.Unlock()
	if p.closed {
		return errors.New("the GPU memory is no longer mapped")
	}
	m, word := p.mapper, p.mapped+C.uintptr_t(ptr-p.start)
	return gdrCopyFailure("add through GDRCopy", C.gdrcopy_add(m.read, m.write, p.pinned, word, C.uint64_t(value)))
}

func gdrCopyFailure(call string, status C.int) error {
	if status == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", call, syscall.Errno(status))
}
