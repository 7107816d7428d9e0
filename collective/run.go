package collective

import (
	"context"
	"errors"

	"github.com/weft/weft"
)

// A run is one collective on one rank. After its first error its methods do
// nothing, so an algorithm reads as its steps alone.
type run struct {
	task
	ctx   context.Context
	g     *Group
	track *track
	team
	// divisor is what a finished sum is divided by, if it is more than one.
	divisor int
	err     error
}

// A team is the ranks among which an algorithm runs, numbered from 0: the whole
// group, or some of it.
type team struct {
	rank, size int
	ranks      []int // their numbers in the group; nil if these are the same
}

func (t team) inGroup(rank int) int {
	if t.ranks == nil {
		return rank
	}
	return t.ranks[rank]
}

// around returns the rank that is offset places further round the ring.
func (t team) around(offset int) int {
	return ((t.rank+offset)%t.size + t.size) % t.size
}

// within runs the steps of an algorithm, but never the agreement, in a team.
func (r *run) within(t team, steps func()) {
	whole := r.team
	r.team = t
	steps()
	r.team = whole
}

// A transfer is a send or receive under way. The zero value is one that is done.
type transfer struct {
	request *weft.Request
	rank    int // in the group
	size    int
}

// conn, check and violation take a rank's number in the group.
func (r *run) conn(rank int) *weft.Conn {
	if r.err != nil {
		return nil
	}
	conn, err := r.g.conn(r.ctx, rank)
	r.check(rank, err)
	return conn
}

func (r *run) check(rank int, err error) {
	if err != nil {
		r.err = r.g.broke(r.ctx, rank, err)
	}
}

func (r *run) violation(rank int) {
	r.g.fail(rank, errors.New("it sent a message that does not fit the collective"))
	r.err = context.Cause(r.g.alive)
}

// send starts a send. An empty one is skipped, as is its receive, since both ends know the length.
func (r *run) send(to int, data []byte) transfer {
	if len(data) == 0 {
		return transfer{}
	}
	if conn := r.conn(r.inGroup(to)); conn != nil {
		return transfer{conn.StartSend(r.track.tag(tagBulk), data), r.inGroup(to), len(data)}
	}
	return transfer{}
}

func (r *run) recv(from int, buf []byte) transfer {
	if len(buf) == 0 {
		return transfer{}
	}
	if conn := r.conn(r.inGroup(from)); conn != nil {
		return transfer{conn.StartRecv(r.track.tag(tagBulk), buf), r.inGroup(from), len(buf)}
	}
	return transfer{}
}

func (r *run) wait(transfers ...transfer) {
	for _, t := range transfers {
		if t.request == nil || r.err != nil {
			continue
		}
		n, err := t.request.Wait(r.ctx)
		if r.check(t.rank, err); err == nil && n != t.size {
			r.violation(t.rank)
		}
	}
}

func (r *run) exchange(with int, data, buf []byte) {
	r.wait(r.recv(with, buf), r.send(with, data))
}

func (r *run) combine(dst, a, b []byte) {
	if r.err == nil {
		r.reducer.combine(dst, a, b)
	}
}

// combineWith puts the lower rank's operand first, so that two ranks which
// combine the same pair get the same bits.
func (r *run) combineWith(rank int, dst, own, theirs []byte) {
	if rank < r.rank {
		own, theirs = theirs, own
	}
	r.combine(dst, own, theirs)
}

// pipeline keeps a bounded number of transfers under way.
type pipeline struct {
	transfers [16]transfer
	next      int
}

func (w *pipeline) add(r *run, t transfer) {
	oldest := &w.transfers[w.next%len(w.transfers)]
	r.wait(*oldest)
	*oldest = t
	w.next++
}

func (w *pipeline) drain(r *run) { r.wait(w.transfers[:]...) }
