// Package domain holds the domain actor: the owner of a device's fabrics, fi_domains,
// completion queues, registrations and keys, and of the one thread on which it and all its
// children run. Package supervisor spawns it, and its child, the endpoint, calls it for a
// transport and for registrations.
//
// Read domain.go first, for what is opened. turn.go is what happens in each turn, and
// registry.go and share.go keep memory registered. probe.go tries a NIC before any domain uses
// it.
//
// This package is part of weft's engine, and not a supported API.
package domain

import (
	"github.com/weft/weft/actors"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/gpu"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/msg"
	"github.com/weft/weft/internal/transport/ofi"
	"github.com/weft/weft/internal/transport/rdm"
	"github.com/weft/weft/internal/transport/rings"
	"github.com/weft/weft/progress"
)

// Config describes a domain.
type Config struct {
	endpoint.Config
	NICs []*fabric.NIC // one for each rail; none for shared memory
	CPUs []int         // near the NICs
	GPU  *gpu.Driver   // set if DeviceMemory is
	// NoDeviceMemory says why GPU memory cannot be registered, if it cannot.
	NoDeviceMemory error
	OnlyDMABuf     bool // GPU memory can be registered as a DMA-BUF, but not by its address
}

// OverSharedMemory tells whether the domain needs nothing of libfabric.
func (c *Config) OverSharedMemory() bool { return len(c.NICs) == 0 }

// Domain is a handle on a domain actor.
type Domain struct {
	config   Config
	engine   *progress.Engine
	endpoint *endpoint.Endpoint
	ref      *actors.Ref

	undo  actors.Undo
	rails []rail
	queues
	*registry
}

// rail is where a NIC's endpoints are opened. Pieces and packets usually share one place. On
// the efa fabric packets get their own, because a closing data endpoint can keep its fi_domain
// locked for seconds, which would stop the heartbeats.
type rail struct{ pieces, packets place }

// place is an fi_domain, and the fabric that it was opened on.
type place struct {
	fabric *fabric.Fabric
	domain *fabric.Domain
}

// Spawn starts a domain as a child of parent. It opens on its own thread, and
// its endpoint's first caller waits for that.
func Spawn(parent *actors.Context, c Config) (*Domain, error) {
	c.SharedMemory = c.OverSharedMemory()
	c.Pins = !c.SharedMemory && c.NICs[0].Traits.Pins
	d := &Domain{config: c}
	engine, err := progress.Start(progress.Config{Mode: c.Settings.Progress, CPUs: c.CPUs,
		Software: !c.Pins, Panicked: func(err error) { d.endpoint.Fail(err) }})
	if err != nil {
		return nil, err
	}
	d.engine, d.registry, d.endpoint = engine, newRegistry(c), endpoint.New(c.Config, d, engine)
	if d.ref, err = parent.Spawn("domain", domainActor{d}, actors.SpawnOptions{Dispatcher: engine.Dispatcher()}); err != nil {
		engine.Quit()
		<-engine.Ended()
		return nil, err
	}
	return d, nil
}

// Ref returns the domain's actor.
func (d *Domain) Ref() *actors.Ref { return d.ref }

// Endpoint returns what listens and dials.
func (d *Domain) Endpoint() *endpoint.Endpoint { return d.endpoint }

// Ended is closed when the domain's thread has ended, just after its actor.
func (d *Domain) Ended() <-chan struct{} { return d.engine.Ended() }

type domainActor struct{ *Domain }

func (d domainActor) Receive(c *actors.Context, message actors.Message) {
	switch message := message.(type) {
	case actors.Started:
		err := d.open()
		if err == nil {
			_, err = c.Spawn("endpoint", d.endpoint.Actor(), actors.SpawnOptions{})
		}
		if err != nil {
			c.Fail(err)
		}
	case actors.ChildStopped:
		// A domain is of no use without its endpoint, so the two restart as one.
		c.Fail(message.Err)
	}
}

func (d *Domain) open() error {
	d.watch = fabric.NewWatch()
	d.undo.Push(func() error { d.watch.Free(); return nil })
	for _, nic := range d.config.NICs {
		opened, err := d.openPlace(nic)
		r := rail{opened, opened}
		if err == nil && nic.Traits.Mediated {
			r.packets, err = d.openPlace(nic)
		}
		if err != nil {
			return err
		}
		d.rails = append(d.rails, r)
	}
	d.undo.Push(d.closeRegistrations)
	return nil
}

// openPlace opens a fabric of its own for each fi_domain, because enabling an efa endpoint
// closes part of the fabric that it is on.
func (d *Domain) openPlace(nic *fabric.NIC) (p place, err error) {
	if p.fabric, err = nic.Open(); err != nil {
		return p, err
	}
	d.undo.Push(p.fabric.Close)
	if p.domain, err = p.fabric.OpenDomain(); err == nil {
		d.undo.Push(p.domain.Close)
	}
	return p, err
}

func (d domainActor) Drain(c *actors.Context) { c.Finish() }

func (d domainActor) Release(cause error) {
	defer d.engine.Quit()
	if err := d.undo.Unwind(); err != nil {
		d.config.Log.Warn("close the domain: " + err.Error())
	}
	d.endpoint.DomainEnded(cause)
}

// OpenTransport opens the transport that suits the domain's NICs.
func (d *Domain) OpenTransport(events transport.Events) (transport.Transport, error) {
	c := &d.config
	if c.OverSharedMemory() {
		return rings.Open(events)
	}
	open := rdm.Open
	if d.traits.Dials {
		open = msg.Open
	}
	return open(ofi.Config{Domain: d, NICs: c.NICs, Events: events, Wake: d.engine.Wake,
		Tagged: c.Settings.Protocol == config.ProtocolSendRecv, DeviceMemory: c.DeviceMemory, Whole128: c.Whole128})
}

// Starved is [fabric.Starved] for the endpoint, which knows nothing of libfabric.
func (d *Domain) Starved() error { return fabric.Starved() }

// Lend opens a completion queue on a rail.
func (d *Domain) Lend(rail int, carries ofi.Cargo, completions int) (*ofi.Lease, error) {
	in := d.rails[rail].pieces
	if carries == ofi.Packets {
		in = d.rails[rail].packets
	}
	cq, err := in.domain.OpenCQ(completions)
	if err != nil {
		return nil, err
	}
	return &ofi.Lease{Rail: rail, Fabric: in.fabric, Domain: in.domain, CQ: cq}, nil
}

// TakeBack closes what Lend opened.
func (d *Domain) TakeBack(lease *ofi.Lease) error { return lease.CQ.Close() }
