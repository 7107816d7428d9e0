package rdm

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/ofi"
)

const (
	frameReceives = 64
	frameSlots    = 512
	// A peer may have so many packets with the provider, but only one while
	// slots are scarce: a dead peer never gives them back.
	slotsPerPeer = 64
)

var errEndpointGone = errors.New("its NIC says that the endpoint does not exist")

// frameEndpoint sends packets from slots of its pool, and receives those of all
// peers into buffers that they share.
type frameEndpoint struct {
	endpoint
	slotSize   int
	injectSize int
	freeSlots  []int   // operations; each has the buffer of its number
	senders    []*link // by operation
	scarce     int
}

func openFrames(r *rail) (*frameEndpoint, error) {
	t := r.transport
	receiveCount, slotCount := min(frameReceives, t.nic.RxDepth), min(frameSlots, t.nic.TxDepth)
	ops := receiveCount + slotCount
	f := &frameEndpoint{slotSize: t.traits.MaxPacket, injectSize: t.nic.InjectSize, senders: make([]*link, ops), scarce: slotCount / 4}
	err := f.open(r, endpointOptions{EndpointOptions: fabric.EndpointOptions{Role: fabric.Frames, Ops: ops},
		carries: ofi.Packets, completions: ops, poolSize: ops * f.slotSize})
	if err != nil {
		return nil, err
	}
	for op := ops - 1; op >= receiveCount; op-- {
		f.freeSlots = append(f.freeSlots, op)
	}
	if err := f.startReceives(0, receiveCount, f.slotSize); err != nil {
		return nil, errors.Join(fmt.Errorf("post receives on %s: %w", r.nic.Name, err), f.undo.Unwind())
	}
	if f.receives.stuck {
		t.chores++
	}
	t.Domain.Watch(f.lease, ofi.Packets, f.handle)
	return f, nil
}

func (r *rail) closeFrames() error {
	closing := r.frames
	if r.frames = nil; closing == nil {
		return nil
	}
	closing.byName = nil
	closing.rail.transport.Domain.Unwatch(closing.lease)
	return closing.undo.Unwind()
}

func (f *frameEndpoint) send(from *link, packet []byte) error {
	to, err := f.resolve(&from.frames)
	if err != nil {
		return err
	}
	if len(packet) <= f.injectSize {
		return ofi.Translate(f.ep.Inject(packet, to.addr))
	}
	free := len(f.freeSlots)
	if free == 0 || to.inFlight >= slotsPerPeer || to.inFlight > 0 && free <= f.scarce {
		return transport.ErrAgain
	}
	if len(packet) > f.slotSize {
		return fmt.Errorf("a packet of %d bytes is above the provider's limit of %d", len(packet), f.slotSize)
	}
	op := f.freeSlots[free-1]
	copy(f.pool[op*f.slotSize:], packet)
	if err = f.posted(op, to, f.ep.Send(op, f.buffer(op*f.slotSize, len(packet)), to.addr)); err == nil {
		f.freeSlots, f.senders[op] = f.freeSlots[:free-1], from
	}
	return err
}

// handle passes on the packets that have arrived.
func (f *frameEndpoint) handle(completions []fabric.Completion, err error) {
	r := f.rail
	for i := range completions {
		switch c, op := &completions[i], int(completions[i].Op); {
		case op < 0:
			r.noteStray(c)
		case f.receives.has(op):
			length := c.Len
			if c.Err != 0 || length > f.slotSize {
				length = 0 // so that it is counted as dropped
			}
			r.transport.Events.Received(r.index, f.pool[op*f.slotSize:][:length])
			f.receives.spent = append(f.receives.spent, c.Op)
		case f.completed(op):
			if f.freeSlots = append(f.freeSlots, op); c.Err != 0 {
				f.sendFailed(f.senders[op], c)
			}
		}
	}
	switch {
	case err != nil:
		r.transport.Events.Failed(fmt.Errorf("receive frames on %s: %w", r.nic.Name, err))
	case len(f.receives.spent) > f.receives.count/4: // posting several at once costs less
		f.repost()
	}
}

func (f *frameEndpoint) sendFailed(from *link, c *fabric.Completion) {
	switch {
	case from.events == nil:
	case f.rail.nic.EndpointGone(c):
		from.events.Refused(errEndpointGone)
	default:
		from.events.Disturbed()
	}
}

func (f *frameEndpoint) repost() {
	t := f.rail.transport
	if err := f.postReceives(); err != nil {
		t.Events.Failed(fmt.Errorf("receive frames on %s: %w", f.rail.nic.Name, err))
	} else if f.receives.stuck {
		t.chores++
	}
}
