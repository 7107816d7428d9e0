package endpoint

import (
	"github.com/weft/weft/internal/transfer"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

// A medium carries an endpoint's packets and pieces: libfabric does, or the
// rings between the Go library's processes on one host.
type medium interface {
	wire.Network
	transfer.Network

	open(*rail) error
	close(*rail) error
	// addresses returns a rail's two. That for data is empty while it cannot be reopened.
	addresses(*rail) (frames, data string)

	// These pass on what has arrived or ended, and tell whether anything has.
	pollFrames() bool
	pollData() bool
	// arm is as progress.Worker's Arm.
	arm(fds []int) ([]int, progress.Rest)
}
