package collective

import (
	"math/bits"

	"github.com/weft/weft/collective/internal/vector"
)

// Every collective begins with the same exchange, the agreement, in which the ranks compare their
// calls. Who talks to whom depends on the group alone, so ranks that disagree cannot wait for each
// other in vain, and all learn of it before any bulk data moves. The exchange is a recursive
// doubling, which reduces a small vector on the way: a small collective needs nothing more.

const (
	// messageMax is what weft sends, by default, without waiting for the receiver.
	messageMax = 8 << 10
	smallMax   = messageMax - callSize
)

// overlay merges vectors in which each byte is zero on all ranks but one.
var overlay = reducer{vector.Uint8, Max}

// cube returns the largest power of two that is at most size. Recursive algorithms run among that
// many ranks. Each of the rest leans on one of them: it hands that rank its vector, and gets the
// result back.
func cube(size int) int { return 1 << (bits.Len(uint(size)) - 1) }

// agree runs the agreement alone, and tells whether the collective may go on.
func (r *run) agree() bool {
	r.reduceSmall(nil, 0, 0)
	return r.err == nil
}

// shareSmall returns a vector of size bytes, to which each rank gives its part at its offset.
func (r *run) shareSmall(part []byte, offset, size int) []byte {
	r.reducer = overlay
	return r.reduceSmall(part, offset, size)
}

// anyRank runs the agreement, and tells whether a condition is true on some rank or there was an
// error.
func (r *run) anyRank(condition bool) bool {
	all := r.shareSmall([]byte{flag(condition)}, 0, 1)
	return all == nil || all[0] != 0
}

// agreement is one rank's view of the ranks that it has heard from.
type agreement struct {
	*run
	first, other call   // the lowest rank's call and, if that is disputed, one that differs from it
	out, in      []byte // whole messages
	data         []byte // within out
}

// reduceSmall runs the agreement on a vector of size bytes, which is zero but
// for part at offset. The result lasts until the next call, and is nil on error.
func (r *run) reduceSmall(part []byte, offset, size int) []byte {
	if r.track.small == nil {
		r.track.small = r.borrow(2 * messageMax)
	}
	if r.err != nil {
		return nil
	}
	memory := r.track.small
	a := agreement{run: r, first: r.call, out: memory[:messageMax], in: memory[messageMax:]}
	a.data = a.out[callSize:][:size]
	if len(part) < size {
		clear(a.data)
	}
	copy(a.data[offset:], part)

	core := cube(r.size)
	if partner := r.rank ^ core; r.rank >= core {
		a.tell(partner)
		if first, other, data := a.hear(partner); r.err == nil {
			a.first, a.other = first, other
			a.accept(partner, data)
			copy(a.data, data)
		}
	} else {
		if partner < r.size {
			first, other, data := a.hear(partner)
			a.merge(partner, first, other, data)
		}
		for bit := 1; bit < core; bit *= 2 {
			first, other, data := a.swap(r.rank ^ bit)
			a.merge(r.rank^bit, first, other, data)
		}
		if partner < r.size {
			a.tell(partner)
		}
	}
	if r.err == nil && a.first.disputed {
		r.err = mismatch(a.first, a.other)
	}
	if r.err != nil {
		return nil
	}
	return a.data
}

func (a *agreement) message() []byte {
	a.first.encode(a.out)
	if a.first.disputed {
		a.other.encode(a.out[callSize:])
		return a.out[:2*callSize]
	}
	return a.out[:callSize+len(a.data)]
}

func (a *agreement) tell(rank int) {
	if a.err == nil && a.g.board != nil {
		a.post(rank, a.message())
	} else if conn := a.conn(rank); conn != nil {
		a.check(rank, conn.Send(a.ctx, a.track.tag(tagAgreement), a.message()))
	}
}

func (a *agreement) hear(rank int) (first, other call, data []byte) {
	var message []byte
	if a.err == nil && a.g.board != nil {
		message = a.fetch(rank)
	} else if conn := a.conn(rank); conn != nil {
		n, err := conn.Recv(a.ctx, a.track.tag(tagAgreement), a.in)
		a.check(rank, err)
		message = a.in[:n]
	}
	return a.parse(rank, message)
}

func (a *agreement) swap(rank int) (first, other call, data []byte) {
	if a.g.board != nil {
		a.tell(rank)
		return a.hear(rank)
	}
	conn, tag := a.conn(rank), a.track.tag(tagAgreement)
	if conn == nil {
		return
	}
	sent, received := conn.StartSend(tag, a.message()), conn.StartRecv(tag, a.in)
	n, err := received.Wait(a.ctx)
	if err == nil {
		_, err = sent.Wait(a.ctx)
	}
	a.check(rank, err)
	return a.parse(rank, a.in[:n])
}

func (a *agreement) parse(rank int, message []byte) (first, other call, data []byte) {
	if a.err != nil {
		return
	}
	if len(message) >= callSize {
		first = decodeCall(message)
	}
	switch {
	case len(message) < callSize, first.disputed && len(message) != 2*callSize:
		a.violation(rank)
	case first.disputed:
		other = decodeCall(message[callSize:])
	default:
		data = message[callSize:]
	}
	return first, other, data
}

// accept checks the data of a rank that made the same call.
func (a *agreement) accept(rank int, data []byte) {
	if !a.first.disputed && len(data) != len(a.data) {
		a.violation(rank)
	}
}

// merge takes in another rank's view. Both ranks put the lower one's view first, and so end up with
// the same view.
func (a *agreement) merge(rank int, first, other call, data []byte) {
	if a.err != nil {
		return
	}
	if rank < a.rank {
		a.first, a.other, first, other = first, other, a.first, a.other
	}
	switch {
	case a.first.disputed:
	case first.disputed:
		a.first, a.other = first, other
	case a.first.difference(first) != "":
		a.first.disputed, a.other = true, first
	default:
		if a.accept(rank, data); len(data) > 0 {
			a.combineWith(rank, a.data, a.data, data)
		}
	}
}
