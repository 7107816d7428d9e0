package endpoint

import (
	"errors"
	"unsafe"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
)

// port is one fi_endpoint, with the buffers and addresses that are its alone.
// Its CQ and AV close with it, so no completion or address outlives it.
type port struct {
	lease *Lease
	ep    *fabric.Endpoint
	undo  actors.Undo
	stamp uint32 // tells its routes from those of a port that it replaced

	pool []byte
	desc fabric.Desc

	addresses queue.Table[*address]
	byName    map[string]*address
	targets   []*address // of each operation in flight
}

// address is an entry in a port's AV. It stays while a route or an operation needs it.
type address struct {
	name     string
	addr     fabric.Addr
	slot     uint32
	routes   int
	inFlight int
}

type portOptions struct {
	fabric.EndpointOptions
	completions int
	poolSize    int
	// closeThrough, if set, wraps the closing of the fi_endpoint.
	closeThrough func(closeEndpoint func() error) error
}

func (p *port) open(r *rail, o portOptions) (err error) {
	e := r.endpoint
	defer func() {
		if err != nil {
			err = errors.Join(err, p.undo.Unwind())
		}
	}()
	e.lastStamp++
	p.stamp, p.byName, p.targets = e.lastStamp, make(map[string]*address), make([]*address, o.Ops)
	if p.lease, err = e.resources.Lend(r.index, o.completions); err != nil {
		return err
	}
	p.undo.Push(func() error { return e.resources.TakeBack(p.lease) })
	if o.poolSize > 0 {
		if p.pool, err = fabric.AllocPages(o.poolSize); err != nil {
			return err
		}
		p.undo.Push(func() error { fabric.FreePages(p.pool); return nil })
	}

	// The pool's region needs the endpoint in order to open. It closes after it,
	// with its receives gone, unless the provider makes it the endpoint's child.
	unregister := func() error { return nil }
	p.undo.Push(func() error { return unregister() })
	if p.ep, err = p.lease.Domain.OpenEndpoint(p.lease.AV, p.lease.CQ, o.EndpointOptions); err != nil {
		return err
	}
	if o.closeThrough != nil {
		p.undo.Push(func() error { return o.closeThrough(p.ep.Close) })
	} else {
		p.undo.Push(p.ep.Close)
	}
	if !e.traits.LocalMR || p.pool == nil {
		return nil
	}
	desc, undo, err := e.resources.RegisterPool(p.lease, p.ep, p.pool)
	if err != nil {
		return err
	}
	if p.desc = desc; e.traits.EndpointMR {
		p.undo.Push(undo)
	} else {
		unregister = undo
	}
	return nil
}

func (p *port) buffer(offset, size int) fabric.Buffer {
	return fabric.Buffer{Addr: unsafe.Pointer(&p.pool[offset]), Len: size, Desc: p.desc}
}

func (p *port) resolve(route *wire.Route) (*address, error) {
	if route.Stamp == p.stamp {
		return p.addresses.Get(route.Slot), nil
	}
	a := p.byName[route.Address]
	if a == nil {
		addr, err := p.lease.AV.Insert([]byte(route.Address))
		if err != nil {
			return nil, err
		}
		a = &address{name: route.Address, addr: addr}
		a.slot, p.byName[a.name] = p.addresses.Add(a), a
	}
	a.routes++
	route.Slot, route.Stamp = a.slot, p.stamp
	return a, nil
}

func (p *port) forget(route *wire.Route) {
	if route.Stamp == p.stamp {
		a := p.addresses.Get(route.Slot)
		a.routes--
		p.removeIfUnused(a)
	}
}

// posted notes the outcome of posting op to an address, and translates it for package wire.
func (p *port) posted(op int, to *address, err error) error {
	if err == nil {
		p.targets[op] = to
		to.inFlight++
	}
	return translate(err)
}

func translate(err error) error {
	if errno, ok := err.(fabric.Errno); ok && errno == fabric.ErrAgain { //nolint:errorlint // never wrapped, and on the hot path
		return wire.ErrAgain
	}
	return err
}

// completed tells whether op was in flight to some address.
func (p *port) completed(op int) bool {
	a := p.targets[op]
	if a == nil {
		return false
	}
	p.targets[op] = nil
	a.inFlight--
	p.removeIfUnused(a)
	return true
}

func (p *port) removeIfUnused(a *address) {
	// An address that the provider will not let go stays, for whoever needs it next.
	if a.routes+a.inFlight == 0 && p.lease.AV.Remove(a.addr) == nil {
		delete(p.byName, a.name)
		p.addresses.Take(a.slot)
	}
}

// receives keeps a range of a port's operations posted as plain receives.
type receives struct {
	port  *port
	first int
	count int
	size  int // of each one's buffer, at the start of the pool
	spent []int
}

func (r *receives) start(p *port, first, count, size int) error {
	*r = receives{port: p, first: first, count: count, size: size}
	for op := first + count - 1; op >= first; op-- {
		r.spent = append(r.spent, op)
	}
	return r.repost()
}

func (r *receives) has(op int) bool { return op >= r.first && op < r.first+r.count }

func (r *receives) repost() error {
	for last := len(r.spent) - 1; last >= 0; last-- {
		op := r.spent[last]
		err := translate(r.port.ep.Recv(op, r.port.buffer((op-r.first)*r.size, r.size)))
		if errors.Is(err, wire.ErrAgain) {
			return nil
		} else if err != nil {
			return err
		}
		r.spent = r.spent[:last]
	}
	return nil
}
