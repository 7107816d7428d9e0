package msg

import (
	"bytes"
	"errors"
	"testing"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
)

const large = 4 << 20

func TestAWriteEndsOnlyOnceItIsInThePeersMemory(t *testing.T) {
	r := newRig(t)
	a, b, ab, _ := r.pair(false)
	for data, size := range []int{1, 4096, large} {
		from, to := a.region(size, 0xab), b.region(size, 0)
		must(t, ab.Write(from.piece(3, size), to.target(), uint32(data)|1<<31))
		must(t, r.await(a, 3).err)
		if !bytes.Equal(from.bytes, to.bytes) {
			t.Errorf("a write of %d bytes ended before they were there", size)
		}
		r.until("its length is reported", func() bool { return b.landed[uint32(data)|1<<31] == uint32(size) })
	}
	if len(b.packets) > 0 {
		t.Errorf("%d writes were taken for packets", len(b.packets))
	}
}

func TestAPieceWithoutAReceiptEndsOnlyOnceItHasLanded(t *testing.T) {
	r := newRig(t)
	a, b, ab, ba := r.pair(false)
	if !a.Traits().Receipts {
		return // every piece then ends as in the test above
	}
	from, to := a.region(64, 1), b.region(64, 0)
	write := func(op uint32) {
		piece := from.piece(op, 64)
		piece.NoReceipt = true
		must(t, ab.Write(piece, to.target(), op))
	}
	confirm := func(op uint32) { a.Transport.(transport.Confirmer).Confirm(0, op) }
	reach := func(op uint32, want stage) {
		r.until("a piece moves on", func() bool { return a.rail.operations[op].stage >= want || len(a.ended) > 0 })
		if len(a.ended) > 0 {
			t.Fatalf("with the peer frozen, these have ended: %v", a.ended)
		}
	}
	write(0)
	must(t, r.await(a, 0).err) // nobody confirms it, so the transport asks

	b.frozen = true
	write(1)
	if confirm(1); len(a.ended) > 0 {
		t.Error("a piece ended while the provider had its memory")
	}
	must(t, r.await(a, 1).err)
	write(2)
	write(3)
	reach(3, asked)
	write(4) // behind the question, whose answer says nothing of it
	reach(4, overdue)
	if confirm(2); len(a.ended) != 1 {
		t.Errorf("after one was confirmed, these have ended: %v", a.ended)
	}
	b.frozen = false
	must(t, errors.Join(r.await(a, 2).err, r.await(a, 3).err, r.await(a, 4).err))
	if b.landed[4] != 64 || len(b.packets) > 0 {
		t.Errorf("these have landed: %v; and %d packets", b.landed, len(b.packets))
	}

	b.frozen = true
	write(5)
	reach(5, left)
	r.replace(ab, func() {})
	if err := a.ended[5].err; !errors.Is(err, transport.ErrReplaced) || a.rail.unasked != 0 || ba.disturbed > 0 {
		t.Errorf("a fence ended the piece with %v, and left %d to ask for", err, a.rail.unasked)
	}
}

func TestMoreWritesThanReceivesAllLand(t *testing.T) {
	r := newRig(t)
	a, b, ab, _ := r.pair(false)
	from, to, posted := a.region(8, 1), b.region(8, 0), 0
	r.until("all have landed", func() bool {
		for posted < depth && ab.Write(from.piece(uint32(posted), 8), to.target(), 1) == nil {
			posted++
		}
		return len(a.ended) == depth && b.landed[1] == 8*depth
	})
}

func TestNothingLandsOnceAPortHasClosed(t *testing.T) {
	r := newRig(t)
	a, b, ab, ba := r.pair(false)
	c := r.open(false)
	cb, _ := connect(c, b)
	from, to, beside := a.region(large, 1), b.region(large, 0), b.region(large, 0)
	must(t, cb.Write(c.region(large, 2).piece(0, large), beside.target(), 2))

	const rounds, pieces = 6, 4
	for round := range rounds {
		if round%2 == 0 { // every other fence meets the dial itself
			must(t, ab.Write(from.piece(0, 1), to.target(), 0))
			must(t, r.await(a, 0).err)
		}
		for op := range uint32(pieces) {
			must(t, ab.Write(from.piece(op, large), to.target(), 1))
		}
		var landed uint32
		r.replace(ba, func() {
			clear(to.bytes)
			landed = b.landed[1]
		})
		for op := range uint32(pieces) {
			r.await(a, op)
		}
		if bytes.IndexByte(to.bytes, 1) >= 0 || b.landed[1] != landed {
			t.Fatalf("round %d: a piece landed after the fence", round)
		}
		ab.Aim(ba.Port().Address())
	}
	must(t, r.await(c, 0).err)
	if ab.disturbed+ba.disturbed+cb.disturbed > 0 || ab.refused != nil {
		t.Errorf("fences disturbed the packets, or were taken for a death: %v", ab.refused)
	}
}

