// Package supervisor holds the top of the tree: the runtime and its devices. It
// chooses the provider, decides which domain serves a caller, and restarts
// domains that fail.
//
// The plugin and the Go library each call [Start], and then listen and dial through the
// [Runtime]. Read runtime.go first. survey.go is what Start learns of the host, and device.go
// starts and restarts domains.
//
// This package is part of weft's engine, and not a supported API.
package supervisor

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/stats"
	"github.com/weft/weft/internal/topology"
	"github.com/weft/weft/internal/wire"
)

const (
	askPatience  = 30 * time.Second
	stopPatience = 30 * time.Second
)

// system is the actor system that all runtimes of the process share. It needs no closing.
var system = sync.OnceValue(func() *actor.ActorSystem { return actors.NewSystem(nil) })

// Options configure a runtime.
type Options struct {
	Settings config.Settings
	Log      *slog.Logger
	// NCCL is set by the plugin. The runtime then loads the GPU's driver, and sets the variables
	// and the topology that NCCL needs.
	NCCL bool
	// MakeRoom, if set, is told how many domains there will be before another starts, and may refuse.
	MakeRoom func(domains int) error
}

// Runtime is the root of one tree. Its methods are safe from any goroutine.
type Runtime struct {
	ref     *actors.Ref
	machine *machine
	rank    int // the rank that the launcher gave this process, or negative if there is none

	mu            sync.Mutex
	devices       []*device
	shared        *device  // nil until it is first used
	servers       []func() // stop what startMonitoring started
	servesMetrics bool
}

// Start finds the devices. It leaves nothing open: a domain opens at the first
// Listen or Dial that needs it.
func Start(o Options) (*Runtime, error) {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	// Making the actor system takes milliseconds, as does asking libfabric.
	var making sync.WaitGroup
	making.Go(func() { system() })
	m, found, err := survey(o)
	making.Wait()
	if err != nil {
		return nil, err
	}
	r := &Runtime{machine: m, rank: -1, ref: actors.Spawn(system(), "runtime", runtimeActor{m})}
	for _, described := range found {
		if err := r.add(described); err != nil {
			return nil, errors.Join(err, r.Stop())
		}
	}
	r.startMonitoring()
	return r, nil
}

// runtimeActor is the parent of the devices. It owns libfabric's descriptions of their NICs,
// and frees those last.
type runtimeActor struct{ machine *machine }

type addDevice struct {
	device *device
	reply  actors.Reply[*actors.Ref]
}

func (runtimeActor) Receive(c *actors.Context, msg actors.Message) {
	if add, ok := msg.(addDevice); ok {
		add.reply.Send(c.Spawn("device "+add.device.Name, deviceActor{add.device}, actors.SpawnOptions{}))
	}
}

func (runtimeActor) Drain(c *actors.Context) { c.Finish() }
func (r runtimeActor) Release(error)         { r.machine.found.Close() }

// add spawns a device and gives it the next index. The caller holds mu, or has not shared the
// runtime yet.
func (r *Runtime) add(described Device) error {
	d, err := r.spawn(described)
	if err == nil {
		r.devices = append(r.devices, d)
	}
	return err
}

func (r *Runtime) spawn(described Device) (d *device, err error) {
	d = newDevice(described, r.machine)
	d.ref, err = actors.Ask(r.ref, askPatience, func(reply actors.Reply[*actors.Ref]) actors.Message { return addDevice{d, reply} })
	return d, err
}

// numbered returns the devices that are made of NICs, by index.
func (r *Runtime) numbered() []*device {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.devices)
}

// all returns the numbered devices, and then shared memory if it has been used.
func (r *Runtime) all() []*device {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.shared == nil {
		return slices.Clip(r.devices)
	}
	return append(slices.Clip(r.devices), r.shared)
}

func (r *Runtime) device(index int) (*device, error) {
	if index == SharedMemory && !r.machine.forNCCL {
		return r.sharedMemory()
	}
	devices := r.numbered()
	if index < 0 || index >= len(devices) {
		return nil, &wire.Error{Kind: wire.BadArgument, Cause: fmt.Sprintf("device %d does not exist: there are %d", index, len(devices))}
	}
	return devices[index], nil
}

