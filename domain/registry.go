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
	"github.com/weft/weft/internal/wire"
)

// registry is a domain's registrations, their cache and their keys. It is the
// one part of a domain with locks, because memory is pinned outside the turn.
type registry struct {
	config Config
	traits *fabric.Traits

	// pinning is held for reading while a region opens or closes, and for
	// writing while what it belongs to changes.
	pinning sync.RWMutex
	targets [wire.MaxRails]target
	closed  bool

	mu           sync.Mutex // never held during a call into libfabric
	cache        mr.Cache[*registration]
	keys         *mr.Keys
	live         map[*registration]struct{}
	hits, misses uint64
}

// target is what a rail's regions are opened in.
type target struct {
	domain *fabric.Domain
	ep     *fabric.Endpoint
}

// registration is one range, registered on each rail. A region that closed with
// its data endpoint is opened again when it is next needed.
type registration struct {
	memory  fabric.Memory
	regions [wire.MaxRails]region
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
	traits := &c.NICs[0].Traits
	return &registry{config: c, traits: traits, keys: mr.NewKeys(traits.KeySize), live: make(map[*registration]struct{})}
}

// followsEndpoint tells whether regions end with their data endpoint.
func (r *registry) followsEndpoint() bool { return r.traits.EndpointMR || r.traits.DomainPerEndpoint }

// Register finds or makes a registration.
func (r *registry) Register(m endpoint.Memory) (endpoint.Registration, error) {
	wanted := mr.Range{Start: m.Addr, Size: m.Size, Kind: kindOf(m)}
	if found := r.find(wanted); found != nil {
		return found, nil
	}
	made, err := r.describe(m)
	if err != nil {
		return nil, err
	}
	r.pinning.RLock()
	defer r.pinning.RUnlock()
	if r.closed {
		return nil, errors.Join(&wire.Error{Kind: wire.Stopped, Cause: "the domain has stopped"}, r.close(made))
	}
	for rail := range r.config.NICs {
		if r.targets[rail].domain == nil {
			continue
		}
		if made.regions[rail], err = r.openRegion(r.targets[rail], made.memory); err != nil {
			return nil, &wire.Error{Kind: wire.Fabric, Err: errors.Join(err, r.close(made))}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.live[made] = struct{}{}
	if r.config.Settings.MRCache {
		return &hold{registry: r, cached: r.cache.Insert(wanted, made)}, nil
	}
	return &hold{registry: r, cached: r.cache.InsertPrivate(wanted, made)}, nil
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

func (r *registry) find(wanted mr.Range) *hold {
	r.mu.Lock()
	defer r.mu.Unlock()
	if found, ok := r.cache.Acquire(wanted); ok {
		r.hits++
		return &hold{registry: r, cached: found}
	}
	r.misses++
	return nil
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
func (r *registry) RegisterPool(lease *endpoint.Lease, ep *fabric.Endpoint, pool []byte) (fabric.Desc, func() error, error) {
	opened, err := r.openRegion(target{lease.Domain, ep}, fabric.Memory{
		Start: uintptr(unsafe.Pointer(&pool[0])), Size: uintptr(len(pool)), Access: fabric.AccessSource | fabric.AccessSink})
	if err != nil {
		return 0, nil, err
	}
	return opened.Desc(), func() error { return r.closeRegion(&opened) }, nil
}

// Attach makes an endpoint the one that a rail's regions serve.
func (r *registry) Attach(rail int, lease *endpoint.Lease, ep *fabric.Endpoint) {
	// Where regions outlive endpoints, a replacement need not wait for any pinning.
	if r.targets[rail].domain == nil {
		r.pinning.Lock()
		defer r.pinning.Unlock()
		r.targets[rail] = target{lease.Domain, ep}
	}
}

// Detach closes a rail's data endpoint, and the regions that cannot outlive it.
func (r *registry) Detach(rail int, closeEndpoint func() error) (err error) {
	if !r.followsEndpoint() {
		return closeEndpoint()
	}
	r.pinning.Lock()
	defer r.pinning.Unlock()
	r.targets[rail] = target{}
	if !r.traits.EndpointMR {
		err = closeEndpoint()
	}
	for closing := range r.live {
		err = errors.Join(err, r.closeRegion(&closing.regions[rail]))
	}
	if r.traits.EndpointMR {
		err = errors.Join(err, closeEndpoint())
	}
	return err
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
