package collective

import (
	"math/bits"

	"github.com/weft/weft/internal/vector"
)

// Every collective begins with the same exchange, in which the ranks compare
// their calls. Who talks to whom depends on the group alone, so ranks that
// disagree cannot wait for each other in vain, and all learn of it before any
// bulk data moves. The exchange is a recursive doubling, which reduces a small
// vector on the way: a small collective needs nothing more.

const (
	// messageMax is what weft sends, by default, without waiting for the receiver.
	messageMax = 8 << 10
	smallMax   = messageMax - callSize
)

// overlay merges vectors in which each byte is zero on all ranks but one.
var overlay = reducer{vector.Uint8, Max}

// cube returns the largest power of two that is at most size. Recursive
// algorithms run among that many ranks; each of the rest leans on one of them.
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

// agreement is one rank's view of the ranks that it has heard from.
type agreement struct {
	*run
	first, other call   // other counts only if first is disputed
	out, in      []byte // whole messages
	data         []byte // within out
}

// reduceSmall runs the agreement on a vector of size bytes, which is zero but
// for part at offset. The result lasts until the next call, and is nil on error.
func (r *run) reduceSmall(part []byte, offset, size int) []byte {
	memory := r.memory(&r.g.small, 2*messageMax)
	if memory == nil {
		return nil
	}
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
			a.swap(r.rank ^ bit)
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
	if conn := a.conn(rank); conn != nil {
		a.check(rank, conn.Send(a.ctx, tagAgreement, a.message()))
	}
}

func (a *agreement) hear(rank int) (first, other call, data []byte) {
	conn := a.conn(rank)
	if conn == nil {
		return
	}
	n, err := conn.Recv(a.ctx, tagAgreement, a.in)
	return a.parse(rank, n, err)
}

func (a *agreement) swap(rank int) {
	if conn := a.conn(rank); conn != nil {
		sent, received := conn.StartSend(tagAgreement, a.message()), conn.StartRecv(tagAgreement, a.in)
		n, err := received.Wait(a.ctx)
		if err == nil {
			_, err = sent.Wait(a.ctx)
		}
		first, other, data := a.parse(rank, n, err)
		a.merge(rank, first, other, data)
	}
}

func (a *agreement) parse(rank, n int, err error) (first, other call, data []byte) {
	if a.check(rank, err); err != nil {
		return
	}
	switch first = decodeCall(a.in); {
	case n < callSize, first.disputed && n != 2*callSize:
		a.violation(rank)
	case first.disputed:
		other = decodeCall(a.in[callSize:])
	default:
		data = a.in[callSize:n]
	}
	return first, other, data
}

// accept checks the data of a rank that made the same call.
func (a *agreement) accept(rank int, data []byte) {
	if !a.first.disputed && len(data) != len(a.data) {
		a.violation(rank)
	}
}

// merge takes in another rank's view. Both ranks prefer the lower one's, and so
// end up with the same.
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
