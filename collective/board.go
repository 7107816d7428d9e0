package collective

import (
	"math/bits"

	"github.com/weft/weft/collective/internal/board"
)

// A group whose ranks all share a host, and whose links use shared memory, also shares a board:
// memory that they all map. The agreement then goes through the board's mailboxes, and a large
// all-reduce through its areas. A mailbox cannot show that a rank has died. So a rank that has
// waited long for one receives a bell instead, an empty message on the link, and meets a failure as
// any receive does.

const (
	// boardMax is the most ranks on a board, past which its slices would be too thin.
	boardMax = 256
	// An area has two sets, used by turns, of one slice for each rank.
	// Thicker slices fall out of the cache. Thinner ones take more steps, and among
	// busy goroutines each step may have to wait for a core.
	sliceMin, sliceMax = 4 << 10, 256 << 10
	areaTarget         = 1 << 20
)

func sliceSize(ranks int) int { return min(max(areaTarget/2/cube(ranks), sliceMin), sliceMax) }

// mailboxesOfRank returns how many mailboxes a rank has on each track: one for each partner in the
// agreement.
func mailboxesOfRank(ranks int) int { return bits.Len(uint(ranks - 1)) }

// prepare comes before a group's first collective, and sets up the board if every
// rank can have it.
func (r *run) prepare() {
	g := r.g
	defer close(g.prepared)
	defer g.isPrepared.Store(true)
	if r.err = g.usable(r.ctx); r.size == 1 || r.size > boardMax || len(g.shape.hosts) > 1 {
		return
	}
	// Each rank looks at its link to just one partner. Those links connect the whole group, so if
	// they all use shared memory, every rank does.
	partner := r.rank ^ 1
	if r.rank > 0 {
		partner = r.rank - cube(r.rank)
	}
	conn := r.conn(partner)
	shared := conn != nil && conn.Device().Index < 0

	layout := board.Layout{Mailboxes: tracks * r.size * mailboxesOfRank(r.size), MessageSize: messageMax,
		Areas: tracks * r.size, AreaSize: 2 * r.size * sliceSize(r.size)}
	var b *board.Board
	var key board.Key
	if r.rank == 0 && shared {
		b, key, _ = board.Create(layout) // on an error there is no board, and the links do the same work
	}
	r.call = call{kind: kindPrepare, rank: uint32(r.rank)}
	if copy(key[:], r.shareSmall(key[:], 0, len(key))); r.rank > 0 && shared && r.err == nil {
		b, _ = board.Open(key, layout)
	}
	switch lacking := r.anyRank(b == nil); {
	case b == nil:
	case lacking:
		b.Close()
	default:
		b.Withdraw()
		g.mu.Lock()
		g.board = b
		g.mu.Unlock()
	}
}

// dropBoardIfDone unmaps the board once the group has ended and no collective is running. The
// caller holds g.mu.
func (g *Group) dropBoardIfDone() {
	if g.board == nil || g.alive.Err() == nil {
		return
	}
	for i := range g.tracks {
		if g.tracks[i].busy {
			return
		}
	}
	g.board.Close()
	g.board = nil
}

func (r *run) mailbox(from, to int) *board.Mailbox {
	return r.g.board.Mailbox((r.track.index*r.size+to)*mailboxesOfRank(r.size) + bits.TrailingZeros(uint(from^to)))
}

func (r *run) post(to int, message []byte) {
	if parked := r.mailbox(r.rank, to).Post(message); parked {
		if conn := r.conn(to); conn != nil {
			r.check(to, conn.Send(r.ctx, r.track.tag(tagBell), nil))
		}
	}
}

// fetch returns a partner's next message, which lasts until this rank has posted to it again.
func (r *run) fetch(from int) []byte {
	box := r.mailbox(from, r.rank)
	if arrived := box.Await(underWay.Load() == 1); !arrived {
		if conn := r.conn(from); conn != nil {
			_, err := conn.Recv(r.ctx, r.track.tag(tagBell), nil)
			r.check(from, err)
		}
	}
	if r.err != nil {
		return nil
	}
	return box.Take()
}

// allReduceOnBoard gives each rank a block to reduce, a slice at a time. In each
// step a rank lays out its operands for one slice, reduces the slice before it
// straight out of the others' areas, and collects their results for the one before that.
func (r *run) allReduceOnBoard(dst, src []byte) {
	unit := r.reducer.typ.Size()
	f := folding{run: r, sliceSize: sliceSize(r.size), blockSize: (len(src)/unit + r.size - 1) / r.size * unit}
	f.scratch = r.borrow(mailboxesOfRank(r.size) * 2 * f.sliceSize)
	defer r.giveBack(f.scratch)
	for step, slices := 0, (f.blockSize+f.sliceSize-1)/f.sliceSize; r.err == nil; step++ {
		if step > 0 {
			f.fold(step-1, f.slice(dst, r.rank, step-1), f.slice(src, r.rank, step-1), r.suitsCube(len(src)))
		}
		for i := 1; i < r.size; i++ {
			other := r.around(i)
			if copy(f.slot(r.rank, other, step), f.slice(src, other, step)); step > 1 {
				copy(f.slice(dst, other, step-2), f.slot(other, other, step-2))
			}
		}
		if step > slices {
			return
		}
		if r.agree() {
			r.err = r.g.usable(r.ctx)
		}
	}
}

type folding struct {
	*run
	sliceSize, blockSize int
	scratch              []byte
}

// slice returns the nth slice of a rank's block.
func (f folding) slice(vector []byte, rank, n int) []byte {
	return piece(piece(vector, rank*f.blockSize, f.blockSize), n*f.sliceSize, f.sliceSize)
}

// slot is where a writer puts its operand for the nth slice of a rank's block or,
// for its own block, the result.
func (f folding) slot(writer, rank, n int) []byte {
	return f.g.board.Area(f.track.index*f.size + writer)[(n%2*f.size+rank)*f.sliceSize:][:f.sliceSize]
}

// fold combines the operands in the very order in which messages would have, so
// that the result has the same bits wherever the ranks run.
func (f folding) fold(n int, result, own []byte, inCube bool) {
	if len(own) == 0 {
		return
	}
	if inCube {
		f.pairs(n, own, 0, cube(f.size), result, f.scratch)
	} else {
		partial := f.operand(n, own, f.around(1))
		for i := 2; i < f.size; i++ {
			f.combine(f.scratch[:len(own)], partial, f.operand(n, own, f.around(i)))
			partial = f.scratch[:len(own)]
		}
		f.combine(result, partial, own)
	}
	f.finish(result)
	copy(f.slot(f.rank, f.rank, n), result)
}

func (f folding) operand(n int, own []byte, rank int) []byte {
	if rank == f.rank {
		return own
	}
	return f.slot(rank, f.rank, n)[:len(own)]
}

// pairs combines count ranks of the cube from first on, with those that lean on them. It returns
// into or, if there is only one operand, that operand without a copy.
func (f folding) pairs(n int, own []byte, first, count int, into, scratch []byte) []byte {
	var a, b []byte
	switch leaning := first + cube(f.size); {
	case count > 1:
		a = f.pairs(n, own, first, count/2, scratch[:len(own)], scratch[2*f.sliceSize:])
		b = f.pairs(n, own, first+count/2, count/2, scratch[f.sliceSize:][:len(own)], scratch[2*f.sliceSize:])
	case leaning < f.size:
		a, b = f.operand(n, own, first), f.operand(n, own, leaning)
	default:
		return f.operand(n, own, first)
	}
	f.combine(into, a, b)
	return into
}
