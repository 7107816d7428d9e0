package actors

import (
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
)

// A Ref is the one handle to an actor, so two pointers are equal when they
// mean the same actor. It is safe to use from any goroutine, for ever.
type Ref struct {
	system *actor.ActorSystem
	name   string
	// Both the spawner and the actor store it, as either may need it first.
	pid  atomic.Pointer[actor.PID]
	done chan struct{}
	err  error // written before done is closed
}

// Name returns the name that the actor was spawned with. It need not be unique.
func (r *Ref) Name() string { return r.name }

// Tell queues a message and never blocks. A finished actor drops it.
func (r *Ref) Tell(msg Message) {
	if !r.isDone() {
		r.system.Root.Send(r.pid.Load(), letter{msg})
	}
}

// Stop begins the ordered stop, after the messages that are already queued.
// It does not wait, and may be repeated.
func (r *Ref) Stop() { r.Tell(stop{}) }

// Fail is Stop with a cause, as if the actor had called Context.Fail.
func (r *Ref) Fail(cause error) { r.Tell(stop{cause}) }

// Done is closed once the actor's Release has run.
func (r *Ref) Done() <-chan struct{} { return r.done }

// Err returns the failure or panic that ended the actor. It is nil after a
// plain stop, and until Done is closed.
func (r *Ref) Err() error {
	if !r.isDone() {
		return nil
	}
	return r.err
}

func (r *Ref) isDone() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}
