// Package endpoint holds the endpoint, listener and connection actors. The
// endpoint owns a domain's transport, and the hub of package flow on top of it.
//
// [Listener], [Conn], [Region] and [Window] are the handles that the plugin and the Go library
// use, which get the first two from package supervisor. Their methods are safe from any
// goroutine; everything else may be touched only with the domain's turn held. Requests do not
// pass through this package: they go from package progress straight to the hub.
//
// Read endpoint.go first. An abort starts at [Conn.Abort] in conn.go or [Region.Release] in
// region.go, and stop.go is how a whole endpoint stops or fails.
//
// This package is part of weft's engine, and not a supported API.
package endpoint

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/base/shortage"
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/stats"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

// Config is what an endpoint is given by its domain.
type Config struct {
	Settings       config.Settings // with the protocol chosen
	SharedMemory   bool            // the endpoint needs nothing of libfabric
	Pins           bool            // its NICs pin the memory that is registered
	DeviceMemory   bool            // GPU memory can be registered
	DeviceMessages bool            // messages may be received into GPU memory too, and not only puts and gets
	Whole128       bool            // data endpoints must keep each aligned 128 bytes whole
	Transient      bool            // the endpoint ends with its last user
	Log            *slog.Logger
}

// Domain is the endpoint's parent, as the endpoint sees it.
type Domain interface {
	// OpenTransport opens the transport on the fabrics and queues that the domain owns.
	OpenTransport(transport.Events) (transport.Transport, error)
	// Serve starts the turns that poll the transport and submit requests to the hub.
	Serve(*flow.Hub)
	// Register finds or makes a registration. Where NICs pin memory it is called
	// outside the turn, as is Registration.Release.
	Register(Memory) (Registration, error)
	CacheCounts() (hits, misses uint64)
	// Starved returns an error while libfabric lacks the file descriptors to connect.
	Starved() error
}

// Registration is one user's share in registered memory.
type Registration interface {
	Keys() *transport.Keys
	Release() error
}

// Children stop in this order.
const (
	listenerRank = iota
	connectionRank
)

const (
	// askPatience bounds a control call. It is long because the first call waits for the domain to
	// open.
	askPatience = time.Minute
	// stopLinger is how long a stop waits for peers to acknowledge what was sent.
	stopLinger = time.Second
)

// ErrRetired means that an endpoint has ended or is ending, so the caller should ask its device
// for another.
var ErrRetired = errors.New("the domain has ended")

// Endpoint is the actor that owns a domain's transport and peers.
type Endpoint struct {
	config Config
	domain Domain
	engine *progress.Engine

	ref             *actors.Ref   // set before opened is closed
	opened          chan struct{} // closed when opening has succeeded or failed
	openErr         error
	retired, failed atomic.Bool
	published       atomic.Pointer[stats.Domain]

	// The rest belongs to the turn.
	context     *actors.Context
	undo        actors.Undo
	hub         *flow.Hub
	listeners   map[*Listener]struct{}
	conns       map[*Conn]struct{}
	regions     map[*Region]struct{}
	journal     journal
	publishedAt time.Duration
	broken      bool        // after a panic, the hub cannot be trusted
	failure     error       // why it is broken
	stranded    []*Conn     // connections whose requests can end only when the transport has closed
	leaving     bool        // it has said goodbye, and waits for its peers to acknowledge
	linger      *time.Timer // bounds that wait
}

// New returns an endpoint that opens when [Endpoint.Actor] is spawned on the
// engine's dispatcher.
func New(c Config, domain Domain, engine *progress.Engine) *Endpoint {
	return &Endpoint{
		config: c, domain: domain, engine: engine, opened: make(chan struct{}), journal: journal{log: c.Log},
		listeners: map[*Listener]struct{}{}, conns: map[*Conn]struct{}{}, regions: map[*Region]struct{}{},
	}
}

// Actor returns the endpoint's actor.
func (e *Endpoint) Actor() actors.Actor { return endpointActor{e} }

