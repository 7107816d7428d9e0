package msg

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
)

// dialPatience is how long a connection may take to come up.
const dialPatience = 15 * time.Second

var (
	errNoAnswer   = fmt.Errorf("a dial got no answer in %s", dialPatience)
	errSuperseded = errors.New("a newer connection took its place")
)

// conn is one connection, from its dial to its close.
type conn struct {
	rail     *rail
	user     user
	handle   *fabric.Conn // nil until it has been prepared, and if that failed
	dialled  bool         // by this end
	ready    bool
	since    time.Duration // when it was begun or, once ready, when it came up
	failure  error         // why it has failed; it is then doomed, which means about to be closed
	inFlight int           // operations that were posted on it, or wait for it
	waiting  []uint32      // the caller's operations, until it is ready
	asking   bool          // it has asked for a receipt at askedAt, and had no answer yet
	askedAt  time.Duration
}

// user is what a connection serves: a path, a port or the rail's loop.
type user interface {
	// up says that the connection is ready.
	up(*conn)
	// down says that it is doomed, and must not be used again. It may be called
	// from a method that sends, so it reports nothing.
	down(*conn)
	// gone says that it has closed, and that its operations have ended.
	gone(*conn)
}

// dial begins a connection, which is down already if that fails at once. The user
// must have recorded the connection first.
func (c *conn) dial(address string, options fabric.ConnOptions, greeting hello) {
	r := c.rail
	c.dialled, c.since = true, r.owner.now()
	r.unready[c], r.eventsDue = true, 0
	d := preparation{conn: c, address: address, options: options, greeting: greeting}
	if r.nic.Traits.SlowPrepare {
		r.preparer.start(d)
		return
	}
	d.prepare()
	d.dial()
}

// accept answers a dial, and returns nil if it could not.
func (r *rail) accept(request *fabric.Request, u user, options fabric.ConnOptions) *conn {
	handle, err := request.Accept(options)
	if err != nil {
		if !diallerLeft(err) {
			r.complain(err)
		}
		return nil
	}
	c := &conn{rail: r, user: u, handle: handle, since: r.owner.now()}
	r.conns[handle], r.unready[c] = c, true
	return c
}

func (c *conn) connected() {
	if c.failure != nil {
		return
	}
	c.ready, c.since = true, c.rail.owner.now()
	delete(c.rail.unready, c)
	c.postWaiting()
	if c.failure == nil {
		c.user.up(c)
	}
}

// fail dooms the connection. It closes in the rail's next step, since closing
// reads the queue, and the caller may be in the middle of a batch from it.
func (c *conn) fail(cause error) {
	if c == nil || c.failure != nil {
		return
	}
	r := c.rail
	c.failure = cause
	delete(r.unready, c)
	r.expectStep()
	r.doomed = append(r.doomed, c)
	c.user.down(c)
}

// expectStep wakes the domain for the step that will close a connection or replace a port, unless
// one is due already.
func (r *rail) expectStep() {
	if len(r.doomed) == 0 && len(r.replacing) == 0 {
		r.owner.config.Wake()
	}
}

// closeDoomed closes the failed connections, and finishes the replacement of ports. Fences and
// rounds rely on it: once it has closed a connection, nothing more lands through it, every piece
// that did land has been reported, and its operations have ended.
func (r *rail) closeDoomed() {
	conns, ports := r.doomed, r.replacing
	r.doomed, r.replacing = nil, nil
	for _, c := range conns {
		if c.handle != nil {
			c.handle.Shutdown()
		}
	}
	r.drain()
	for _, c := range conns {
		if c.handle == nil {
			continue
		}
		if err := c.handle.Close(); err != nil {
			// A connection that would not close may still write to the callers' memory. So none of
			// its operations is reported as ended, and the whole domain fails.
			r.events.Failed(err)
			return
		}
		delete(r.conns, c.handle)
	}
	for _, p := range ports {
		p.cancelReceives()
	}
	r.drain()
	for _, c := range conns {
		if c.dialled && !c.ready {
			r.events.Log(slog.LevelDebug, fmt.Sprintf("a dial on %s came to nothing: %v", r.nic.Name, c.failure))
		}
		c.endOperations()
		c.user.gone(c)
	}
	for _, p := range ports {
		p.reopen()
	}
}

// endOperations ends what never reached the provider, or was dropped by it without a word.
func (c *conn) endOperations() {
	r := c.rail
	for op := 0; c.inFlight > 0 && op < depth; op++ {
		if r.operations[op].conn == c {
			r.ended(uint32(op), 0, fabric.ErrCanceled)
		}
	}
	for i := 0; c.inFlight > 0 && i < len(r.buffers.senders); i++ {
		if r.buffers.senders[i] == c {
			r.sent(r.buffers.large.first+i, fabric.ErrCanceled)
		}
	}
}

// refused turns the error of a post into the caller's terms. Anything but a full queue ends the connection.
func (c *conn) refused(err error) error {
	if errors.Is(err, fabric.ErrAgain) {
		return transport.ErrAgain
	}
	c.fail(err)
	return err
}