// Devices describes the devices: the physical ones, then those made by Fuse.
func (r *Runtime) Devices() []Device {
	var described []Device
	for _, d := range r.numbered() {
		described = append(described, d.Device)
	}
	return described
}

// Settings returns the settings in force, with every choice made.
func (r *Runtime) Settings() config.Settings { return r.machine.settings }

// Fuse returns the index of a device that has the rails of all the members. It
// adds one, unless these very members have been fused before.
func (r *Runtime) Fuse(members []int) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var known []topology.Device
	for index, d := range r.devices {
		if index >= r.machine.physical && slices.Equal(d.Members, members) {
			return index, nil
		}
		known = append(known, d.Device.Device)
	}
	fused, err := topology.Fuse(known, members)
	if err != nil {
		return 0, &wire.Error{Kind: wire.BadArgument, Err: err}
	}
	return len(r.devices), r.add(r.machine.describe(fused))
}

// Listen opens a listener on a device, on behalf of an owner.
func (r *Runtime) Listen(owner uint64, device int) (*endpoint.Listener, error) {
	return withEndpoint(r, device, func(e *endpoint.Endpoint) (*endpoint.Listener, error) { return e.Listen(owner) })
}

// Dial starts to connect to the listener with the given handle.
func (r *Runtime) Dial(owner uint64, device int, handle []byte, o endpoint.DialOptions) (*endpoint.Conn, error) {
	parsed, err := wire.ParseHandle(handle)
	if err != nil {
		return nil, err
	}
	return withEndpoint(r, device, func(e *endpoint.Endpoint) (*endpoint.Conn, error) { return e.Dial(owner, parsed, o) })
}

// withEndpoint calls use with the endpoint that serves the calling thread.
func withEndpoint[T any](r *Runtime, index int, use func(*endpoint.Endpoint) (*T, error)) (*T, error) {
	d, err := r.device(index)
	if err != nil {
		return nil, err
	}
	thread := 0
	if r.machine.settings.Scope == config.ScopeThread {
		thread = unix.Gettid()
	}
	// A domain can end between being chosen and being asked. The device then starts another.
	for {
		e, err := d.endpointFor(thread)
		if err != nil {
			return nil, err
		}
		if result, err := use(e); !errors.Is(err, endpoint.ErrRetired) {
			return result, err
		}
	}
}

// Release closes the listeners, connections and regions of one owner.
func (r *Runtime) Release(owner uint64) {
	var releasing sync.WaitGroup
	for _, d := range r.all() {
		for _, served := range d.state().domains {
			releasing.Go(func() { served.Endpoint().ReleaseOwner(owner) })
		}
	}
	releasing.Wait()
}

// Stop stops the tree, from the leaves up. It fails only if a domain is stuck.
func (r *Runtime) Stop() error {
	r.ref.Stop()
	r.mu.Lock()
	servers := r.servers
	r.servers, r.servesMetrics = nil, false
	r.mu.Unlock()
	for _, stop := range servers {
		stop()
	}
	timeout := time.NewTimer(stopPatience)
	defer timeout.Stop()
	select {
	case <-r.ref.Done():
		return nil
	case <-timeout.C:
		return &wire.Error{Kind: wire.Fabric, Cause: fmt.Sprintf("a domain has not stopped within %v", stopPatience)}
	}
}

// Snapshot describes the tree, with its peers and connections if detailed. It
// answers within about a second even if domains are stuck.
func (r *Runtime) Snapshot(detailed bool) stats.Runtime { return r.snapshotOf(r.all(), detailed) }

func (r *Runtime) snapshotOf(devices []*device, detailed bool) stats.Runtime {
	m := r.machine
	host, _ := os.Hostname() // only for people
	s := stats.Runtime{Host: host, Process: os.Getpid(), Libfabric: m.found.Library, Provider: m.provider(),
		Protocol: m.settings.Protocol.String(), Devices: make([]stats.Device, len(devices))}
	var asking sync.WaitGroup
	for i, d := range devices {
		asking.Go(func() { s.Devices[i] = d.snapshot(detailed) })
	}
	asking.Wait()
	return s
}
