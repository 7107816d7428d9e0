package weft

import (
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/stats"
)

// A tree is a supervisor.Runtime, the root of the actors. That package needs
// libfabric, so only tree_cgo.go imports it, and the rest of this package builds
// without cgo as it stands.
type tree interface {
	Listen(owner uint64, device int) (*endpoint.Listener, error)
	Dial(owner uint64, device int, handle []byte, o endpoint.DialOptions) (*endpoint.Conn, error)
	CheckGPUMemory(address, size uintptr) error
	Snapshot(detailed bool) stats.Runtime
	Stop() error
}

// sharedMemory is the index of the device that reaches this host's other processes.
const sharedMemory = -1
