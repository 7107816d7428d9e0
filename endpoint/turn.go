package endpoint

import (
	"time"

	"github.com/weft/weft/progress"
)

// worker is the endpoint as its domain's turn sees it.
type worker struct{ *Endpoint }

// polling decides in which turns the data endpoints are polled. A poll can be a
// system call, which small messages should not pay for in every turn.
type polling struct {
	sinceData int // turns since a piece was posted or ended
	skipped   int
}

const (
	// Data endpoints are polled in every turn for hotTurns after their last use.
	hotTurns = 4096
	// After that they are polled less often, and rarely if nothing can come.
	expectingEvery = 8
	idleEvery      = 256
)

func (p *polling) heat() { p.sinceData = 0 }

func (p *polling) dataDue(expecting, answering bool) bool {
	p.skipped++
	if p.sinceData < hotTurns {
		p.sinceData++
	}
	if p.skipped < idleEvery && (!expecting || p.sinceData == hotTurns && (answering || p.skipped < expectingEvery)) {
		return false
	}
	p.skipped = 0
	return true
}

func (p *polling) pollNext() { p.skipped = idleEvery }

func (w worker) Step() (busy bool) {
	w.node.StartTurn() // what was just submitted waits for no poll
	// Frames come first: one may say that a piece must not be trusted.
	busy = w.medium.pollFrames()
	// Polling data can mean copying megabytes, which the peer should not wait out
	// for a piece that it has just asked for.
	if busy && w.mover.Expecting() {
		w.node.Flush()
	}
	if w.polling.dataDue(w.mover.Expecting() || w.flushes.count > 0, busy) && w.medium.pollData() {
		w.polling.heat()
		busy = true
	}
	if w.flushes.waiting.Len() > 0 {
		w.postReads()
	}
	w.node.Flush()
	if w.leaving && w.node.Settled() {
		w.leaving = false
		w.ref.Tell(settled{})
	}
	return busy
}

// publishEvery is how old the totals can be that a stuck domain shows.
const publishEvery = time.Second

func (w worker) Tick(elapsed time.Duration) {
	// What arrived while this thread was not running must count before any silence does.
	w.polling.pollNext()
	w.Step()
	w.node.Tick(elapsed)
	w.watchFlushes(elapsed)
	if w.sincePublished += elapsed; w.sincePublished >= publishEvery {
		w.sincePublished = 0
		w.snapshot(false)
	}
}

func (w worker) TickInterval() time.Duration {
	if w.flushes.count > 0 {
		return flushTick
	}
	return w.node.TickInterval()
}

func (w worker) Arm(fds []int) ([]int, progress.Rest) {
	w.polling.pollNext()
	fds, rest := w.medium.arm(fds)
	if w.node.Blocked() || w.flushes.waiting.Len() > 0 {
		rest = max(rest, progress.Doze)
	}
	return fds, rest
}

func (w worker) Panicked(err error) { w.fail(err) }
