package endpoint

import (
	"log/slog"
	"time"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/wire"
)

// unused asks the endpoint to see whether it still has users.
type unused struct{}

// retireIfUnused ends a transient endpoint once its peers have acknowledged
// what it sent, or have timed out.
func (e *Endpoint) retireIfUnused() {
	if e.config.Transient && !e.broken && len(e.listeners)+len(e.conns)+len(e.regions) == 0 {
		e.leave(max(e.config.Settings.PeerTimeout, config.Default().PeerTimeout))
	}
}

// leave says goodbye to the peers, and gives them patience to acknowledge. A second call can
// only shorten that wait.
func (e *Endpoint) leave(patience time.Duration) {
	e.retired.Store(true)
	if e.linger != nil {
		if patience > stopLinger {
			return
		}
		e.linger.Stop()
	} else {
		e.hub.Node().Leave()
		e.leaving = true
	}
	e.linger = time.AfterFunc(patience, func() { e.ref.Tell(settled{}) })
}

// Stepped is called at the end of each turn, with the turn held.
func (e *Endpoint) Stepped() {
	if e.leaving && e.hub.Settled() {
		e.leaving = false
		e.ref.Tell(settled{})
	}
}

func (e endpointActor) Drain(c *actors.Context) {
	if e.hub == nil || e.broken {
		c.Finish()
		return
	}
	e.leave(stopLinger)
}

func (e endpointActor) Release(cause error) {
	e.retired.Store(true)
	e.engine.SetWorker(nil)
	if e.linger != nil {
		e.linger.Stop()
	}
	if e.hub != nil {
		e.undo.Push(func() error { e.snapshot(false); return nil }) // the device keeps the totals
		e.undo.Push(e.lastWords)
	}
	if err := e.undo.Unwind(); err != nil {
		e.journal.record(slog.LevelWarn, "close the endpoint: "+err.Error())
	}
	// The remaining requests may end only now, because until every fi_endpoint is closed a NIC can
	// still touch their memory.
	if e.hub != nil {
		e.hub.Abandon(failureKind(cause))
	}
	for _, c := range e.stranded {
		if !isClosed(c.ended) {
			close(c.ended)
		}
	}
}

// lastWords tries to say goodbye after a panic, so that peers need not wait for their timeout.
func (e *Endpoint) lastWords() error {
	if e.broken {
		e.hub.Node().Leave()
		e.hub.SendDue()
	}
	return nil
}

func failureKind(cause error) wire.Kind {
	if cause == nil {
		return wire.Stopped
	}
	return wire.Internal
}

// Fail ends an endpoint whose state cannot be trusted. Its supervisor starts
// another. The caller holds the turn.
func (e *Endpoint) Fail(cause error) {
	e.distrust(cause)
	e.ref.Fail(cause)
	e.ref.Tell(settled{}) // in case it is lingering already
}

// distrust stops all use of the hub, whose state may be half changed.
func (e *Endpoint) distrust(cause error) {
	// The warning comes before any request fails, since the request's caller may then end the
	// process.
	e.config.Log.Warn("a domain has failed, and its connections with it: " + cause.Error())
	e.broken, e.failure = true, cause
	e.failed.Store(true)
	e.retired.Store(true)
	e.engine.SetWorker(nil)
	// No turn will end the requests of the connections that are stopping, so they must not wait
	// for that.
	for c := range e.conns {
		if c.stopping {
			c.ref.Tell(drained{})
		}
	}
}
