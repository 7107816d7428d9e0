//go:build race

package handoff

import "sync/atomic"

var given atomic.Uint64

// Give comes just before the store that hands memory over.
func Give() { given.Add(1) }

// Take comes just after the load that finds memory handed over.
func Take() { given.Load() }
