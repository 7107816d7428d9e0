// Package endpoint holds the endpoint, listener and connection actors. It
// performs on libfabric what packages wire and transfer decide.
//
// [Listener], [Conn] and [Region] are the handles that the two faces use. Their
// methods are safe from any goroutine; everything else belongs to the turn.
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
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/stats"
	"github.com/weft/weft/internal/transfer"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

// Config is what an endpoint is given by its domain.
type Config struct {
	Settings     config.Settings // with the protocol chosen
	NICs         []*fabric.NIC   // one for each rail
	DeviceMemory bool
	Attentive    bool // callers keep turning while any request is pending
	Transient    bool // the endpoint ends with its last user
	Log          *slog.Logger
}

// Resources is what the domain owns and hands down.
type Resources interface {
	// Lend opens what one fi_endpoint needs on a rail. TakeBack closes it, after the endpoint.
	Lend(rail, completions int) (*Lease, error)
	TakeBack(*Lease) error

	// Attach makes an endpoint the one that a rail's regions serve. Detach closes
	// it through closeEndpoint, and the regions that cannot outlive it.
	Attach(rail int, lease *Lease, ep *fabric.Endpoint)
	Detach(rail int, closeEndpoint func() error) error

	// RegisterPool registers an endpoint's own buffers, and returns how to undo that.
	RegisterPool(lease *Lease, ep *fabric.Endpoint, pool []byte) (fabric.Desc, func() error, error)
	// Register finds or makes a registration. Where NICs pin memory it is called
	// outside the turn, as is Registration.Release.
	Register(Memory) (Registration, error)
	CacheCounts() (hits, misses uint64)
}

// Lease is an fi_domain, and an AV and a CQ that serve one fi_endpoint.
type Lease struct {
	Domain *fabric.Domain
	AV     *fabric.AV
	CQ     *fabric.CQ
}

// Registration is one hold on registered memory.
type Registration interface {
	// On returns the region that serves a rail's present data endpoint.
	On(rail int) (*fabric.MR, error)
	Release() error
}

// Children stop in this order.
const (
	listenerRank = iota
	connectionRank
)

const (
	// askPatience bounds a control call. It is long since the first opens the domain.
	askPatience = time.Minute
	// stopLinger is how long a stop waits for peers to acknowledge what was sent.
	stopLinger = time.Second
)

// ErrRetired means that an endpoint has ended, or is ending, for want of users.
var ErrRetired = errors.New("the domain has ended")

// Endpoint is the actor that owns a domain's fi_endpoints and peers.
type Endpoint struct {
	config    Config
	resources Resources
	engine    *progress.Engine
	traits    *fabric.Traits

	ref             *actors.Ref   // set before opened is closed
	opened          chan struct{} // closed when opening has succeeded or failed
	openErr         error
	retired, failed atomic.Bool
	published       atomic.Pointer[stats.Domain]

	// The rest belongs to the turn.
	context        *actors.Context
	undo           actors.Undo
	rails          []*rail
	node           *wire.Node
	mover          *transfer.Mover
	listeners      queue.Table[*Listener]
	conns          numbered[Conn]
	regions        numbered[Region]
	requests       queue.Table[*progress.Request]
	buffers        [wire.GroupMax]wire.Buffer // of the request being submitted
	flushes        flushes
	polling        polling
	journal        journal
	lastStamp      uint32
	sincePublished time.Duration
	broken         bool    // after a panic, the node cannot be trusted
	failure        error   // that broke it
	orphans        []*Conn // that end only with the endpoint
	leaving        bool
	linger         *time.Timer
}

