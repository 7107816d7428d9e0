//go:build !race

package flow

// These do something only under the race detector; see handoffs_race.go.

func handOver() {}
func takeOver() {}
