package weft

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/transport/rings"
)

// owner is what the library passes as the owner of every listener and connection. Only the plugin
// needs several, one for each NCCL communicator.
const owner = 1

// unclosed has every open runtime as a key. The engine may still use the memory
// of one that the program has dropped, so the collector must not take it.
var unclosed sync.Map

// A Runtime owns the fabric's resources, and the listeners, connections and
// buffers that use them. It is safe for concurrent use, and costs nothing while idle.
type Runtime struct {
	settings config.Settings
	log      *slog.Logger
	engine   tree
	devices  []Device
	identity string // see rings.Identity; empty if shared memory is not to be used

	open       context.Context // ends when Close begins
	stop       context.CancelFunc
	connecting sync.WaitGroup
	closeOnce  func() error

	lastFallback atomic.Pointer[time.Time] // when it last warned that a connection could not use shared memory

	mu       sync.Mutex
	children map[io.Closer]struct{}
	buffers  atomic.Pointer[[]*Buffer] // by address; replaced whole, under mu
}

// A Device is a NIC, or several that carry a connection together as rails.
type Device struct {
	Index    int // for [OnDevice]; -1 for shared memory that weft chose itself
	Name     string
	Provider string
	PCIPath  string   // empty if it is not on PCI
	Speed    uint64   // bits per second, over all rails
	Rails    []string // the NICs' names
}

// Open finds the best provider and its devices, with the settings of the
// environment unless an option overrides them. ctx governs the call, not the runtime.
//
// In a program that was built without cgo it fails, with [errors.ErrUnsupported].
func Open(ctx context.Context, opts ...Option) (*Runtime, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	settings, warnings, err := config.Load()
	if err != nil {
		return nil, fmt.Errorf("weft: %w", err)
	}
	o := options{settings: settings}
	for _, opt := range opts {
		opt(&o)
	}
	if timeout := o.settings.PeerTimeout; !config.ValidPeerTimeout(timeout) {
		return nil, fmt.Errorf("weft: the peer timeout of %v is too short: use 0, or at least %v", timeout, config.LeastPeerTimeout)
	}
	if o.log == nil {
		o.log = slog.New(warningsOnly{slog.Default().Handler()})
	}
	for _, warning := range warnings {
		o.log.Warn(warning)
	}
	o.settings.Scope = config.ScopeProcess // a domain for each thread makes no sense for goroutines

	rt := &Runtime{settings: o.settings, log: o.log, children: map[io.Closer]struct{}{}}
	if rt.engine, rt.devices, err = startTree(o); err != nil {
		return nil, translate(err, "")
	}
	if o.settings.Provider == "" && len(o.settings.Rails) == 0 {
		rt.identity = rings.Identity()
	}
	rt.buffers.Store(new([]*Buffer))
	rt.open, rt.stop = context.WithCancel(context.Background())
	rt.closeOnce = sync.OnceValue(rt.close)
	unclosed.Store(rt, nil)
	return rt, nil
}

func (rt *Runtime) device(index int) Device {
	if index == sharedMemory {
		const name = rings.Provider
		return Device{Index: index, Name: name, Provider: name, Speed: rings.Speed * 1e6, Rails: []string{name}}
	}
	return rt.devices[index]
}

// Devices lists the devices, of which there is at least one.
func (rt *Runtime) Devices() []Device {
	devices := slices.Clone(rt.devices)
	for i := range devices {
		devices[i] = devices[i].clone()
	}
	return devices
}

func (d Device) clone() Device {
	d.Rails = slices.Clone(d.Rails)
	return d
}

// PeerTimeout returns how long a peer may be silent, or 0 if there is no limit.
func (rt *Runtime) PeerTimeout() time.Duration { return rt.settings.PeerTimeout }

// Close closes every listener, connection and buffer, gives messages that are on
// their way up to a second to arrive, and releases the fabric.
func (rt *Runtime) Close() error { return rt.closeOnce() }

func (rt *Runtime) close() error {
	defer unclosed.Delete(rt)
	rt.mu.Lock()
	rt.stop()
	children := slices.Collect(maps.Keys(rt.children))
	rt.mu.Unlock()
	rt.connecting.Wait()

	var closing sync.WaitGroup
	for _, child := range children {
		closing.Go(func() { _ = child.Close() }) // they have no errors to report
	}
	closing.Wait()
	for _, buffer := range *rt.buffers.Load() {
		buffer.release()
	}
	return rt.engine.Stop()
}

// whileOpen runs f under the lock, unless Close has begun.
func (rt *Runtime) whileOpen(f func()) error {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	if rt.open.Err() != nil {
		return ErrClosed
	}
	f()
	return nil
}

func (rt *Runtime) adopt(child io.Closer) error {
	return rt.whileOpen(func() { rt.children[child] = struct{}{} })
}

func (rt *Runtime) forget(child io.Closer) {
	rt.mu.Lock()
	defer rt.mu.Unlock()
	delete(rt.children, child)
}
