package actors

import (
	"fmt"
	"sync/atomic"
	"time"
)

// A Reply carries an actor's answer to whoever asked. The zero value answers nobody.
type Reply[T any] struct{ slot *slot[T] }

type slot[T any] struct {
	claimed atomic.Bool // by the first answer, or by an asker that gives up
	filled  chan struct{}
	value   T
	err     error
}

// Send answers, and never blocks. It returns false if the asker has given up or was already
// answered. The sender must then free whatever the value owns, since nobody will receive it.
func (r Reply[T]) Send(value T, err error) bool {
	if r.slot == nil || !r.slot.claimed.CompareAndSwap(false, true) {
		return false
	}
	r.slot.value, r.slot.err = value, err
	close(r.slot.filled)
	return true
}

// Ask tells an actor the message that build makes, and waits for the reply. It
// fails with ErrStopped if the actor ends first, and with ErrTimeout at the
// deadline. Never ask from an actor that shares the other's dispatcher.
func Ask[T any](to *Ref, timeout time.Duration, build func(Reply[T]) Message) (T, error) {
	answer := &slot[T]{filled: make(chan struct{})}
	reply := Reply[T]{answer}
	to.Tell(build(reply))

	deadline := time.NewTimer(timeout)
	defer deadline.Stop()
	var none T
	select {
	case <-answer.filled:
	case <-to.done:
		reply.Send(none, to.stoppedError())
	case <-deadline.C:
		reply.Send(none, fmt.Errorf("%s: %w within %v", to.name, ErrTimeout, timeout))
	}
	<-answer.filled // the actor's answer wins if it came first
	return answer.value, answer.err
}

func (r *Ref) stoppedError() error {
	if r.err != nil {
		return fmt.Errorf("%s: %w: %w", r.name, ErrStopped, r.err)
	}
	return fmt.Errorf("%s: %w", r.name, ErrStopped)
}
