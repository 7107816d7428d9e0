package actors

import (
	"errors"
	"fmt"
	"runtime/debug"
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

// A PanicError is a recovered panic.
type PanicError struct {
	Value any
	Stack []byte
}

// Recovered makes an error of recover's result. Call it from the deferred
// function, while the stack still shows the panic.
func Recovered(value any) *PanicError {
	return &PanicError{Value: value, Stack: debug.Stack()}
}

func (p *PanicError) Error() string { return fmt.Sprintf("panic: %v", p.Value) }

// Unwrap returns the panic's value, if that is an error.
func (p *PanicError) Unwrap() error {
	err, _ := p.Value.(error)
	return err
}

// protect runs f and returns its panic, if any.
func protect(f func()) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = Recovered(value)
		}
	}()
	f()
	return nil
}