func TestADialToAReplacedPortIsRejected(t *testing.T) {
	r := newRig(t)
	a, b, ab, ba := r.pair(false)
	r.replace(ba, func() {})
	to := b.region(64, 0)
	must(t, ab.Write(a.region(64, 1).piece(0, 64), to.target(), 1))
	if err := r.await(a, 0).err; !errors.Is(err, fabric.ErrRejected) || to.bytes[0] != 0 || ab.refused != nil {
		t.Errorf("the write gave %v and left %d; refused: %v", err, to.bytes[0], ab.refused)
	}
}

func TestReplacingEndsWritesToAFrozenPeer(t *testing.T) {
	r := newRig(t)
	a, b, ab, _ := r.pair(false)
	from, to := a.region(large, 1), b.region(large, 0)
	b.frozen = true
	must(t, ab.Write(from.piece(0, large), to.target(), 1))
	r.replace(ab, func() {
		if err := a.ended[0].err; !errors.Is(err, transport.ErrReplaced) {
			t.Errorf("at the close, a write that waited for its dial had %v", err)
		}
	})
	delete(a.ended, 0)

	b.frozen = false
	must(t, ab.Write(from.piece(0, 1), to.target(), 1))
	if r.await(a, 0).err != nil { // the abandoned dial may have overtaken this one
		must(t, ab.Write(from.piece(0, 1), to.target(), 1))
		must(t, r.await(a, 0).err)
	}
	b.frozen = true
	for op := range uint32(8) {
		must(t, ab.Write(from.piece(op, large), to.target(), 1))
	}
	r.replace(ab, func() {
		if len(a.ended) != 8 {
			t.Errorf("at the close, %d of 8 writes had ended", len(a.ended))
		}
	})
}

func TestTaggedPieces(t *testing.T) {
	r := newRig(t)
	a, b, ab, ba := r.pair(true)
	if !a.Traits().Tagged {
		if a.Traits().Sockets || !a.Traits().NeedsTargets {
			t.Errorf("without tags, the traits are %+v", a.Traits())
		}
		return
	}
	from, to := a.region(large, 5), b.region(large, 0)
	for tag, size := range []int{0, 1, large} {
		must(t, ba.RecvTagged(to.piece(1, large), uint64(tag)))
		must(t, ab.SendTagged(from.piece(2, size), uint64(tag)))
		must(t, r.await(a, 2).err)
		if !bytes.Equal(from.bytes[:size], to.bytes[:size]) {
			t.Errorf("a send of %d bytes ended before they were there", size)
		}
		if got := r.await(b, 1); got != (outcome{length: size}) {
			t.Errorf("a receive of %d bytes gave %+v", size, got)
		}
	}

	c := r.open(true)
	cb, bc := connect(c, b)
	must(t, bc.RecvTagged(b.region(8, 0).piece(0, 8), 100))
	must(t, ba.RecvTagged(to.piece(1, large), 101))
	must(t, ba.RecvTagged(to.piece(2, large), 102))
	must(t, ab.SendTagged(from.piece(2, large), 102))
	r.replace(ba, func() {
		if len(b.ended) != 2 || !errors.Is(b.ended[1].err, transport.ErrReplaced) {
			t.Errorf("at the close, these had ended: %v", b.ended)
		}
	})
	must(t, cb.SendTagged(c.region(8, 1).piece(0, 8), 100))
	must(t, r.await(b, 0).err)
}

func TestReadBack(t *testing.T) {
	r := newRig(t)
	a := r.open(false)
	for _, fill := range []byte{7, 9} {
		must(t, a.ReadBack(0, 5, a.region(64, fill).target()))
		must(t, r.await(a, 5).err)
		if got := a.rail.buffers.sink[0]; got != fill {
			t.Errorf("read %d of %d", got, fill)
		}
		a.rail.loop.out.fail(errBroken)
	}
}
