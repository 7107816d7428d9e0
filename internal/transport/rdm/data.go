package rdm

import (
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/ofi"
)

const (
	// landingReceives are posted where each write consumes a receive.
	landingReceives = 256
	// readPatience is how long the reads that flush GPU memory may go unanswered.
	readPatience = 500 * time.Millisecond
	poolSize     = 64 // where those reads put their byte, which nobody looks at
)

// dataEndpoint carries pieces. Its first operation numbers are package flow's, and the rest are for
// the receives that writes consume on some providers.
type dataEndpoint struct {
	endpoint
	failed bool // it awaits its replacement

	self       route
	reading    [maxDepth]bool // by operation
	reads      int
	readsSince time.Duration // when a tick first saw the reads stand still, or 0
}

// openData may be called off the turn, so it leaves the endpoint unwatched.
func openData(r *rail, former *fabric.Endpoint) (*dataEndpoint, error) {
	t := r.transport
	d := new(dataEndpoint)
	role, receiveCount := fabric.Writes, 0
	if t.Tagged {
		role = fabric.Tagged
	} else if t.nic.RxCQData {
		receiveCount = min(landingReceives, t.nic.RxDepth)
	}
	ops := t.traits.Depth + receiveCount
	err := d.open(r, endpointOptions{
		EndpointOptions: fabric.EndpointOptions{Role: role, Ops: ops, DeviceMemory: t.DeviceMemory, Replaces: former},
		carries:         ofi.Pieces, completions: ops + max(t.traits.LandingRoom, guardedRoom), poolSize: poolSize,
		closeThrough: func(closeEndpoint func() error) error { return t.Domain.Detach(r.index, closeEndpoint) },
	})
	if err != nil {
		return nil, err
	}
	if t.Whole128 && !d.ep.Ordered128() {
		err := fmt.Errorf("%s no longer promises the order that NCCL was told it has; set NCCL_PROTO=simple and start again", r.nic.Name)
		return nil, errors.Join(err, d.undo.Unwind())
	}
	t.Domain.Attach(d.lease, d.ep)
	d.self.name = string(d.ep.Name())
	if err := d.startReceives(t.traits.Depth, receiveCount, 0); err != nil {
		return nil, errors.Join(fmt.Errorf("post receives on %s: %w", r.nic.Name, err), d.undo.Unwind())
	}
	return d, nil
}

func (d *dataEndpoint) watch() {
	t := d.rail.transport
	if t.Domain.Watch(d.lease, ofi.Pieces, d.handle); d.receives.stuck {
		t.chores++
	}
}

// handle passes on the pieces that have ended or landed.
func (d *dataEndpoint) handle(completions []fabric.Completion, err error) {
	r, events := d.rail, &d.rail.transport.Events
	// With its direct copies on, shm may have read these pieces from a sender that has aborted and
	// reused its memory. That sender's close frame was sent first, so all packets are handled
	// before the pieces are believed.
	for more := r.nic.Provider == "shm"; more; {
		packets, err := r.frames.lease.CQ.Read()
		r.frames.handle(packets, err)
		more = len(packets) > 0
	}
	for i := range completions {
		c, op := &completions[i], int(completions[i].Op)
		if c.Remote && c.Err == 0 {
			data, length := ofi.Landing(r.transport.nic, c)
			events.Landed(r.index, data, length)
		}
		switch {
		case op < 0: // not an operation of this end's; if a peer's write has failed, its sender deals with it
			r.noteStray(c)
		case d.receives.has(op):
			d.receives.spent = append(d.receives.spent, c.Op)
		case c.Err != 0:
			d.end(op, 0, c.Err)
		default:
			d.end(op, c.Len, nil)
		}
	}
	if err != nil {
		d.fail(err)
	} else if len(d.receives.spent) > 0 {
		d.repost()
	}
}

func (d *dataEndpoint) end(op, length int, err error) {
	if d.reading[op] {
		d.reads, d.readsSince, d.reading[op] = d.reads-1, 0, false
	}
	if d.completed(op) { // efa may report an error for an operation that has ended already
		d.rail.transport.Events.Ended(d.rail.index, uint32(op), length, err)
	}
}

// drain passes on what has completed, just before the endpoint closes.
func (d *dataEndpoint) drain() {
	for range 1 + unguardedRoom/64 { // a peer may never stop writing
		completions, err := d.lease.CQ.Read()
		if err != nil || len(completions) == 0 {
			break
		}
		d.handle(completions, nil)
	}
	d.byName = nil
}

func (d *dataEndpoint) endAll(err error) {
	for op := range d.rail.transport.traits.Depth {
		d.end(op, 0, err)
	}
}

func (d *dataEndpoint) repost() {
	if err := d.postReceives(); err != nil {
		d.fail(err)
	} else if d.receives.stuck {
		d.rail.transport.chores++
	}
}

func (d *dataEndpoint) fail(cause error) {
	if t := d.rail.transport; !d.failed {
		d.failed = true
		t.warn("the data endpoint on %s failed and is being replaced: %v", d.rail.nic.Name, cause)
		t.Events.PortFailed(d.rail.index)
	}
}

func (d *dataEndpoint) readBack(op uint32, from transport.Target) error {
	self, err := d.resolve(&d.self)
	if err == nil {
		err = d.posted(int(op), self, d.ep.Read(int(op), d.buffer(0, 1), self.addr, from.Address, from.Key))
	}
	if err == nil {
		d.reads, d.reading[op] = d.reads+1, true
	}
	return err
}

func (d *dataEndpoint) watchReads() {
	switch now := d.rail.transport.now; {
	case d.reads == 0:
	case d.readsSince == 0:
		d.readsSince = now
	case now-d.readsSince >= readPatience:
		d.fail(errors.New("a read that flushes GPU memory got no answer"))
	}
}