// DomainEnded tells those who still wait for the endpoint to open why it will
// not. By then all that the attempt opened has been closed again.
func (e *Endpoint) DomainEnded(cause error) {
	e.retired.Store(true)
	e.settleOpen(cmp.Or(cause, ErrRetired))
}

// Failed tells whether the endpoint has ended, or is ending, through a fault.
func (e *Endpoint) Failed() bool { return e.failed.Load() }

// Retired tells whether the endpoint takes no more users.
func (e *Endpoint) Retired() bool { return e.retired.Load() }

// Opened tells whether the endpoint has ever served anybody.
func (e *Endpoint) Opened() bool { return isClosed(e.opened) && e.openErr == nil }

func (e *Endpoint) settleOpen(err error) {
	if !isClosed(e.opened) {
		e.openErr = err
		close(e.opened)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// ask sends the endpoint a question once it is open.
func ask[T any](e *Endpoint, build func(actors.Reply[T]) actors.Message) (answer T, err error) {
	timeout := time.NewTimer(askPatience)
	defer timeout.Stop()
	select {
	case <-e.opened:
	case <-timeout.C:
		return answer, &wire.Error{Kind: wire.Fabric, Cause: fmt.Sprintf("the domain did not open within %v", askPatience)}
	}
	if e.openErr != nil {
		return answer, &wire.Error{Kind: wire.Fabric, Err: e.openErr}
	}
	answer, err = actors.Ask(e.ref, askPatience, build)
	if errors.Is(err, actors.ErrStopped) {
		err = ErrRetired
	}
	return answer, err
}

type endpointActor struct{ *Endpoint }

// settled tells the endpoint that its peers have acknowledged all that it sent, or that it has
// waited long enough.
type settled struct{}

func (e endpointActor) Receive(c *actors.Context, msg actors.Message) {
	// Whatever panics here may have left the hub half changed.
	defer func() {
		if value := recover(); value != nil {
			cause := actors.Recovered(value)
			e.distrust(cause)
			c.Fail(cause)
		}
	}()
	switch msg := msg.(type) {
	case actors.Started:
		e.context, e.ref = c, c.Self()
		if err := e.open(); err != nil {
			c.Fail(err)
		} else {
			e.domain.Serve(e.hub)
			e.settleOpen(nil)
		}
	case listenRequest:
		e.onListen(msg)
	case dialRequest:
		e.onDial(msg)
	case snapshotRequest:
		msg.reply.Send(e.snapshot(msg.detailed), nil)
	case actors.ChildStopped:
		if msg.Err != nil {
			e.journal.record(slog.LevelWarn, fmt.Sprintf("%s failed: %v", msg.Ref.Name(), msg.Err))
		}
		e.retireIfUnused()
	case unused:
		e.retireIfUnused()
	case settled:
		c.Finish()
	}
}

func (e *Endpoint) open() (err error) {
	settings := &e.config.Settings
	host, _ := os.Hostname() // only for messages
	e.hub, err = flow.Open(flow.Config{
		Open: e.domain.OpenTransport, Random: random, Log: e.journal.record, Failed: e.Fail, Wake: e.engine.WakeWaiter, Shortage: e.lack,
		Host: host, Process: uint32(os.Getpid()), PeerTimeout: settings.PeerTimeout,
		EagerMax: settings.EagerMax, DeviceMemory: e.config.DeviceMessages, GPUFlush: settings.GPUFlush,
	})
	if err != nil {
		return err
	}
	e.undo.Push(e.hub.Transport().Close)
	e.snapshot(false)
	return nil
}

// lack returns the shortage in this process, if there is one, that keeps it from reaching a peer.
func (e *Endpoint) lack(sendError error) error {
	return cmp.Or(shortage.Of(sendError), e.domain.Starved())
}

// publishEvery is how often the endpoint saves a snapshot, which `weft inspect` shows if the
// domain later gets stuck.
const publishEvery = time.Second

// Ticked is called after each tick of the hub, with the turn held.
func (e *Endpoint) Ticked(wall time.Duration) {
	if wall-e.publishedAt >= publishEvery {
		e.publishedAt = wall
		e.snapshot(false)
	}
}

func random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return binary.NativeEndian.Uint64(b[:])
}
