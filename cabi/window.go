package main

// #include "core.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unsafe"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/gpu"
	"github.com/weft/weft/internal/wire"
)

// A window is the Go side of a weft_window: this rank's part, open to every rank.
type window struct {
	shared  *C.weft_window
	region  *endpoint.Region
	mapping *gpu.Mapping // nil in host memory, and in GPU memory that takes no signals
	ids     []uint64     // by rank: the id by which that rank names this part
}

// register is called by all ranks together. They first tell each other their windows
// and then that they have attached them, and in either step that they have failed.
// So they fail alike, and none can deregister before all have returned a window.
func (m *mesh) register(memory *C.weft_memory, takesSignals bool) (*C.weft_window, error) {
	m.together.Lock()
	defer m.together.Unlock()
	w := &window{ids: make([]uint64, len(m.in))}
	theirs, err := m.agree(w, m.expose(w, memory, takesSignals))
	if err == nil {
		_, err = m.agree(w, m.attach(theirs))
	}
	if err != nil {
		w.release()
		return nil, err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	w.shared = m.takeShared()
	for rank, n := range theirs {
		unsafe.Slice(w.shared.ids, len(theirs))[rank] = C.uint64_t(n.window)
	}
	w.shared.start, w.shared.size, w.shared.region = memory.start, memory.size, C.uint32_t(w.region.ID())
	w.shared.on_gpu = memory._type == C.NCCL_PTR_CUDA
	w.shared.mesh = unsafe.Pointer(m.shared)
	m.windows[w.shared] = w
	return w.shared, nil
}

func (m *mesh) expose(w *window, described *C.weft_memory, takesSignals bool) error {
	memory, err := memoryOf(described)
	if err != nil {
		return err
	}
	if w.region, err = m.out[0].Register(memory); err != nil {
		return err
	}
	options := endpoint.WindowOptions{Writable: true, Watch: true}
	if memory.Device && memory.Size > 0 {
		// Kernels may aim a signal at any window, so each is mapped. Failing to is an error only if
		// NCCL has said that the window takes signals.
		switch w.mapping, err = m.mapForSignals(memory); {
		case err == nil:
			options.Add = func(offset, value uint64) { m.noteSignal(w.mapping.Add(offset, value)) }
		case takesSignals:
			return err
		default:
			log.Info("a window takes no signals: " + err.Error())
		}
	}
	for rank, in := range m.in {
		exposed, err := in.Expose(m.out[rank], w.region, options)
		if err != nil {
			return err
		}
		w.ids[rank] = exposed.ID()
	}
	return nil
}

func (m *mesh) mapForSignals(memory endpoint.Memory) (*gpu.Mapping, error) {
	if m.mapper == nil {
		return nil, errors.New("GDRCopy is not loaded")
	}
	return m.mapper.Map(memory.Addr, memory.Size)
}

// noteSignal records why a signal may never be added, for check to report. It may run in the turn.
func (m *mesh) noteSignal(err error) {
	if err == nil {
		return
	}
	if lost := fmt.Errorf("a signal may be lost: %w", err); m.lostSignal.CompareAndSwap(nil, &lost) {
		log.Warn(lost.Error())
	}
}

func (m *mesh) attach(theirs []note) error {
	refused, err := m.notes.run(m.out, func(rank int, r *flow.Request) { r.Op, r.Transfer.Window = flow.Attach, theirs[rank].window })
	return cmp.Or(err, refused)
}

// agree tells every rank how a step went here. It returns their notes if it went well everywhere.
func (m *mesh) agree(w *window, failure error) ([]note, error) {
	if failure != nil {
		clear(w.ids)
	}
	theirs, err := m.notes.exchange(m.out, m.in, func(rank int) note { return note{window: w.ids[rank]} })
	if err := cmp.Or(failure, err); err != nil {
		return nil, err
	}
	if rank := slices.IndexFunc(theirs, func(n note) bool { return n.window == 0 }); rank >= 0 {
		return nil, &wire.Error{Kind: wire.Refused, Peer: m.in[rank].Peer(),
			Cause: fmt.Sprintf("rank %d could not register its part of the window; its log says why", rank)}
	}
	return theirs, nil
}

// takeShared reuses the struct that was deregistered longest ago. The caller holds mu.
func (m *mesh) takeShared() *C.weft_window {
	if len(m.spare) > 0 {
		shared := m.spare[0]
		m.spare = m.spare[1:]
		return shared
	}
	shared := &allocate[C.weft_window](1)[0]
	shared.ids = &allocate[C.uint64_t](len(m.in))[0]
	return shared
}

// deregister closes a window. When it returns, no rank touches the memory. Unlike register, it does
// not wait for the other ranks to call it.
func (m *mesh) deregister(shared *C.weft_window) {
	m.mu.Lock()
	w := m.windows[shared]
	if w != nil {
		delete(m.windows, shared)
		shared.mesh = nil
		m.spare = append(m.spare, shared)
	}
	m.mu.Unlock()
	if w != nil {
		w.release()
	}
}

func (m *mesh) registered() []*window {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.windows))
}

func (w *window) release() {
	if w.region != nil {
		w.region.Release()
	}
	w.unmap()
}

// unmap only logs a failure, since NCCL gives up its clean-up at an error.
func (w *window) unmap() {
	if w.mapping == nil {
		return
	}
	if err := w.mapping.Close(); err != nil {
		log.Warn("deregister a window: " + err.Error())
	}
}

// unmapWindows undoes GDRCopy's mappings at exit, when the meshes cannot be freed because NCCL's
// threads may still be using them.
func (p *plugin) unmapWindows() {
	p.mu.Lock()
	meshes := slices.Collect(maps.Values(p.meshes))
	p.mu.Unlock()
	for _, m := range meshes {
		for _, w := range m.registered() {
			w.unmap()
		}
	}
}
