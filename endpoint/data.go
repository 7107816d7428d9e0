package endpoint

import (
	"errors"
	"fmt"
	"math/bits"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/wire"
)

const (
	maxDataDepth = 256
	// The CQ's room for peers' writes starts at the first of these, and may double up to the second.
	firstLandingRoom, lastLandingRoom = 1 << 12, 1 << 19
	// landingReceives are posted where each write consumes a receive.
	landingReceives = 256
)

// dataPort carries bulk data. Its operations are the mover's, then the flushes',
// then any receives that writes consume.
type dataPort struct {
	port
	depth    int
	receives receives
	self     wire.Route // for flushes
	used     bool       // a piece has ended or landed, so there may be something to flush
}

// dataDepth is how many pieces a data endpoint may have posted.
func (e *Endpoint) dataDepth() int {
	depth := min(maxDataDepth, e.traits.TxDepth)
	if e.config.Settings.Protocol == config.ProtocolSendRecv {
		depth = min(depth, 1<<min(e.traits.TagBits, 30))
	}
	return max(depth, 2)
}

// makeRoom sees that each data CQ can take so many writes, where they could overrun it.
// The round that replaces the endpoints pauses a peer before it reads another offer.
func (e *Endpoint) makeRoom(writes int) error {
	if !e.traits.UnguardedCQ || writes <= max(e.landingRoom, firstLandingRoom) {
		return nil
	}
	if writes > lastLandingRoom {
		return fmt.Errorf("the posted receives could take more than %d writes, which is all that a completion queue has room for", lastLandingRoom)
	}
	e.landingRoom = 1 << bits.Len(uint(writes-1))
	for rail := range e.rails {
		e.node.DataFailed(rail)
	}
	return nil
}

func openDataPort(r *rail) (*dataPort, error) {
	e := r.endpoint
	d := &dataPort{depth: e.dataDepth()}
	role, receiveCount := fabric.Writes, 0
	if e.config.Settings.Protocol == config.ProtocolSendRecv {
		role = fabric.Tagged
	} else if e.traits.RxCQData {
		receiveCount = min(landingReceives, e.traits.RxDepth)
	}
	ops := d.depth + flushDepth + receiveCount
	err := d.open(r, portOptions{
		EndpointOptions: fabric.EndpointOptions{Role: role, Ops: ops, DeviceMemory: e.config.DeviceMemory},
		completions:     ops + max(e.landingRoom, firstLandingRoom), poolSize: flushDepth * flushSize,
		closeThrough: func(closeEndpoint func() error) error { return e.resources.Detach(r.index, closeEndpoint) },
	})
	if err != nil {
		return nil, err
	}
	if e.config.Whole128 && !d.ep.Ordered128() {
		err := fmt.Errorf("%s no longer promises the order that NCCL was told it has; set NCCL_PROTO=simple and start again", r.nic.Name)
		return nil, errors.Join(err, d.undo.Unwind())
	}
	e.resources.Attach(r.index, d.lease, d.ep)
	d.self.Address = string(d.ep.Name())
	if err := d.receives.start(&d.port, d.depth+flushDepth, receiveCount, 0); err != nil {
		return nil, errors.Join(fmt.Errorf("post receives on %s: %w", r.nic.Name, err), d.undo.Unwind())
	}
	return d, nil
}

// poll reports what has completed, and tells whether anything has.
func (d *dataPort) poll(r *rail) (bool, error) {
	e := r.endpoint
	completions, err := d.lease.CQ.Read()
	// With its direct copies on, shm may have read these pieces from a sender that
	// has given its memory up since. Such a sender has said so first.
	for more := len(completions) > 0 && r.nic.Provider == "shm"; more; {
		more = network{e}.pollFrames()
	}
	for i := range completions {
		c, op := &completions[i], int(completions[i].Op)
		var failure error
		if c.Err != 0 {
			failure = c.Err
		}
		if c.Remote && failure == nil {
			d.used = true
			e.mover.Landed(r.index, c.Data)
		}
		switch {
		case d.receives.has(op):
			d.receives.spent = append(d.receives.spent, op)
		case op < 0:
			// A write that failed here is one that its sender will miss.
		case op < d.depth:
			d.used = true
			d.completed(op)
			e.mover.Completed(r.index, uint32(op), c.Len, failure)
		case d.completed(op):
			e.flushed(r, op-d.depth, failure)
		}
	}
	if err == nil && len(d.receives.spent) > 0 {
		err = d.receives.repost()
	}
	return len(completions) > 0, err
}