// New returns an endpoint that opens when [Endpoint.Actor] is spawned on the
// engine's dispatcher.
func New(c Config, resources Resources, engine *progress.Engine) *Endpoint {
	return &Endpoint{
		config: c, resources: resources, engine: engine, traits: &c.NICs[0].Traits,
		opened: make(chan struct{}), journal: journal{log: c.Log},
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

// settled says that peers have acknowledged all, or have had their time.
type settled struct{}

func (e endpointActor) Receive(c *actors.Context, msg actors.Message) {
	// Whatever panics here may have left the node half changed.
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
			e.engine.SetWorker(worker(e))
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

func (e *Endpoint) open() error {
	settings := &e.config.Settings
	maxPacket := e.maxPacket()
	var rails []wire.Rail
	for index, nic := range e.config.NICs {
		r := &rail{endpoint: e, index: index, nic: nic, maxPacket: maxPacket}
		e.rails = append(e.rails, r)
		e.undo.Push(r.close)
		if err := r.open(); err != nil {
			return err
		}
		rails = append(rails, wire.Rail{Name: nic.Name, Speed: uint32(nic.Speed / 1e6),
			Frames: string(r.frames.ep.Name()), Data: string(r.data.ep.Name())})
	}
	protocol, maxPiece := transfer.RDMA, e.traits.MaxWrite
	if settings.Protocol == config.ProtocolSendRecv {
		protocol, maxPiece = transfer.SendRecv, e.traits.MaxMessage
	}
	e.mover = transfer.New(transfer.Config{Network: network{e}, Protocol: protocol, Rails: len(rails),
		Depth: e.dataDepth(), WideData: e.traits.CQDataSize >= 8, TagBits: e.traits.TagBits})
	host, _ := os.Hostname() // only for messages
	e.node = wire.NewNode(wire.Config{
		Network: network{e}, Observer: observer{e}, NewCarrier: e.mover.NewCarrier, Random: random,
		Host: host, Process: uint32(os.Getpid()), Provider: e.config.NICs[0].Provider, Protocol: protocol, Rails: rails,
		MaxPacket: maxPacket, MaxPiece: uint32(min(transfer.MaxPiece, maxPiece)),
		EagerMax: settings.EagerMax, DeviceMemory: e.config.DeviceMemory,
		Attentive: e.config.Attentive, Scouts: e.traits.Connected, PeerTimeout: settings.PeerTimeout,
	})
	e.snapshot(false)
	return nil
}

func (e *Endpoint) maxPacket() int {
	// Above its inject size, shm makes a system call for each message.
	if e.config.NICs[0].Provider == "shm" {
		return min(wire.MaxPacket, e.traits.InjectSize)
	}
	return int(min(wire.MaxPacket, e.traits.MaxMessage))
}

func random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return binary.NativeEndian.Uint64(b[:])
}

// unused asks the endpoint to see whether it still has users.
type unused struct{}

// retireIfUnused ends a transient endpoint once its peers have acknowledged
// what it sent, or have timed out.
func (e *Endpoint) retireIfUnused() {
	if e.config.Transient && !e.broken && e.listeners.Len()+e.conns.len()+e.regions.len() == 0 {
		e.leave(max(e.config.Settings.PeerTimeout, config.Default().PeerTimeout))
	}
}

func (e *Endpoint) leave(patience time.Duration) {
	e.retired.Store(true)
	if e.linger != nil {
		if patience > stopLinger {
			return
		}
		e.linger.Stop()
	} else {
		e.node.Leave()
		e.leaving = true
	}
	e.linger = time.AfterFunc(patience, func() { e.ref.Tell(settled{}) })
}

func (e endpointActor) Drain(c *actors.Context) {
	if e.node == nil || e.broken {
		c.Finish()
		return
	}
	e.leave(stopLinger)
}

func (e endpointActor) Release(cause error) {
	e.retired.Store(true)
	e.engine.SetWorker(nil)
	if e.linger != nil {
		e.linger.Stop()
	}
	if e.node != nil {
		e.undo.Push(func() error { e.snapshot(false); return nil }) // the device keeps the totals
		e.undo.Push(e.lastWords)
	}
	if err := e.undo.Unwind(); err != nil {
		e.journal.record(slog.LevelWarn, "close the endpoint: "+err.Error())
	}
	// Only now, with every fi_endpoint closed, is their memory left alone.
	for token := range e.requests.Limit() {
		if e.requests.Get(token) != nil {
			e.engine.Finish(e.requests.Take(token), failureKind(cause))
		}
	}
	for _, c := range e.orphans {
		if !isClosed(c.ended) {
			close(c.ended)
		}
	}
}

// lastWords tries, after a panic, to spare peers their timeout.
func (e *Endpoint) lastWords() error {
	if e.broken {
		e.node.Leave()
		e.node.Flush()
	}
	return nil
}

func failureKind(cause error) wire.Kind {
	if cause == nil {
		return wire.Stopped
	}
	return wire.Internal
}

// fail ends an endpoint whose state cannot be trusted. Its supervisor starts another.
func (e *Endpoint) fail(cause error) {
	e.distrust(cause)
	e.ref.Fail(cause)
	e.ref.Tell(settled{}) // in case it is lingering already
}

func (e *Endpoint) distrust(cause error) {
	e.broken, e.failure = true, cause
	e.failed.Store(true)
	e.retired.Store(true)
	e.engine.SetWorker(nil)
	// Those that wait for their requests to drain would wait for ever.
	for c := range e.conns.all() {
		if c.stopping {
			c.ref.Tell(drained{})
		}
	}
}
