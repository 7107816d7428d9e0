package collective

import (
	"context"
	"math/bits"
	"slices"
)

// borrow returns at least size bytes of registered memory, or nil after an error.
// The group keeps what is given back, so it has as much as was ever in use at once.
func (r *run) borrow(size int) []byte {
	if r.err != nil {
		return nil
	}
	memory, err := r.g.takeSpare(1 << bits.Len(uint(max(size, messageMax)-1)))
	if r.err = err; err != nil {
		r.g.giveUp(err)
	}
	return memory
}

func (g *Group) takeSpare(size int) ([]byte, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.alive.Err() != nil {
		return nil, context.Cause(g.alive)
	}
	// The latest to come back is the likeliest to be in the cache.
	for i, memory := range slices.Backward(g.spare) {
		if len(memory) == size {
			g.spare = slices.Delete(g.spare, i, i+1)
			return memory, nil
		}
	}
	buffer, err := g.mesh.rt.Alloc(size)
	if err != nil {
		return nil, err
	}
	g.buffers = append(g.buffers, buffer)
	return buffer.Bytes(), nil
}

func (r *run) giveBack(memory []byte) {
	if memory != nil {
		r.g.mu.Lock()
		defer r.g.mu.Unlock()
		r.g.spare = append(r.g.spare, memory)
	}
}
