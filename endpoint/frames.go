package endpoint

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/wire"
)

const (
	frameReceives = 64
	frameSlots    = 512
	scoutSlots    = 64
	// A peer may have so many packets with the provider, but only one while
	// slots are scarce: a dead peer never gives them back.
	slotsPerPeer = 16
)

// framePort sends packets from slots of its pool, and receives those of all
// peers into buffers that they share.
type framePort struct {
	port
	receives   receives
	slotSize   int
	injectSize int
	freeSlots  []int // operations; each has the buffer of its number
	scarce     int
}

func openFramePort(r *rail, receiveCount, slotCount int) (*framePort, error) {
	traits := r.endpoint.traits
	receiveCount, slotCount = min(receiveCount, traits.RxDepth), min(slotCount, traits.TxDepth)
	ops := receiveCount + slotCount
	f := &framePort{slotSize: r.maxPacket, injectSize: traits.InjectSize, scarce: slotCount / 4}
	err := f.open(r, portOptions{EndpointOptions: fabric.EndpointOptions{Role: fabric.Frames, Ops: ops},
		completions: ops, poolSize: ops * f.slotSize})
	if err != nil {
		return nil, err
	}
	for op := ops - 1; op >= receiveCount; op-- {
		f.freeSlots = append(f.freeSlots, op)
	}
	if err := f.receives.start(&f.port, 0, receiveCount, f.slotSize); err != nil {
		return nil, errors.Join(fmt.Errorf("post receives on %s: %w", r.nic.Name, err), f.undo.Unwind())
	}
	return f, nil
}

func (f *framePort) send(route *wire.Route, packet []byte) error {
	to, err := f.resolve(route)
	if err != nil {
		return err
	}
	if len(packet) <= f.injectSize {
		return translate(f.ep.Inject(packet, to.addr))
	}
	free := len(f.freeSlots)
	if free == 0 || to.inFlight >= slotsPerPeer || to.inFlight > 0 && free <= f.scarce {
		return wire.ErrAgain
	}
	if len(packet) > f.slotSize {
		return fmt.Errorf("a packet of %d bytes is above the provider's limit of %d", len(packet), f.slotSize)
	}
	op := f.freeSlots[free-1]
	copy(f.pool[op*f.slotSize:], packet)
	if err = f.posted(op, to, f.ep.Send(op, f.buffer(op*f.slotSize, len(packet)), to.addr)); err == nil {
		f.freeSlots = f.freeSlots[:free-1]
	}
	return err
}

// poll hands the packets that have arrived to the node, and tells whether
// anything completed. A send that failed is a lost packet like any other.
func (f *framePort) poll(r *rail) (bool, error) {
	completions, err := f.lease.CQ.Read()
	for i := range completions {
		switch c, op := &completions[i], int(completions[i].Op); {
		case op < 0:
		case f.receives.has(op):
			if c.Err == 0 && c.Len <= f.slotSize {
				r.receive(f.pool[op*f.slotSize:][:c.Len])
			} else {
				r.endpoint.node.Counters.Dropped++
			}
			f.receives.spent = append(f.receives.spent, op)
		case f.completed(op):
			f.freeSlots = append(f.freeSlots, op)
		}
	}
	// Reposting waits for a quiet turn where it can, so that it delays no answer.
	if spent := len(f.receives.spent); err == nil && spent > 0 && (len(completions) == 0 || spent > f.receives.count/4) {
		err = f.receives.repost()
	}
	return len(completions) > 0, err
}
