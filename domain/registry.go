package domain

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/mr"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/ofi"
	"github.com/weft/weft/internal/wire"
)

// registry is a domain's registrations, their cache and their keys. It is the
// one part of a domain with locks, because memory is pinned outside the turn.
type registry struct {
	config Config
	traits fabric.Traits

	// pinning is locked for reading while a region opens or closes, and for writing while a rail's
	// data endpoint, to which regions may be bound, is attached or detached.
	pinning sync.RWMutex
	targets [transport.MaxRails]target
	closed  bool

	mu           sync.Mutex // never held during a call into libfabric
	cache        mr.Cache[*registration]
	keys         *mr.Keys
	live         map[*registration]struct{}
	shares       map[*share]struct{}
	hits, misses uint64
}

// target is what a rail's regions are opened in.
type target struct {
	domain *fabric.Domain
	ep     *fabric.Endpoint
}

// registration is one range, registered on each rail. A region that closed with
// its data endpoint is opened again with the next.
type registration struct {
	memory  fabric.Memory
	regions [transport.MaxRails]region
}

type region struct {
	*fabric.MR
	key uint64 // from the pool
}

// The kinds of memory that the cache keeps apart.
const (
	hostMemory = iota
	readOnlyMemory
	deviceMemory
	dmaBufMemory
)

func newRegistry(c Config) *registry {
	r := &registry{config: c, live: map[*registration]struct{}{}, shares: map[*share]struct{}{}}
	if !c.OverSharedMemory() {
		r.traits = c.NICs[0].Traits
	}
	r.keys = mr.NewKeys(r.traits.KeySize)
	return r
}

