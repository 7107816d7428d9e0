// Package endpoint holds the endpoint, listener and connection actors. It
// performs, on libfabric or in shared memory, what packages wire and transfer decide.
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
	Whole128     bool // data endpoints must keep each aligned 128 bytes whole
	Transient    bool // the endpoint ends with its last user
	Log          *slog.Logger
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
	medium         medium
	rails          []*rail
	node           *wire.Node
	mover          *transfer.Mover
	landingRoom    int // of each data CQ, once it has had to grow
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
	e := &Endpoint{
		config: c, resources: resources, engine: engine, traits: &c.NICs[0].Traits,
		opened: make(chan struct{}), journal: journal{log: c.Log},
	}
	if e.medium = (network{e}); c.OverSharedMemory() {
		e.medium = &shared{Endpoint: e}
	}
	return e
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
		e.undo.Push(func() error { return e.medium.close(r) })
		if err := e.medium.open(r); err != nil {
			return err
		}
		frames, data := e.medium.addresses(r)
		rails = append(rails, wire.Rail{Name: nic.Name, Speed: uint32(nic.Speed / 1e6), Frames: frames, Data: data})
	}
	protocol, maxPiece := transfer.RDMA, e.traits.MaxWrite
	if settings.Protocol == config.ProtocolSendRecv {
		protocol, maxPiece = transfer.SendRecv, e.traits.MaxMessage
	}
	e.mover = transfer.New(transfer.Config{Network: e.medium, Protocol: protocol, Rails: len(rails),
		Depth: e.dataDepth(), WideData: e.traits.CQDataSize >= 8, TagBits: e.traits.TagBits, MakeRoom: e.makeRoom})
	host, _ := os.Hostname() // only for messages
	e.node = wire.NewNode(wire.Config{
		Network: e.medium, Observer: observer{e}, NewCarrier: e.mover.NewCarrier, Random: random,
		Host: host, Process: uint32(os.Getpid()), Provider: e.config.NICs[0].Provider, Protocol: protocol, Rails: rails,
		MaxPacket: maxPacket, MaxPiece: uint32(min(transfer.MaxPiece, maxPiece)),
		EagerMax: settings.EagerMax, DeviceMemory: e.config.DeviceMemory,
		Attentive: e.config.Attentive, Admit: e.admit, Scouts: e.traits.Connected, PeerTimeout: settings.PeerTimeout,
	})
	e.snapshot(false)
	return nil
}

func (e *Endpoint) maxPacket() int {
	// Above its inject size, shm makes a system call for each message.
	if e.config.NICs[0].Provider == "shm" {
		return min(wire.MaxPacket, e.traits.InjectSize)
	}
	return int(min(wire.MaxPacket, e.traits.MaxFrame))
}

func random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return binary.NativeEndian.Uint64(b[:])
}
