package actors

import (
	"errors"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/weft/weft/internal/base/unwind"
)

// A Context is an actor's view of itself. It is the same for the actor's whole
// life, and may be kept. Use it from the actor's methods only; elsewhere use Self.
type Context struct {
	self    *Ref
	actor   Actor
	options SpawnOptions
	parent  *Ref
	raw     actor.Context

	phase    phase
	finish   bool // Finish was called
	cause    error
	children map[int]map[*Ref]struct{} // by rank; no rank is empty

	awaiting    bool // the children of awaitedRank have been told to stop
	awaitedRank int
}

func newContext(system *actor.ActorSystem, name string, a Actor, o SpawnOptions) *Context {
	live.Add(1)
	return &Context{self: &Ref{system: system, name: name, done: make(chan struct{})}, actor: a, options: o}
}

func (c *Context) props() *actor.Props {
	props := actor.PropsFromFunc(c.receive)
	if c.options.Dispatcher != nil {
		props.Configure(actor.WithDispatcher(c.options.Dispatcher))
	}
	return props
}

// Self returns the actor's handle.
func (c *Context) Self() *Ref { return c.self }

// Parent returns the parent's handle, or nil at the top level.
func (c *Context) Parent() *Ref { return c.parent }

// Spawn starts a child. It fails with ErrStopped once the actor is stopping,
// and then calls none of a's methods.
func (c *Context) Spawn(name string, a Actor, o SpawnOptions) (*Ref, error) {
	if c.Stopping() {
		return nil, fmt.Errorf("start %s under %s: %w", name, c.self.name, ErrStopped)
	}
	if o.Dispatcher == nil {
		o.Dispatcher = c.options.Dispatcher
	}
	child := newContext(c.self.system, name, a, o)
	child.parent = c.self
	if c.children == nil {
		c.children = make(map[int]map[*Ref]struct{})
	}
	if c.children[o.Rank] == nil {
		c.children[o.Rank] = make(map[*Ref]struct{})
	}
	c.children[o.Rank][child.self] = struct{}{}
	child.self.pid.Store(c.raw.Spawn(child.props()))
	return child.self, nil
}

// Fail begins the ordered stop, once the current method returns. The first
// cause is kept; with a nil one, this is a plain stop.
func (c *Context) Fail(cause error) {
	if c.cause == nil {
		c.cause = cause
	}
	c.phase = max(c.phase, stoppingChildren)
}

// Finish says that the actor has nothing left to drain: Release follows once
// the current method returns. Called before Drain, it begins the ordered stop,
// and Drain still runs.
func (c *Context) Finish() {
	c.finish = true
	c.Fail(nil)
}

// Cause returns why the actor is stopping: nil for a plain stop.
func (c *Context) Cause() error { return c.cause }

// Stopping reports whether the ordered stop has begun.
func (c *Context) Stopping() bool { return c.phase != running }

// call runs one of the actor's methods, and fails the actor if it panics.
func (c *Context) call(method func()) {
	err := unwind.Protect(method)
	if err == nil {
		return
	}
	// The first panic is joined to an earlier cause, which would otherwise hide the bug. Later
	// panics are not, so that the error does not grow without bound.
	if earlier := (*PanicError)(nil); c.cause != nil && !errors.As(c.cause, &earlier) {
		c.cause = errors.Join(c.cause, err)
	}
	c.Fail(err)
	if c.phase == draining {
		c.finish = true
	}
}
