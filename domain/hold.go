package domain

import (
	"errors"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/mr"
)

// hold is one user's reference to a registration.
type hold struct {
	registry *registry
	cached   *mr.Hold[*registration]
	// own stands in for regions that are gone, if the registration is wider than
	// this hold: its first holder may have left, and unmapped the rest.
	own *registration
}

// On returns the region that serves a rail. The caller holds the turn.
func (h *hold) On(rail int) (*fabric.MR, error) {
	shared := h.cached.Value()
	if region := shared.regions[rail].MR; region != nil {
		return region, nil
	}
	r := h.registry
	r.pinning.RLock()
	defer r.pinning.RUnlock()
	if r.targets[rail].domain == nil {
		return nil, errors.New("the rail has no data endpoint")
	}
	reopened, memory := shared, shared.memory
	if held := h.cached.Range(); held.Size != memory.Size {
		reopened = h.narrowed()
		if memory.DMABuf != nil {
			memory.DMABuf = &fabric.DMABuf{FD: memory.DMABuf.FD, Offset: memory.DMABuf.Offset + uint64(held.Start-memory.Start)}
		}
		memory.Start, memory.Size = held.Start, held.Size
	}
	var err error
	if reopened.regions[rail].MR == nil {
		reopened.regions[rail], err = r.openRegion(r.targets[rail], memory)
	}
	return reopened.regions[rail].MR, err
}

func (h *hold) narrowed() *registration {
	if h.own == nil {
		h.own = new(registration)
		h.registry.mu.Lock()
		defer h.registry.mu.Unlock()
		h.registry.live[h.own] = struct{}{}
	}
	return h.own
}

// Release closes the registration if nobody else holds it.
func (h *hold) Release() (err error) {
	r := h.registry
	r.pinning.RLock()
	defer r.pinning.RUnlock()
	if r.closed {
		return nil
	}
	r.mu.Lock()
	shared, last := r.cache.Release(h.cached)
	delete(r.live, h.own)
	if last {
		delete(r.live, shared)
	}
	r.mu.Unlock()
	if h.own != nil {
		err = r.close(h.own)
	}
	if last {
		err = errors.Join(err, r.close(shared))
	}
	return err
}
