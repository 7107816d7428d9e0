package endpoint

import (
	"fmt"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

// Memory is a range to register.
type Memory struct {
	Addr, Size uintptr
	Device     bool           // it is on a GPU
	DMABuf     *fabric.DMABuf // the descriptor stays the caller's
	ReadOnly   bool           // it is only sent from
}

// Region is a handle on registered memory. It serves every connection of its
// domain. Requests name it by its ID.
type Region struct {
	endpoint     *Endpoint
	id           uint32
	owner        uint64
	memory       Memory
	registration Registration // nil for an empty range

	// The rest belongs to the turn.
	uses     int   // buffers of pending requests
	user     *Conn // of those, unless shared
	shared   bool
	released bool
	unused   chan struct{} // closed with the last use, while a fence waits
}

var errDomainStopped = &wire.Error{Kind: wire.Stopped, Cause: "the domain has stopped"}

// Register registers memory with the connection's domain. Pinning can take
// seconds, so it happens on the caller's thread and outside the turn. The rest
// is too brief to be worth a message, and takes the turn.
func (c *Conn) Register(m Memory) (*Region, error) {
	e := c.endpoint
	r := &Region{endpoint: e, owner: c.owner, memory: m}
	var err error
	register := func() {
		if m.Size > 0 {
			r.registration, err = e.resources.Register(m)
		}
	}
	if e.traits.Pins {
		if register(); err != nil {
			return nil, err
		}
	}
	ran := e.engine.Do(func() {
		if e.regions.full() {
			err = &wire.Error{Kind: wire.Fabric, Cause: fmt.Sprintf("a domain has at most %d regions", maxNumbered)}
		} else if !e.traits.Pins {
			register()
		}
		if err == nil {
			r.id = e.regions.add(r)
		}
	})
	if ran && err == nil {
		return r, nil
	}
	if e.traits.Pins {
		r.unregister()
	}
	if err == nil {
		err = errDomainStopped
	}
	return nil, err
}

// ID returns the number by which requests name the region. It is never 0.
func (r *Region) ID() uint32 { return r.id }

// OnDevice tells whether the memory is on a GPU.
func (r *Region) OnDevice() bool { return r.memory.Device }

// Release is the fence: when it returns, nothing touches the memory through
// this handle. Connections with requests pending on it are aborted.
func (r *Region) Release() {
	e := r.endpoint
	mine := false
	var unused chan struct{}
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
	case mine && e.traits.Pins:
		r.unregister()
	}
}

// fence removes the region, or returns a channel that tells when that can be done.
func (r *Region) fence() chan struct{} {
	const cause = "memory was deregistered with requests pending"
	e := r.endpoint
	if r.uses > 0 && !r.shared {
		r.user.abort(wire.Closed, cause)
	}
	for token := uint32(0); r.uses > 0 && r.shared && token < e.requests.Limit(); token++ {
		if request := e.requests.Get(token); request != nil && r.usedBy(request) {
			e.conns.get(request.Connection).abort(wire.Closed, cause)
		}
	}
	if r.uses > 0 {
		r.unused = make(chan struct{})
	} else {
		r.remove()
	}
	return r.unused
}

func (r *Region) usedBy(request *progress.Request) bool {
	for _, b := range request.Buffers[:request.Count] {
		if b.Region == r.id {
			return true
		}
	}
	return false
}

func (r *Region) remove() {
	e := r.endpoint
	e.regions.remove(r.id)
	if !e.traits.Pins {
		r.unregister()
	}
	if e.config.Transient && e.conns.len()+e.regions.len() == 0 {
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

// refusal returns why a buffer cannot be used through r, which may be nil.
func (r *Region) refusal(b *progress.Buffer, op progress.Op) string {
	if r == nil || r.released {
		return "a buffer's memory handle is not registered with this domain"
	}
	m := &r.memory
	if offset := uintptr(b.Data) - m.Addr; offset > m.Size || uintptr(b.Size) > m.Size-offset {
		return fmt.Sprintf("a buffer of %d bytes at %#x lies outside its registered %d bytes at %#x", b.Size, uintptr(b.Data), m.Size, m.Addr)
	}
	if m.ReadOnly && op != progress.Send {
		return "a receive buffer is registered only for sending"
	}
	return ""
}

func (r *Region) use(c *Conn) {
	if r.uses++; r.uses == 1 {
		r.user, r.shared = c, false
	} else if r.user != c {
		r.shared = true
	}
}

func (r *Region) unuse() {
	if r.uses--; r.uses == 0 && r.unused != nil {
		close(r.unused)
	}
}
