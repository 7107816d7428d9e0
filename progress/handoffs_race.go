//go:build race

package progress

import "sync/atomic"

// handOffs shows the race detector, which ignores atomics on C memory, that
// posting and finishing a request order the accesses to its buffers.
type handOffs struct{ count atomic.Uint64 }

func (h *handOffs) release() { h.count.Add(1) }
func (h *handOffs) acquire() { h.count.Load() }
