package collective

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/base/queue"
)

// A group's collectives take its tracks in rotation, whether they are called or
// started, so each is on the same track on every rank. A track runs one at a
// time, and has tags of its own.
const tracks = 4

// Each kind of traffic has a tag, within which messages keep their order.
const (
	tagCustom = iota + 1
	tagAgreement
	tagBulk
	tagBell
	tagsInTrack
)

type track struct {
	index int

	// Guarded by Group.mu.
	busy    bool
	current entry // while it is busy
	waiting queue.Deque[entry]

	// The rest belongs to the collective that is running.
	run   run
	small []byte // the two messages of the agreement
}

// An entry is a collective that has a track or waits for it.
type entry struct {
	call  call
	since time.Duration // see clock
	turn  chan struct{}
}

func (t *track) tag(kind int) uint64 { return uint64(t.index*tagsInTrack + kind) }

// A task is a collective with its arguments, yet to be run.
type task struct {
	call call
	// bad is what is wrong with the arguments. The rank still takes part in the
	// agreement, so that the others hear.
	bad       error
	algorithm func(*run) // begins with the agreement
	dst, src  []byte
	reducer   reducer
}

// A ticket is a collective's place in the group's order.
type ticket struct {
	track *track
	turn  <-chan struct{} // closed when the track is free; nil if it is already
	first bool            // of all the group's collectives
}

// underWay counts the collectives that are running in this process.
var underWay atomic.Int32

var errUnwound = errors.New("it panicked")

// do runs a task in the caller's goroutine.
func (g *Group) do(ctx context.Context, t task) error {
	if !g.calling.CompareAndSwap(false, true) {
		return invalid("%v was called while another collective is being called on this group", t.call.kind)
	}
	defer g.calling.Store(false)
	g.mu.Lock()
	place := g.enter(t.call)
	g.mu.Unlock()
	return g.execute(ctx, place, &t)
}

// enter gives a collective the next place in the group's order. The caller holds g.mu.
func (g *Group) enter(c call) ticket {
	place := ticket{track: &g.tracks[g.entered%tracks], first: g.entered == 0}
	e := entry{call: c, since: clock()}
	if g.entered++; place.track.busy {
		e.turn = make(chan struct{})
		place.track.waiting.Push(e)
		place.turn = e.turn
	} else {
		place.track.busy, place.track.current = true, e
	}
	return place
}

func (g *Group) leave(t *track) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if t.busy = t.waiting.Len() > 0; t.busy {
		t.current = t.waiting.Pop()
		close(t.current.turn)
	}
	g.dropBoardIfDone()
}

func (g *Group) execute(ctx context.Context, place ticket, t *task) error {
	g.await(ctx, place.turn)
	r, returned := &place.track.run, false
	underWay.Add(1)
	defer func() {
		if !returned {
			g.giveUp(errUnwound) // this ends the pending transfers, so that the caller has its memory back
		}
		*r = run{}
		underWay.Add(-1)
		g.leave(place.track)
	}()
	r.ctx, r.g, r.track, r.team = ctx, g, place.track, team{rank: g.rank, size: g.Size()}
	if place.first {
		r.prepare()
	} else if !g.isPrepared.Load() {
		g.await(ctx, g.prepared)
	}
	if r.err == nil {
		r.err = g.usable(ctx)
	}
	r.task = *t
	if r.call.rank, r.call.invalid = uint32(g.rank), t.bad != nil; t.bad == nil {
		t.algorithm(r)
	} else {
		r.agree()
		r.err = fmt.Errorf("%v: %w", t.call.kind, t.bad)
	}
	returned = true
	return r.err
}

// await waits for something that an earlier collective does when it ends. If ctx
// ends first it fails the group, which ends them all.
func (g *Group) await(ctx context.Context, event <-chan struct{}) {
	if event == nil {
		return
	}
	select {
	case <-event:
	case <-ctx.Done():
		select {
		case <-event:
		default:
			g.giveUp(ctx.Err())
			<-event
		}
	}
}

// usable returns why no collective can run, or nil. If ctx has ended it fails the group, because a
// rank cannot just skip a call: the others would match it with this rank's next one.
func (g *Group) usable(ctx context.Context) error {
	err := ctx.Err()
	if err != nil {
		g.giveUp(err)
	} else if g.alive.Err() != nil {
		err = context.Cause(g.alive)
	}
	return err
}
