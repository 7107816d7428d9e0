package domain

import (
	"time"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/ofi"
)

// queues is the completion queues that a domain polls, by what they report on.
type queues struct {
	watch   *fabric.Watch
	packets [transport.MaxRails]fabric.QueueSet
	pieces  fabric.QueueSet
	told    expectation // what the watch was last told
}

// expectation is what a hub is waiting for. The watch reads those queues in every look, and the
// others only now and then.
type expectation struct {
	packets, frameRails transport.RailSet
	pieces, valid       bool
}

// Watch has a queue polled in the domain's turns.
func (q *queues) Watch(lease *ofi.Lease, carries ofi.Cargo, handle func([]fabric.Completion, error)) {
	bit := q.watch.Add(lease.CQ, handle)
	if carries&ofi.Packets != 0 {
		q.packets[lease.Rail] |= bit
	}
	if carries&ofi.Pieces != 0 {
		q.pieces |= bit
	}
	q.told.valid = false
}

// Unwatch undoes Watch.
func (q *queues) Unwatch(lease *ofi.Lease) {
	bit := q.watch.Remove(lease.CQ)
	q.packets[lease.Rail] &^= bit
	q.pieces &^= bit
}

func (q *queues) expect(e expectation) {
	var expected, forSends fabric.QueueSet
	if e.pieces {
		expected = q.pieces
	}
	for rail := range e.frameRails.All() {
		if forSends |= q.packets[rail]; e.packets.Has(rail) {
			expected |= q.packets[rail]
		}
	}
	q.watch.Expect(expected, forSends)
	q.told = e
}

// worker is the domain's [progress.Worker]. Submit, which starts a request, is the hub's own.
type worker struct {
	*flow.Hub
	*queues
	endpoint  *endpoint.Endpoint
	transport transport.Transport
	// thorough says that the next look reads every queue, and always that each does.
	thorough, always bool
}

// Serve starts the domain's turns.
func (d *Domain) Serve(hub *flow.Hub) {
	// A mediated queue has work in Go that a look from C would skip, so every turn reads all
	// queues through Go.
	d.engine.SetWorker(&worker{Hub: hub, queues: &d.queues, endpoint: d.endpoint, transport: hub.Transport(), always: d.traits.Mediated})
	if !d.config.OverSharedMemory() {
		d.engine.SetLooker(d.watch.Looker())
	}
}

// Step is one turn. The watch passes completions to the transport, which reports them to the
// hub. SendDue then posts the frames and pieces that have become due.
func (w *worker) Step(look bool) (busy bool) {
	if look {
		w.SendDue() // requests that were just submitted leave before the poll
		if w.thorough || w.always {
			w.thorough, busy = false, w.watch.ReadAll()
		} else {
			w.watch.Look()
		}
	}
	busy = w.watch.Handle() || busy
	busy = w.transport.Step() || busy
	w.SendDue()
	w.endpoint.Stepped()
	return busy
}

func (w *worker) Outlook() (due, sendsWait bool) {
	now := expectation{frameRails: w.Node().FrameRails(), valid: true}
	if now.packets, now.pieces = w.Expecting(); now != w.told {
		w.expect(now)
	}
	return w.Blocked(), w.SendsWait()
}

// catchUpPolls bounds the polls with which a tick begins.
const catchUpPolls = 16

func (w *worker) Tick(wall time.Duration) {
	// Poll first: answers that arrived while this thread was not running must be seen before the
	// timers judge a peer to be silent.
	for range catchUpPolls {
		if w.thorough = true; !w.Step(true) {
			break
		}
	}
	w.Hub.Tick(wall)
	w.endpoint.Ticked(wall)
}

func (w *worker) Arm(fds []int) ([]int, transport.Rest) {
	w.thorough = true
	fds, idle, signalled := w.watch.Arm(fds)
	fds, rest := w.transport.Arm(fds)
	switch {
	case !idle:
		rest = transport.Continue
	case !signalled || w.Blocked():
		rest = max(rest, transport.Doze)
	}
	return fds, rest
}
