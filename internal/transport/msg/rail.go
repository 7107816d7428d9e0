package msg

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/base/shortage"
	"github.com/weft/weft/internal/base/unwind"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/ofi"
)

const (
	// Reading connection events takes system calls, so a busy rail does it only
	// this often: seldom as a rule, and more often while a connection is being made.
	eventInterval    = time.Millisecond
	diallingInterval = 50 * time.Microsecond
	eventsPerStep    = 64
	tickInterval     = 5 * time.Millisecond
	// complaintInterval spaces out the warnings about dials that cannot be accepted.
	complaintInterval = 10 * time.Second
)

// rail is one NIC: its listener, its queue, its buffers and its connections.
type rail struct {
	owner   *connections
	events  *transport.Events
	index   int
	nic     *fabric.NIC
	lease   *ofi.Lease
	hub     *fabric.Hub
	address string
	undo    unwind.Stack

	buffers    buffers
	operations []operation // package flow's, by number
	unasked    int         // of those, how many have left or are overdue; see receipt.go
	preparer   preparer
	loop       loop

	conns     map[*fabric.Conn]*conn
	paths     map[string]*path // by the peer's address
	ports     map[string]*port // by token
	unready   map[*conn]bool   // being dialled or accepted
	timed     map[*path]bool   // with something for tick to do
	doomed    []*conn          // failed connections, which the next step closes
	replacing []*port          // ports that the next step replaces

	eventsDue, tickDue time.Duration
	nextComplaint      time.Duration
}

func openRail(owner *connections, index int) (_ *rail, err error) {
	config := &owner.config
	r := &rail{
		owner: owner, events: &config.Events, index: index, nic: config.NICs[index],
		operations: make([]operation, depth),
		conns:      make(map[*fabric.Conn]*conn), paths: make(map[string]*path), ports: make(map[string]*port),
		unready: make(map[*conn]bool), timed: make(map[*path]bool),
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.undo.Unwind())
		}
	}()
	domain, ops := config.Domain, r.buffers.plan(r.nic)
	if r.lease, err = domain.Lend(index, ofi.Packets|ofi.Pieces, ops); err != nil {
		return nil, err
	}
	r.undo.Push(func() error { return domain.TakeBack(r.lease) })
	if err = r.buffers.open(domain, r.lease, &r.undo); err != nil {
		return nil, err
	}
	options := fabric.HubOptions{Ops: ops, Receives: r.buffers.receives.count, DeviceMemory: config.DeviceMemory}
	if r.hub, err = r.lease.Domain.OpenHub(r.lease.CQ, options); err != nil {
		return nil, err
	}
	r.address = string(r.hub.Name())
	domain.Attach(r.lease, nil)
	r.undo.Push(func() error { return domain.Detach(index, r.closeHub) })
	if err = r.buffers.postReceives(r.hub); err != nil {
		return nil, fmt.Errorf("post receives on %s: %w", r.nic.Name, err)
	}
	domain.Watch(r.lease, ofi.Packets|ofi.Pieces, r.complete)
	r.undo.Push(func() error {
		domain.Unwatch(r.lease)
		return nil
	})
	return r, nil
}

func (r *rail) closeHub() error {
	err := r.preparer.stop()
	for handle := range r.conns {
		handle.Shutdown()
		err = errors.Join(err, handle.Close())
	}
	return errors.Join(err, r.hub.Close())
}

// complete handles a batch from the rail's queue.
func (r *rail) complete(batch []fabric.Completion, err error) {
	if err != nil {
		r.events.Failed(fmt.Errorf("read the completion queue of %s: %w", r.nic.Name, err))
		return
	}
	b := &r.buffers
	for i := range batch {
		c, op := &batch[i], int(batch[i].Op)
		if c.Remote && c.Err == 0 {
			data, length := ofi.Landing(&r.nic.Traits, c)
			r.events.Landed(r.index, data, length)
		}
		switch {
		case op < 0:
		case op < depth:
			r.completed(uint32(op), c.Len, c.Err)
		case b.receives.has(op):
			if !c.Remote && c.Err == 0 && c.Len > 0 && c.Len <= r.buffers.receives.size { // an empty one asks for a receipt
				r.events.Received(r.index, b.receives.bytes(op)[:c.Len])
			}
			b.receives.give(op)
		default:
			r.sent(op, c.Err)
		}
	}
}

// drain handles all that is in the queue. No receive is posted meanwhile, so peers cannot keep the
// loop going with new packets.
func (r *rail) drain() {
	for {
		batch, err := r.lease.CQ.Read()
		if r.complete(batch, err); len(batch) == 0 || err != nil {
			return
		}
	}
}

func (r *rail) step(now time.Duration) (busy bool) {
	if r.preparer.finished.Load() {
		r.dialPrepared()
	}
	if now >= r.eventsDue {
		if busy = r.readEvents(now); now >= r.tickDue {
			r.tick(now)
		}
	}
	for len(r.doomed) > 0 || len(r.replacing) > 0 {
		r.closeDoomed()
		busy = true
	}
	if len(r.buffers.receives.free) >= repostBatch {
		r.repost()
	}
	return busy
}

func (r *rail) repost() {
	if err := r.buffers.postReceives(r.hub); err != nil {
		r.events.Failed(fmt.Errorf("post receives on %s: %w", r.nic.Name, err))
	}
}

func (r *rail) arm() transport.Rest {
	r.repost()
	r.eventsDue = 0
	switch {
	case len(r.doomed) > 0, len(r.replacing) > 0, r.preparer.finished.Load(), !r.hub.TryWait():
		return transport.Continue
	case len(r.unready) > 0, len(r.timed) > 0, r.unasked > 0:
		return transport.Doze
	}
	return transport.Block
}

func (r *rail) tick(now time.Duration) {
	r.tickDue = now + tickInterval
	for c := range r.unready {
		if now-c.since > dialPatience {
			c.fail(errNoAnswer)
		}
	}
	for p := range r.timed {
		if !p.tick(now) {
			delete(r.timed, p)
		}
	}
	r.askReceipts(now)
}

func (r *rail) readEvents(now time.Duration) (busy bool) {
	for range eventsPerStep {
		event, ok := r.hub.NextEvent()
		if !ok {
			r.eventsDue = now + eventInterval
			if len(r.unready) > 0 {
				r.eventsDue = now + diallingInterval
			}
			break
		}
		busy = true
		switch event.Kind {
		case fabric.Dialled:
			r.answer(event.Request)
		case fabric.Connected:
			r.conns[event.Conn].connected()
		case fabric.Broken:
			r.conns[event.Conn].fail(event.Err)
		case fabric.Trouble:
			r.complain(event.Err)
		}
	}
	return busy
}

func (r *rail) complain(err error) {
	if now := r.owner.now(); now >= r.nextComplaint {
		r.nextComplaint = now + complaintInterval
		r.events.Log(slog.LevelWarn, shortage.Explain(err).Error())
	}
}
