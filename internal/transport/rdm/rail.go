package rdm

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/base/unwind"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
)

// rail is one NIC's endpoints, and the port that its links share.
type rail struct {
	transport *rdm
	index     int
	nic       *fabric.NIC

	frames      *frameEndpoint
	data        *dataEndpoint // nil while it is being replaced, or cannot be opened
	replacement *replacement
}

func (r *rail) open() (err error) {
	if r.frames, err = openFrames(r); err != nil {
		return err
	}
	if r.data, err = openData(r, nil); err != nil {
		return err
	}
	r.data.watch()
	return nil
}

func (r *rail) close() (err error) {
	if going := r.replacement; going != nil {
		for step := range going.steps {
			r.data = step.opened
		}
	}
	if r.data != nil {
		r.transport.Domain.Unwatch(r.data.lease)
		err = r.data.undo.Unwind()
	}
	r.data, r.replacement = nil, nil
	return errors.Join(err, r.closeFrames())
}

func (r *rail) doChores() (busy bool) {
	if r.frames.receives.stuck {
		r.frames.repost()
	}
	if r.data != nil && r.data.receives.stuck {
		r.data.repost()
	}
	return r.replacement != nil && r.followReplacement()
}

// Address returns the data endpoint's address.
func (r *rail) Address() string {
	if r.data == nil {
		return ""
	}
	return string(r.data.ep.Name())
}

// noteStray logs an error that belongs to no operation, such as a failed handshake on efa.
func (r *rail) noteStray(c *fabric.Completion) {
	if c.Err != 0 {
		r.transport.Events.Log(slog.LevelInfo, fmt.Sprintf("%s reports: %v (provider's code %d)", r.nic.Name, c.Err, c.Detail))
	}
}

// replacement closes a data endpoint and opens the next. That can wait for the NIC,
// and pins memory again, so where the provider allows it is done off the turn.
type replacement struct {
	old      *dataEndpoint
	steps    chan replacementStep // one when it has closed, and one when it has opened
	closed   func()               // nil once called
	reopened func(error)

	since  time.Duration // when a tick first saw it closing, or 0
	warned bool
}

// slowClose is how long a failover may take.
const slowClose = 2 * time.Second

// watchClose warns once when a data endpoint is slow to close, if the provider has a known cause
// for that.
func (r *rail) watchClose() {
	switch going, now := r.replacement, r.transport.now; {
	case going == nil || going.closed == nil || going.warned:
	case going.since == 0:
		going.since = now
	case now-going.since >= slowClose && r.nic.CloseCaveat() != "":
		going.warned = true
		r.transport.warn("transfers wait for the data endpoint on %s to close: %s", r.nic.Name, r.nic.CloseCaveat())
	}
}

type replacementStep struct {
	opened *dataEndpoint
	err    error
}

// Replace replaces the data endpoint.
func (r *rail) Replace(closed func(), reopened func(error)) {
	t, old := r.transport, r.data
	if old != nil {
		old.drain()
		t.Domain.Unwatch(old.lease)
	}
	going := &replacement{old: old, steps: make(chan replacementStep, 2), closed: closed, reopened: reopened}
	r.data, r.replacement = nil, going
	if t.nic.Pins {
		go going.run(r)
	} else {
		going.run(r)
	}
	r.followReplacement()
}

func (going *replacement) run(r *rail) {
	defer r.transport.Wake()
	defer close(going.steps)
	defer func() {
		if value := recover(); value != nil { // a panic on this goroutine would otherwise end the host process
			going.steps <- replacementStep{err: unwind.Recovered(value)}
		}
	}()
	var former *fabric.Endpoint
	if going.old != nil {
		former = going.old.ep
		if err := going.old.undo.Unwind(); err != nil {
			going.steps <- replacementStep{err: err}
			return
		}
	}
	going.steps <- replacementStep{}
	r.transport.Wake()
	opened, err := openData(r, former)
	going.steps <- replacementStep{opened, err}
}

// followReplacement passes on the steps that have been taken, and tells whether there were any.
func (r *rail) followReplacement() (busy bool) {
	t, going := r.transport, r.replacement
	for ; len(going.steps) > 0; busy = true {
		step := <-going.steps
		switch {
		case going.closed == nil:
			if r.data, r.replacement = step.opened, nil; step.err == nil {
				r.data.watch()
			}
			going.reopened(step.err)
			return true
		case step.err != nil:
			// The old endpoint may still use its buffers. Only the domain's end can stop that.
			r.replacement = nil
			t.Events.Failed(fmt.Errorf("close the data endpoint on %s: %w", r.nic.Name, step.err))
			return true
		case going.old != nil:
			going.old.endAll(transport.ErrReplaced)
		}
		going.closed()
		going.closed = nil
	}
	t.chores++
	return busy
}
