//go:build !race

package handoff

// Give comes just before the store that hands memory over.
func Give() {}

// Take comes just after the load that finds memory handed over.
func Take() {}
