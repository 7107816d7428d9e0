package main

import (
	"slices"
	"time"

	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/internal/job/rendezvous"
)

// A restarter keeps the accounts of `weft run --restart`. It also watches the job's
// rendezvous: a rank that comes back as the job ends would wait there for minutes.
type restarter struct {
	size, left int
	finished   bool // some rank has exited well
	// restarted has the ranks that were started again. A rank's failure is kept only if it came
	// after another rank had finished, since the job can then no longer have made up for it.
	restarted map[int]error
	suspected bool // the last look found the restarted ranks stranded

	desk  *rendezvous.Desk
	watch *rendezvous.Watch
}

func newRestarter(place launcher.Place, restarts int) (r *restarter, err error) {
	r = &restarter{size: place.Size, left: restarts, restarted: map[int]error{}}
	if restarts > 0 {
		if r.desk, err = rendezvous.NewDesk(place, rendezvous.Member{}); err != nil {
			return nil, err
		}
		r.desk.Keep()
		r.watch = r.desk.Watch()
	}
	return r, nil
}

func (r *restarter) close() {
	if r.desk != nil {
		r.watch.Close()
		r.desk.Close()
	}
}

// spend tells whether a rank that has failed is to be started again.
func (r *restarter) spend(rank int, failure error) bool {
	if r.left == 0 {
		return false
	}
	if r.left--; !r.finished {
		failure = nil
	}
	r.restarted[rank] = failure
	return true
}

// nextLook says when to call stranded: never while all ranks run, since they could meet anew.
func (r *restarter) nextLook(running int) <-chan time.Time {
	if len(r.restarted) == 0 || running == r.size {
		return nil
	}
	return time.After(250 * time.Millisecond)
}

// stranded tells whether all that still run were started again, and have been
// waiting to be admitted for two looks in a row. The error is one that still counts.
func (r *restarter) stranded(running []int) (_ bool, late error) {
	waiting, before := r.watch.Waiting(), r.suspected
	r.suspected = false
	for _, rank := range running {
		failure, restarted := r.restarted[rank]
		if !restarted || !slices.ContainsFunc(waiting, func(m rendezvous.Member) bool { return m.Rank == rank }) {
			return false, nil
		}
		if failure != nil {
			late = failure
		}
	}
	r.suspected = true
	return before, late
}