// Register finds or makes a registration.
func (r *registry) Register(m endpoint.Memory) (endpoint.Registration, error) {
	r.pinning.RLock()
	defer r.pinning.RUnlock()
	if r.closed {
		return nil, &wire.Error{Kind: wire.Stopped, Cause: "the domain has stopped"}
	}
	wanted := mr.Range{Start: m.Addr, Size: m.Size, Kind: kindOf(m)}
	s := &share{registry: r, cached: r.find(wanted)}
	if s.cached == nil {
		made, err := r.make(m)
		if err != nil {
			return nil, err
		}
		s.cached = r.insert(wanted, made)
	}
	for rail := range r.config.NICs {
		s.readKey(rail)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shares[s] = struct{}{}
	return s, nil
}

// make registers a range on each rail that has a data endpoint.
func (r *registry) make(m endpoint.Memory) (*registration, error) {
	made, err := r.describe(m)
	if err != nil {
		return nil, err
	}
	for rail := range r.config.NICs {
		if r.targets[rail].domain == nil {
			continue
		}
		if made.regions[rail], err = r.openRegion(r.targets[rail], made.memory); err != nil {
			return nil, &wire.Error{Kind: wire.Fabric, Err: errors.Join(err, r.close(made))}
		}
	}
	return made, nil
}

func (r *registry) insert(wanted mr.Range, made *registration) *mr.Ref[*registration] {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live[made] = struct{}{}; r.config.Settings.MRCache {
		return r.cache.Insert(wanted, made)
	}
	return r.cache.InsertPrivate(wanted, made)
}

func kindOf(m endpoint.Memory) uint8 {
	switch {
	case m.Device && m.DMABuf != nil:
		return dmaBufMemory
	case m.Device:
		return deviceMemory
	case m.ReadOnly:
		return readOnlyMemory
	}
	return hostMemory
}

// find returns a cached registration that covers a range, or nil. It passes over one that lacks
// a region on some rail. That happens when a data endpoint is replaced, and the registration's
// remaining users reopen only their own parts of it.
func (r *registry) find(wanted mr.Range) *mr.Ref[*registration] {
	r.mu.Lock()
	defer r.mu.Unlock()
	found, ok := r.cache.Acquire(wanted)
	for rail := 0; ok && rail < len(r.config.NICs); rail++ {
		if ok = r.targets[rail].domain == nil || found.Value().regions[rail].MR != nil; !ok {
			r.cache.Release(found)
		}
	}
	if !ok {
		r.misses++
		return nil
	}
	r.hits++
	return found
}

// describe returns a registration that has no region yet.
func (r *registry) describe(m endpoint.Memory) (*registration, error) {
	made := &registration{memory: fabric.Memory{Start: m.Addr, Size: m.Size}}
	if m.ReadOnly {
		made.memory.Access = fabric.AccessSource
	}
	if !m.Device {
		return made, nil
	}
	if !r.config.DeviceMemory {
		return nil, &wire.Error{Kind: wire.BadArgument, Err: r.config.NoDeviceMemory,
			Cause: fmt.Sprintf("cannot register GPU memory on %s, which offers only host memory", r.config.NICs[0].Name)}
	}
	var err error
	made.memory.Iface = r.config.GPU.Iface()
	if made.memory.Device, err = r.config.GPU.Locate(m.Addr); err != nil {
		return nil, &wire.Error{Kind: wire.BadArgument, Err: err}
	}
	if m.DMABuf != nil {
		// The caller closes its descriptor, and the region may have to be opened again.
		fd, err := unix.FcntlInt(uintptr(m.DMABuf.FD), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return nil, &wire.Error{Kind: wire.BadArgument, Cause: fmt.Sprintf("keep DMA-BUF descriptor %d", m.DMABuf.FD), Err: err}
		}
		made.memory.DMABuf = &fabric.DMABuf{FD: fd, Offset: m.DMABuf.Offset}
	} else if r.config.OnlyDMABuf {
		exported, err := r.config.GPU.Export(made.memory.Device, m.Addr, m.Size)
		if err != nil {
			return nil, &wire.Error{Kind: wire.Fabric, Cause: "export GPU memory as a DMA-BUF", Err: err}
		}
		made.memory.DMABuf = &exported
	}
	return made, nil
}

// openRegion takes a fresh key each time, so that a write meant for an earlier
// data endpoint can never land through a later one.
func (r *registry) openRegion(in target, m fabric.Memory) (opened region, err error) {
	if !r.traits.ProviderKeys {
		r.mu.Lock()
		opened.key, err = r.keys.Take()
		r.mu.Unlock()
		if err != nil {
			return region{}, fmt.Errorf("register %d bytes: %w", m.Size, err)
		}
	}
	if opened.MR, err = in.domain.Register(m, opened.key, in.ep); err != nil {
		return region{}, errors.Join(err, r.closeRegion(&opened))
	}
	return opened, nil
}

func (r *registry) closeRegion(closing *region) (err error) {
	if closing.MR != nil {
		err = closing.Close()
	}
	if closing.key != 0 {
		r.mu.Lock()
		r.keys.Return(closing.key)
		r.mu.Unlock()
	}
	*closing = region{}
	return err
}

func (r *registry) close(closing *registration) (err error) {
	for rail := range r.config.NICs {
		err = errors.Join(err, r.closeRegion(&closing.regions[rail]))
	}
	if dmaBuf := closing.memory.DMABuf; dmaBuf != nil {
		closing.memory.DMABuf = nil
		err = errors.Join(err, unix.Close(dmaBuf.FD))
	}
	return err
}

// RegisterPool registers an endpoint's own buffers.
func (r *registry) RegisterPool(lease *ofi.Lease, ep *fabric.Endpoint, pool []byte) (fabric.Desc, func() error, error) {
	opened, err := r.openRegion(target{lease.Domain, ep}, fabric.Memory{
		Start: uintptr(unsafe.Pointer(&pool[0])), Size: uintptr(len(pool)), Access: fabric.AccessSource | fabric.AccessSink})
	if err != nil {
		return 0, nil, err
	}
	return opened.Desc(), func() error { return r.closeRegion(&opened) }, nil
}

// Attach makes an endpoint the one that a rail's regions serve, and registers again the memory
// whose regions closed with the previous endpoint.
func (r *registry) Attach(lease *ofi.Lease, ep *fabric.Endpoint) {
	// Where regions outlive endpoints, a replacement need not wait for any pinning.
	if r.targets[lease.Rail].domain != nil {
		return
	}
	r.pinning.Lock()
	defer r.pinning.Unlock()
	r.targets[lease.Rail] = target{lease.Domain, ep}
	for s := range r.shares {
		if err := s.reopen(lease.Rail); err != nil {
			r.config.Log.Warn("register memory again: " + err.Error())
		}
		s.readKey(lease.Rail)
	}
}

// Detach closes a rail's data endpoint, and the regions that cannot outlive it.
func (r *registry) Detach(rail int, closeEndpoint func() error) (err error) {
	if !r.traits.EndpointMR {
		return closeEndpoint()
	}
	r.pinning.Lock()
	defer r.pinning.Unlock()
	r.targets[rail] = target{}
	for closing := range r.live {
		err = errors.Join(err, r.closeRegion(&closing.regions[rail]))
	}
	return errors.Join(err, closeEndpoint())
}

// closeRegistrations closes those that their users never released.
func (r *registry) closeRegistrations() (err error) {
	r.pinning.Lock()
	defer r.pinning.Unlock()
	r.closed = true
	for closing := range r.live {
		err = errors.Join(err, r.close(closing))
	}
	clear(r.live)
	return err
}

// CacheCounts returns how many registrations were found, and how many were not.
func (r *registry) CacheCounts() (hits, misses uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hits, r.misses
}
