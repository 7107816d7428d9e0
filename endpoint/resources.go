package endpoint

import "github.com/weft/weft/internal/fabric"

// Resources is what the domain owns and hands down.
type Resources interface {
	// Lend opens what one fi_endpoint needs on a rail. TakeBack closes it, after the endpoint.
	Lend(rail, completions int) (*Lease, error)
	TakeBack(*Lease) error

	// Attach makes an endpoint the one that a rail's regions serve. Detach closes
	// it through closeEndpoint, and the regions that cannot outlive it.
	Attach(rail int, lease *Lease, ep *fabric.Endpoint)
	Detach(rail int, closeEndpoint func() error) error

	// RegisterPool registers an endpoint's own buffers, and returns how to undo that.
	RegisterPool(lease *Lease, ep *fabric.Endpoint, pool []byte) (fabric.Desc, func() error, error)
	// Register finds or makes a registration. Where NICs pin memory it is called
	// outside the turn, as is Registration.Release.
	Register(Memory) (Registration, error)
	CacheCounts() (hits, misses uint64)
}

// Lease is an fi_domain, and an AV and a CQ that serve one fi_endpoint.
type Lease struct {
	Domain *fabric.Domain
	AV     *fabric.AV
	CQ     *fabric.CQ
}

// Registration is one hold on registered memory.
type Registration interface {
	// On returns the region that serves a rail's present data endpoint.
	On(rail int) (*fabric.MR, error)
	Release() error
}
