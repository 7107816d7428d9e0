package endpoint

import (
	"sync/atomic"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

// Conn is one end of a one-way connection: the end that dialled sends. Requests
// reach it through its Engine, under its ID.
type Conn struct {
	endpoint *Endpoint
	ref      *actors.Ref
	id       uint32
	owner    uint64 // see ReleaseOwner

	ready chan struct{} // closed once it has opened or failed
	ended chan struct{} // closed once it has failed, and its requests with it
	peer  atomic.Pointer[string]
	err   atomic.Pointer[wire.Error]

	// The rest belongs to the turn.
	flow     *flow.Conn
	opened   bool // written before ready is closed
	stopping bool
}

// DialOptions configure a connection.
type DialOptions struct {
	// Announce tells the receiver of each message at once, which peeking and cancelling need.
	Announce bool
}

type dialRequest struct {
	owner   uint64
	handle  wire.Handle
	options DialOptions
	reply   actors.Reply[*Conn]
}

// Dial starts to connect to a listener, and does not wait for its answer.
func (e *Endpoint) Dial(owner uint64, handle wire.Handle, options DialOptions) (*Conn, error) {
	return ask(e, func(reply actors.Reply[*Conn]) actors.Message { return dialRequest{owner, handle, options, reply} })
}

func (e *Endpoint) onDial(request dialRequest) {
	defer e.retireIfUnused()
	if err := e.refuseConn(); err != nil {
		request.reply.Send(nil, err)
		return
	}
	dialled, err := e.hub.Dial(request.handle, request.options.Announce)
	if err != nil {
		request.reply.Send(nil, err)
		return
	}
	e.adopt(dialled, request.owner, request.reply)
}

func (e *Endpoint) refuseConn() error {
	if e.Retired() || e.context.Stopping() {
		return ErrRetired
	}
	return nil
}

// adopt gives a connection its actor, and hands it to whoever asked for it.
func (e *Endpoint) adopt(adopted *flow.Conn, owner uint64, reply actors.Reply[*Conn]) {
	c := &Conn{endpoint: e, id: adopted.ID(), owner: owner, flow: adopted, ready: make(chan struct{}), ended: make(chan struct{})}
	e.conns[c], adopted.Changed = struct{}{}, c.update
	c.ref, _ = e.context.Spawn("connection", connActor{c}, actors.SpawnOptions{Rank: connectionRank}) // refuseConn has checked
	c.update()
	if !reply.Send(c, nil) {
		c.ref.Stop()
	}
}

// update publishes the connection's state to other threads.
func (c *Conn) update() {
	if err := c.flow.Err(); err != nil {
		c.err.CompareAndSwap(nil, err)
	}
	if !isClosed(c.ready) {
		name := c.flow.Peer().Name()
		c.peer.Store(&name)
		if c.opened = c.flow.Open(); c.opened || c.flow.Err() != nil {
			close(c.ready)
		}
	}
	if !c.flow.Quiet() {
		return
	}
	if !isClosed(c.ended) {
		close(c.ended)
	}
	if c.stopping {
		c.stopping = false
		c.ref.Tell(drained{})
	}
}

// ID returns the number by which requests name the connection.
func (c *Conn) ID() uint32 { return c.id }

// Engine returns the engine that takes its requests.
func (c *Conn) Engine() *progress.Engine { return c.endpoint.engine }

// Peer names the other end: its host, process and address.
func (c *Conn) Peer() string { return *c.peer.Load() }

// Ready is closed once the connection has opened or failed.
func (c *Conn) Ready() <-chan struct{} { return c.ready }

// Ended is closed once the connection has failed or closed, and nothing touches
// the memory of its requests.
func (c *Conn) Ended() <-chan struct{} { return c.ended }

// Established tells whether a dial has succeeded or why it has failed. While it
// has done neither, the call lends the domain its thread for a turn.
func (c *Conn) Established() (bool, error) {
	if !isClosed(c.ready) {
		c.endpoint.engine.Poll()
	}
	switch {
	case !isClosed(c.ready):
		return false, nil
	case c.opened:
		return true, nil
	}
	return false, c.Err()
}

// Err returns why the connection has failed, or nil.
func (c *Conn) Err() error {
	if err := c.err.Load(); err != nil {
		return err
	}
	return nil
}

// NeedsRegion tells whether a buffer of host memory must be registered.
func (c *Conn) NeedsRegion(size int, send bool) bool { return c.endpoint.hub.NeedsRegion(size, send) }

// Cancel ends a request that nothing has matched yet, which does the connection no harm. It
// returns false if it is too late for that.
func (c *Conn) Cancel(r *flow.Request) (cancelled bool) {
	e := c.endpoint
	e.engine.Do(func() {
		cancelled = c.flow.Cancel(r)
		e.hub.SendDue()
	})
	return cancelled
}

// Abort fails the connection at both ends; internal/flow/close.go has the steps. When it
// returns, the connection's requests have ended and nothing touches their memory. The
// connection must still be closed.
func (c *Conn) Abort() {
	e := c.endpoint
	e.engine.Do(func() { c.abort(wire.Closed, "the connection was aborted at this end") })
	e.await(c.ended)
}

func (c *Conn) abort(kind wire.Kind, cause string) {
	c.flow.Abort(kind, cause)
	c.endpoint.hub.SendDue()
}

// await waits until done is closed. If the endpoint fails meanwhile, it waits for the
// endpoint's end instead: that closes the transport, after which nothing touches any memory.
func (e *Endpoint) await(done <-chan struct{}) {
	if isClosed(done) {
		return
	}
	e.engine.HandOver()
	select {
	case <-done:
	case <-e.ref.Done():
	}
}

// Close is Abort, and then frees the connection. What it has sent still arrives.
func (c *Conn) Close() {
	c.ref.Stop()
	<-c.ref.Done()
	c.endpoint.await(c.ended)
}

type connActor struct{ *Conn }

// drained says that a stopping connection's requests have all ended.
type drained struct{}

func (c connActor) Receive(context *actors.Context, msg actors.Message) {
	if _, ok := msg.(drained); ok {
		context.Finish()
	}
}

// Drain aborts the connection, and keeps the actor alive until its requests have ended.
func (c connActor) Drain(context *actors.Context) {
	e := c.endpoint
	if !e.broken {
		e.engine.Drain()
		switch cause := context.Cause(); {
		case cause != nil:
			c.abort(wire.Internal, cause.Error())
		case e.context.Stopping():
			c.abort(wire.Stopped, "the domain has stopped")
		default:
			c.abort(wire.Closed, "the connection was closed at this end")
		}
	}
	if c.stopping = !e.broken && !c.flow.Quiet(); !c.stopping {
		context.Finish()
	}
}

func (c connActor) Release(cause error) {
	e := c.endpoint
	delete(e.conns, c.Conn)
	if !e.broken && isClosed(c.ended) && c.flow.Quiet() {
		c.flow.Release()
		return
	}
	// The hub cannot be trusted to end this connection's requests, so the whole endpoint fails.
	// They end when it has closed its transport.
	if !e.broken {
		e.Fail(cause)
	}
	e.stranded = append(e.stranded, c.Conn)
	c.err.CompareAndSwap(nil, &wire.Error{Kind: wire.Internal, Peer: c.Peer(), Cause: "the domain has failed", Err: e.failure})
	if !isClosed(c.ready) {
		close(c.ready)
	}
}
