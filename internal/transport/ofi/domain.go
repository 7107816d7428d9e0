// Package ofi has what the two transports on libfabric, rdm and msg, share. domain.go is how they
// borrow queues and registrations from package domain, which implements [Domain]. length.go is how
// a receiver learns the length of a write.
package ofi

import (
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
)

// Config is what a transport on libfabric is made from.
type Config struct {
	Domain Domain
	NICs   []*fabric.NIC // one for each rail
	Events transport.Events

	Tagged       bool // see [transport.Traits]
	DeviceMemory bool // pieces may be in GPU memory
	Whole128     bool // each aligned 128 bytes of a piece must land whole
	// Wake has Step called soon. It is safe from any goroutine.
	Wake func()
}

// Domain is the domain actor, as a transport sees it. The domain opens, polls and
// closes the completion queues, and keeps the callers' memory registered.
//
// Only Watch and Unwatch need the turn. The rest may also be called from a
// goroutine that is replacing a port.
type Domain interface {
	// Lend opens what an endpoint, or a set of connections, needs on a rail.
	// TakeBack closes it, after those.
	Lend(rail int, carries Cargo, completions int) (*Lease, error)
	TakeBack(*Lease) error

	// Watch has a lease's queue polled until Unwatch. handle gets each batch of
	// completions, or the error of a queue that has broken.
	Watch(lease *Lease, carries Cargo, handle func([]fabric.Completion, error))
	Unwatch(*Lease)

	// Attach registers the callers' memory, now and from now on, for a rail's pieces.
	// ep matters only where regions belong to an endpoint. Detach calls closeEndpoint,
	// and closes the regions that cannot outlive the endpoint.
	Attach(lease *Lease, ep *fabric.Endpoint)
	Detach(rail int, closeEndpoint func() error) error

	// RegisterPool registers a transport's own buffers, and returns how to undo that.
	RegisterPool(lease *Lease, ep *fabric.Endpoint, pool []byte) (fabric.Desc, func() error, error)
}

// Lease is a completion queue, and the fi_domain that it is in.
type Lease struct {
	Rail   int
	Fabric *fabric.Fabric
	Domain *fabric.Domain
	CQ     *fabric.CQ
}

// Cargo is what a queue reports on. The domain reads a queue less often while
// nothing of its kind is expected.
type Cargo uint8

// A queue may carry both.
const (
	Packets Cargo = 1 << iota
	Pieces
)

// Buffer returns a piece's memory in the terms of package fabric.
func Buffer(piece transport.Piece) fabric.Buffer {
	return fabric.Buffer{Addr: piece.Data, Len: int(piece.Length), Desc: fabric.Desc(piece.Desc)}
}

// Translate turns the error of a post into the terms of package transport.
func Translate(err error) error {
	if errno, ok := err.(fabric.Errno); ok && errno == fabric.ErrAgain { //nolint:errorlint // never wrapped, and on the hot path
		return transport.ErrAgain
	}
	return err
}
