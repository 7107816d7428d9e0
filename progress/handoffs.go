//go:build !race

package progress

// handOffs has work to do only under the race detector.
type handOffs struct{}

func (handOffs) release() {}
func (handOffs) acquire() {}
