package endpoint

import (
	"errors"
	"sync/atomic"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/wire"
)

// Listener collects connect requests until they are accepted or it closes.
type Listener struct {
	endpoint *Endpoint
	ref      *actors.Ref
	owner    uint64
	handle   []byte
	pending  atomic.Bool // Accept has something to return
	ready    chan struct{}

	flow *flow.Listener // belongs to the turn
}

type listenRequest struct {
	owner uint64
	reply actors.Reply[*Listener]
}

type acceptRequest struct{ reply actors.Reply[*Conn] }

// Listen opens a listener.
func (e *Endpoint) Listen(owner uint64) (*Listener, error) {
	return ask(e, func(reply actors.Reply[*Listener]) actors.Message { return listenRequest{owner, reply} })
}

func (e *Endpoint) onListen(request listenRequest) {
	defer e.retireIfUnused()
	if e.Retired() || e.context.Stopping() {
		request.reply.Send(nil, ErrRetired)
		return
	}
	listening, handle, err := e.hub.Listen()
	if err != nil {
		request.reply.Send(nil, err)
		return
	}
	l := &Listener{endpoint: e, owner: request.owner, handle: handle, flow: listening, ready: make(chan struct{}, 1)}
	e.listeners[l], listening.Changed = struct{}{}, l.update
	l.ref, _ = e.context.Spawn("listener", listenerActor{l}, actors.SpawnOptions{Rank: listenerRank}) // checked above
	if !request.reply.Send(l, nil) {
		l.ref.Stop()
	}
}

// Handle returns what a connector needs: [wire.HandleSize] bytes, not to be changed.
func (l *Listener) Handle() []byte { return l.handle }

// Dial starts to connect from the listener's domain, on behalf of its owner.
func (l *Listener) Dial(handle wire.Handle, options DialOptions) (*Conn, error) {
	return l.endpoint.Dial(l.owner, handle, options)
}

// Ready yields whenever Accept may have something to return, an error included.
func (l *Listener) Ready() <-chan struct{} { return l.ready }

// Accept returns the oldest pending connection, or nil if there is none. While
// there is none, the call lends the domain its thread for a turn.
func (l *Listener) Accept() (*Conn, error) {
	if !l.pending.Load() {
		if l.endpoint.engine.Poll(); !l.pending.Load() {
			return nil, nil
		}
	}
	c, err := actors.Ask(l.ref, askPatience, func(reply actors.Reply[*Conn]) actors.Message { return acceptRequest{reply} })
	if errors.Is(err, actors.ErrStopped) || errors.Is(err, ErrRetired) {
		return nil, &wire.Error{Kind: wire.Stopped, Cause: "the listener has closed", Err: l.ref.Err()}
	}
	return c, err
}

// Close rejects the pending requests, and all later ones.
func (l *Listener) Close() {
	l.ref.Stop()
	<-l.ref.Done()
}

func (l *Listener) update() {
	l.pending.Store(l.flow.Pending())
	if l.flow.Pending() {
		select {
		case l.ready <- struct{}{}:
		default:
		}
	}
}

type listenerActor struct{ *Listener }

func (l listenerActor) Receive(_ *actors.Context, msg actors.Message) {
	request, ok := msg.(acceptRequest)
	if !ok {
		return
	}
	if err := l.endpoint.refuseConn(); err != nil {
		request.reply.Send(nil, err)
		return
	}
	accepted, err := l.flow.Accept()
	l.update()
	switch {
	case err != nil:
		request.reply.Send(nil, err)
	case accepted == nil:
		request.reply.Send(nil, nil)
	default:
		l.endpoint.adopt(accepted, l.owner, request.reply)
	}
}

func (l listenerActor) Drain(c *actors.Context) { c.Finish() }

func (l listenerActor) Release(cause error) {
	e := l.endpoint
	if cause != nil && !e.broken {
		e.Fail(cause) // it may have left the hub half changed
	}
	// From now on Accept sends its message to the stopped actor, and so learns that the listener
	// has closed.
	defer close(l.ready)
	defer l.pending.Store(true)
	delete(e.listeners, l.Listener)
	if !e.broken {
		l.flow.Close()
		e.hub.SendDue()
	}
}
