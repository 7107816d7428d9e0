package rdm

import (
	"errors"
	"unsafe"

	"github.com/weft/weft/internal/base/unwind"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/ofi"
)

// endpoint is one fi_endpoint, with the buffers and addresses that are its alone.
// Its CQ and AV close with it, so no completion or address outlives it.
type endpoint struct {
	rail  *rail
	lease *ofi.Lease
	av    *fabric.AV
	ep    *fabric.Endpoint
	undo  unwind.Stack

	pool []byte
	desc fabric.Desc

	byName   map[string]*address // nil once it is going to close
	targets  []*address          // the address of each operation in flight
	receives receives
}

// address is an entry in an endpoint's AV. It stays while a route or an operation needs it.
type address struct {
	endpoint *endpoint
	name     string
	addr     fabric.Addr
	routes   int
	inFlight int
}

// route is a remote endpoint, and how a local one last resolved it.
type route struct {
	name     string
	resolved *address
}

type endpointOptions struct {
	fabric.EndpointOptions
	carries     ofi.Cargo
	completions int
	poolSize    int
	// closeThrough, if set, wraps the closing of the fi_endpoint.
	closeThrough func(closeEndpoint func() error) error
}

func (e *endpoint) open(r *rail, o endpointOptions) (err error) {
	t := r.transport
	defer func() {
		if err != nil {
			err = errors.Join(err, e.undo.Unwind())
		}
	}()
	e.rail, e.byName, e.targets = r, make(map[string]*address), make([]*address, o.Ops)
	if e.lease, err = t.Domain.Lend(r.index, o.carries, o.completions); err != nil {
		return err
	}
	e.undo.Push(func() error { return t.Domain.TakeBack(e.lease) })
	if e.av, err = e.lease.Domain.OpenAV(); err != nil {
		return err
	}
	e.undo.Push(e.av.Close)
	if e.pool, err = fabric.AllocPages(o.poolSize); err != nil {
		return err
	}
	e.undo.Push(func() error { fabric.FreePages(e.pool); return nil })

	// The pool's region needs the endpoint in order to open. It closes after it,
	// with its receives gone, unless the provider makes it the endpoint's child.
	unregister := func() error { return nil }
	e.undo.Push(func() error { return unregister() })
	if e.ep, err = e.lease.Domain.OpenEndpoint(e.av, e.lease.CQ, o.EndpointOptions); err != nil {
		return err
	}
	if o.closeThrough != nil {
		e.undo.Push(func() error { return o.closeThrough(e.ep.Close) })
	} else {
		e.undo.Push(e.ep.Close)
	}
	if !t.nic.LocalMR {
		return nil
	}
	desc, undo, err := t.Domain.RegisterPool(e.lease, e.ep, e.pool)
	if err != nil {
		return err
	}
	if e.desc = desc; t.nic.EndpointMR {
		e.undo.Push(undo)
	} else {
		unregister = undo
	}
	return nil
}

func (e *endpoint) buffer(offset, size int) fabric.Buffer {
	return fabric.Buffer{Addr: unsafe.Pointer(&e.pool[offset]), Len: size, Desc: e.desc}
}

func (e *endpoint) resolve(to *route) (*address, error) {
	if a := to.resolved; a != nil && a.endpoint == e {
		return a, nil
	}
	return e.insert(to)
}

func (e *endpoint) insert(to *route) (*address, error) {
	a := e.byName[to.name]
	if a == nil {
		addr, err := e.av.Insert([]byte(to.name))
		if err != nil {
			return nil, err
		}
		a = &address{endpoint: e, name: to.name, addr: addr}
		e.byName[a.name] = a
	}
	a.routes++
	to.resolved = a
	return a, nil
}

func (r *route) forget() {
	if a := r.resolved; a != nil {
		r.resolved = nil
		a.routes--
		a.removeIfUnused()
	}
}

// posted notes the outcome of posting op to an address.
func (e *endpoint) posted(op int, to *address, err error) error {
	if err != nil {
		return ofi.Translate(err)
	}
	e.targets[op] = to
	to.inFlight++
	return nil
}

// completed notes the end of op, and tells whether it was in flight.
func (e *endpoint) completed(op int) bool {
	a := e.targets[op]
	if a == nil {
		return false
	}
	e.targets[op] = nil
	if a.inFlight--; a.routes == 0 {
		a.removeIfUnused()
	}
	return true
}

func (a *address) removeIfUnused() {
	// An address that the provider will not let go stays, for whoever needs it next.
	if e := a.endpoint; a.routes+a.inFlight == 0 && e.byName != nil && e.av.Remove(a.addr) == nil {
		delete(e.byName, a.name)
	}
}

// receives is a range of an endpoint's operations that are kept posted as plain receives.
type receives struct {
	first, count int
	size         int // of each one's buffer, at the start of the pool
	spent        []int32
	stuck        bool // the provider would not take them all
}

func (r *receives) has(op int) bool { return uint(op-r.first) < uint(r.count) }

func (e *endpoint) startReceives(first, count, size int) error {
	e.receives = receives{first: first, count: count, size: size}
	for op := range count {
		e.receives.spent = append(e.receives.spent, int32(first+op))
	}
	return e.postReceives()
}

func (e *endpoint) postReceives() error {
	r := &e.receives
	posted, err := e.ep.RecvEach(r.spent, r.first, e.buffer(0, r.size))
	r.spent = r.spent[:copy(r.spent, r.spent[posted:])]
	if r.stuck = errors.Is(ofi.Translate(err), transport.ErrAgain); r.stuck {
		return nil
	}
	return err
}
