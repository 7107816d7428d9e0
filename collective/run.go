package collective

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft/weft"
)

// Each kind of traffic has a tag, within which messages keep their order.
const (
	tagAgreement = iota + 1
	tagBulk
	tagCustom
)

// A run is one collective on one rank. After its first error its methods do
// nothing, so an algorithm reads as its steps alone.
type run struct {
	ctx        context.Context
	g          *Group
	rank, size int
	call       call
	reducer    reducer
	err        error
}

// A transfer is a send or receive under way. The zero value is one that is done.
type transfer struct {
	request *weft.Request
	rank    int
	size    int
}

var errUnwound = errors.New("it panicked")

// collective runs an algorithm, which must begin with the agreement. A rank
// whose arguments are bad still takes part in that, so that the others hear.
func (g *Group) collective(ctx context.Context, c call, bad error, algorithm func(*run)) error {
	if !g.running.CompareAndSwap(false, true) {
		return invalid("%v was called while another collective is running on this group", c.kind)
	}
	returned := false
	defer func() {
		if !returned {
			g.giveUp(errUnwound) // which takes the caller's memory back
		}
		g.running.Store(false)
	}()
	c.rank, c.invalid = uint32(g.rank), bad != nil
	r := &g.current
	*r = run{ctx: ctx, g: g, rank: g.rank, size: g.Size(), call: c, err: g.usable(ctx)}
	if bad == nil {
		algorithm(r)
	} else {
		r.agree()
		r.err = fmt.Errorf("%v: %w", c.kind, bad)
	}
	r.ctx, returned = nil, true
	return r.err
}

// usable fails the group if ctx has ended: were this call skipped, the other
// ranks would take the next one for it.
func (g *Group) usable(ctx context.Context) error {
	if g.alive.Err() != nil {
		return context.Cause(g.alive)
	}
	err := ctx.Err()
	if err != nil {
		g.giveUp(err)
	}
	return err
}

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

// send starts to send. Both ends know when there is nothing to, and skip it.
func (r *run) send(to int, data []byte) transfer {
	if len(data) == 0 {
		return transfer{}
	}
	if conn := r.conn(to); conn != nil {
		return transfer{conn.StartSend(tagBulk, data), to, len(data)}
	}
	return transfer{}
}

func (r *run) recv(from int, buf []byte) transfer {
	if len(buf) == 0 {
		return transfer{}
	}
	if conn := r.conn(from); conn != nil {
		return transfer{conn.StartRecv(tagBulk, buf), from, len(buf)}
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

func (r *run) violation(rank int) {
	r.g.fail(rank, errors.New("it sent a message that does not fit the collective"))
	r.err = context.Cause(r.g.alive)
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

func (r *run) finish(data []byte) {
	if r.err == nil {
		r.reducer.finish(data, r.size)
	}
}

// memory returns one of the group's buffers, which is made on first use. It
// returns nil after an error.
func (r *run) memory(buffer *[]byte, size int) []byte {
	if *buffer == nil && r.err == nil {
		if *buffer, r.err = r.g.allocate(size); r.err != nil {
			r.g.giveUp(r.err)
		}
	}
	if r.err != nil {
		return nil
	}
	return *buffer
}

// around returns the rank that is offset places further round the ring.
func (r *run) around(offset int) int {
	return ((r.rank+offset)%r.size + r.size) % r.size
}

// window keeps a bounded number of transfers under way.
type window struct {
	transfers [16]transfer
	next      int
}

func (w *window) add(r *run, t transfer) {
	oldest := &w.transfers[w.next%len(w.transfers)]
	r.wait(*oldest)
	*oldest = t
	w.next++
}

func (w *window) drain(r *run) { r.wait(w.transfers[:]...) }
