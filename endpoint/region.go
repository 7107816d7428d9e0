package endpoint

import (
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/wire"
)

// Memory is a range to register.
type Memory struct {
	Addr, Size uintptr
	Device     bool    // it is on a GPU
	DMABuf     *DMABuf // nil: register by address
	ReadOnly   bool    // it is only sent from
}

// DMABuf names GPU memory by a descriptor, which stays the caller's.
type DMABuf struct {
	FD     int
	Offset uint64 // of Memory.Addr within the DMA-BUF
}

// Region is a handle on registered memory. It serves every connection of its
// domain. Requests name it by its ID.
type Region struct {
	endpoint     *Endpoint
	id           uint32
	owner        uint64
	registration Registration // nil for an empty range, and in shared memory

	// The rest belongs to the turn.
	flow     flow.Region
	released bool
}

var errDomainStopped = &wire.Error{Kind: wire.Stopped, Cause: "the domain has stopped"}

// Register registers memory with the connection's domain. Pinning can take seconds, so it
// happens on the caller's thread and outside the turn. Adding the region to the hub is too
// brief to be worth an actor message, so the caller takes the turn for that.
func (c *Conn) Register(m Memory) (*Region, error) {
	e := c.endpoint
	r := &Region{endpoint: e, owner: c.owner, flow: flow.Region{Addr: m.Addr, Size: m.Size, Device: m.Device, ReadOnly: m.ReadOnly}}
	var err error
	register := func() {
		if m.Size == 0 || e.config.SharedMemory {
			return
		}
		if r.registration, err = e.domain.Register(m); err == nil {
			r.flow.Keys = r.registration.Keys()
		}
	}
	if e.pins() {
		if register(); err != nil {
			return nil, err
		}
	}
	ran := e.engine.Do(func() {
		if !e.pins() {
			register()
		}
		if err != nil {
			return
		}
		if r.id, err = e.hub.AddRegion(&r.flow); err == nil {
			e.regions[r] = struct{}{}
		} else if !e.pins() {
			r.unregister()
		}
	})
	if ran && err == nil {
		return r, nil
	}
	if e.pins() {
		r.unregister()
	}
	if err == nil {
		err = errDomainStopped
	}
	return nil, err
}

// ID returns the number by which requests name the region. It is never 0.
func (r *Region) ID() uint32 { return r.id }

// pins tells whether the NICs pin memory. Registering is then slow, and is done outside the
// turn.
func (e *Endpoint) pins() bool { return e.config.Pins }

// Release deregisters the memory, and is how NCCL's abort begins. Connections with requests
// pending on the region are aborted. When it returns, nothing touches the memory through this
// handle.
func (r *Region) Release() {
	e := r.endpoint
	mine := false
	var unused <-chan struct{}
	ran := e.engine.Do(func() {
		if mine = !r.released; mine {
			r.released = true
			unused = r.fence()
		}
	})
	if ran && unused != nil {
		e.await(unused)
		ran = e.engine.Do(r.remove)
	}
	switch {
	case !ran:
		<-e.ref.Done() // the domain closes what is left
	case mine && e.pins():
		r.unregister()
	}
}

// fence removes the region if nothing uses it. Otherwise it returns a channel that is closed once
// the region can be removed. [flow.Hub.Fence] aborts the connections that use it.
func (r *Region) fence() <-chan struct{} {
	e := r.endpoint
	unused := e.hub.Fence(&r.flow)
	if unused == nil {
		r.remove()
	}
	e.hub.SendDue()
	return unused
}

func (r *Region) remove() {
	e := r.endpoint
	delete(e.regions, r)
	if !e.pins() {
		r.unregister()
	}
	if e.config.Transient && len(e.conns)+len(e.regions) == 0 {
		e.ref.Tell(unused{})
	}
}

// unregister only logs a failure, since NCCL gives up its clean-up at an error.
func (r *Region) unregister() {
	if r.registration == nil {
		return
	}
	if err := r.registration.Release(); err != nil {
		r.endpoint.config.Log.Warn("deregister memory: " + err.Error())
	}
}
