//go:build !race

package flow

// These have work to do only under the race detector.

func handOver() {}
func takeOver() {}
