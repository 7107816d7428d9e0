package domain

import (
	"errors"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/mr"
	"github.com/weft/weft/internal/transport"
)

// share is one user's reference to a registration.
type share struct {
	registry *registry
	cached   *mr.Ref[*registration]
	// own covers just this share's range, on rails where the shared registration closed with a
	// data endpoint. The wider range cannot be registered again: its first user may have left, and
	// unmapped the rest.
	own  *registration
	keys transport.Keys
}

// Keys returns the share's keys, which stay in one place for as long as it lasts.
func (s *share) Keys() *transport.Keys { return &s.keys }

func (s *share) readKey(rail int) {
	region := s.cached.Value().regions[rail].MR
	if s.own != nil && s.own.regions[rail].MR != nil {
		region = s.own.regions[rail].MR
	}
	if s.keys[rail] = (transport.Key{}); region != nil {
		s.keys[rail] = transport.Key{Valid: true, Desc: uintptr(region.Desc()), Remote: region.Key(), Origin: region.Origin()}
	}
}

// reopen registers the share's range for a rail's new data endpoint. The caller
// holds pinning for writing.
func (s *share) reopen(rail int) (err error) {
	r, reopened := s.registry, s.cached.Value()
	if reopened.regions[rail].MR != nil {
		return nil
	}
	memory := reopened.memory
	if used := s.cached.Range(); used.Size != memory.Size {
		if s.own == nil {
			s.own = new(registration)
			r.live[s.own] = struct{}{}
		}
		if memory.DMABuf != nil {
			memory.DMABuf = &fabric.DMABuf{FD: memory.DMABuf.FD, Offset: memory.DMABuf.Offset + uint64(used.Start-memory.Start)}
		}
		reopened, memory.Start, memory.Size = s.own, used.Start, used.Size
	}
	reopened.regions[rail], err = r.openRegion(r.targets[rail], memory)
	return err
}

// Release closes the registration if nobody else shares it.
func (s *share) Release() (err error) {
	r := s.registry
	r.pinning.RLock()
	defer r.pinning.RUnlock()
	if r.closed {
		return nil
	}
	r.mu.Lock()
	shared, last := r.cache.Release(s.cached)
	delete(r.shares, s)
	delete(r.live, s.own)
	if last {
		delete(r.live, shared)
	}
	r.mu.Unlock()
	if s.own != nil {
		err = r.close(s.own)
	}
	if last {
		err = errors.Join(err, r.close(shared))
	}
	return err
}
