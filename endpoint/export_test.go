package endpoint

import (
	"weak"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/flow"
)

// AfterTransportCloses has the endpoint call f just after it has closed its transport.
func (c *Conn) AfterTransportCloses(f func()) {
	e := c.endpoint
	e.engine.Do(func() {
		opened := e.undo
		e.undo = actors.Undo{}
		e.undo.Push(func() error { defer f(); return opened.Unwind() })
	})
}

// DropFlow takes a closed connection's state from its handle, so that only a leak can keep it.
func (c *Conn) DropFlow() (state weak.Pointer[flow.Conn]) {
	c.endpoint.engine.Do(func() { state, c.flow = weak.Make(c.flow), nil })
	return state
}

// FailActor fails the connection's actor, as a panic in it would.
func (c *Conn) FailActor(cause error) { c.ref.Fail(cause) }

// FailActor fails the listener's actor, as a panic in it would.
func (l *Listener) FailActor(cause error) { l.ref.Fail(cause) }

// PanicOnClose makes the connection's actor panic as it drains.
func (c *Conn) PanicOnClose() { c.endpoint.engine.Do(func() { c.flow = nil }) }

// PanicEndpoint makes the endpoint's actor panic on a message.
func (c *Conn) PanicEndpoint() {
	e := c.endpoint
	e.engine.Do(func() {
		e.domain = panickingDomain{e.domain}
		e.ref.Tell(snapshotRequest{})
	})
}

type panickingDomain struct{ Domain }

func (panickingDomain) CacheCounts() (hits, misses uint64) { panic("sabotage") }

// FailDomain fails the domain's actor.
func (c *Conn) FailDomain(cause error) {
	c.endpoint.engine.Do(func() { c.endpoint.context.Parent().Fail(cause) })
}

// ReleaseOwner releases the connection's owner, with no other step in between.
func (c *Conn) ReleaseOwner() { c.endpoint.ReleaseOwner(c.owner) }

// FailData reports every data endpoint as broken.
func (c *Conn) FailData() {
	e := c.endpoint
	e.engine.Do(func() {
		for rail := range e.hub.Node().Rails() {
			e.hub.PortFailed(rail)
		}
	})
}
