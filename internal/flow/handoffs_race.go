//go:build race

package flow

import "sync/atomic"

// handOffs shows the race detector, which ignores atomics on C memory, that
// posting and finishing a request order the accesses to its buffers.
var handOffs atomic.Uint64

func handOver() { handOffs.Add(1) }
func takeOver() { handOffs.Load() }
