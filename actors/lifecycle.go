package actors

import (
	"maps"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
)

type phase uint8

const (
	running phase = iota
	stoppingChildren
	draining
	released
)

// A letter wraps every message, so that protoactor gives none of them a
// meaning of its own, and nil is a message like any other.
type letter struct{ msg Message }

// The runtime's own messages. They queue behind the actor's, where
// protoactor's Stop and Terminated would overtake them.
type (
	stop      struct{ cause error }
	childDone struct {
		ref  *Ref
		rank int
	}
)

// receive is the actor as protoactor sees it.
func (c *Context) receive(raw actor.Context) {
	if c.phase == released {
		return
	}
	switch msg := raw.Message().(type) {
	case *actor.Started:
		c.raw = raw
		c.self.pid.Store(raw.Self())
		c.deliver(Started{})
	case letter:
		c.deliver(msg.msg)
	}
	c.advance()
}

func (c *Context) deliver(msg Message) {
	switch own := msg.(type) {
	case stop:
		c.Fail(own.cause)
		return
	case childDone:
		c.forget(own)
		msg = ChildStopped{Ref: own.ref, Err: own.ref.err}
	}
	c.call(func() { c.actor.Receive(c, msg) })
}

func (c *Context) forget(child childDone) {
	siblings := c.children[child.rank]
	delete(siblings, child.ref)
	if len(siblings) > 0 {
		return
	}
	delete(c.children, child.rank)
	if c.awaiting && c.awaitedRank == child.rank {
		c.awaiting = false
	}
}

// advance takes the ordered stop as far as it can go without another message.
func (c *Context) advance() {
	if c.phase == stoppingChildren && !c.awaiting {
		if len(c.children) > 0 {
			c.stopLowestRank()
			return
		}
		c.phase = draining
		c.call(func() { c.actor.Drain(c) })
	}
	if c.phase == draining && c.finish {
		c.release()
	}
}

func (c *Context) stopLowestRank() {
	c.awaiting, c.awaitedRank = true, slices.Min(slices.Collect(maps.Keys(c.children)))
	for child := range c.children[c.awaitedRank] {
		child.Stop()
	}
}

func (c *Context) release() {
	c.phase = released
	c.call(func() { c.actor.Release(c.cause) })
	c.actor = nil // so that a Ref which is kept for ever does not keep the actor's memory
	c.raw.Stop(c.raw.Self())
	c.self.err = c.cause
	live.Add(-1)
	close(c.self.done)
	if c.parent != nil {
		c.parent.Tell(childDone{c.self, c.options.Rank})
	}
}
