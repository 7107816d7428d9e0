package endpoint

import (
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/wire"
)

// WindowOptions say what a peer may do with a window, apart from reading it.
type WindowOptions = flow.WindowOptions

// Window is a region that one peer may put to and get from. It ends with the
// connection that exposed it, and with its region.
type Window struct {
	endpoint *Endpoint
	flow     *flow.Window // belongs to the turn, but for its ID
}

// Expose opens a whole region to the peer of an accepted connection. out is a
// connection to the same peer, on which its gets are answered.
func (c *Conn) Expose(out *Conn, region *Region, options WindowOptions) (*Window, error) {
	e := c.endpoint
	if out.endpoint != e || region.endpoint != e {
		return nil, &wire.Error{Kind: wire.BadArgument, Cause: "a window's connections and its memory must belong to one domain"}
	}
	w, err := &Window{endpoint: e}, errDomainStopped
	if e.engine.Do(func() { w.flow, err = c.flow.Expose(out.flow, &region.flow, options) }); err != nil {
		return nil, err
	}
	return w, nil
}

// ID returns the number by which the peer names the window. It is never 0.
func (w *Window) ID() uint64 { return w.flow.ID() }

// Close is a fence: when it returns, nothing more lands in the window or is read from it.
func (w *Window) Close() {
	e := w.endpoint
	var closed <-chan struct{}
	e.engine.Do(func() {
		closed = w.flow.Close()
		e.hub.SendDue()
	})
	e.await(closed)
}
