package actors

import (
	"errors"
)

// A Message is anything that an actor is told.
type Message = any

// An Actor owns some state, which only these methods touch.
type Actor interface {
	// Receive handles Started, ChildStopped and the actor's own messages.
	Receive(c *Context, msg Message)
	// Drain is called once, when a stop has ended all the children. The actor
	// calls c.Finish, now or from a later message.
	Drain(c *Context)
	// Release is called once, last, with what Ref.Err will return. It must
	// cope with an actor that panicked half-way through Started.
	Release(cause error)
}

// Started is an actor's first message.
type Started struct{}

// ChildStopped tells a parent that a child has been released. It comes for
// every child, during the parent's own stop too, and always before its Drain.
type ChildStopped struct {
	Ref *Ref
	Err error // nil after a plain stop
}

// SpawnOptions place a child.
type SpawnOptions struct {
	Rank       int     // children of a lower rank stop first
	Dispatcher *Pinned // nil: the parent's
}

var (
	// ErrStopped means that the actor has stopped, or is stopping.
	ErrStopped = errors.New("actor stopped")
	// ErrTimeout means that the actor did not answer in time.
	ErrTimeout = errors.New("actor did not answer")
)
