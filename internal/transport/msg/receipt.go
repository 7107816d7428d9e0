package msg

import (
	"time"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
)

// A piece ends when it is in the peer's memory. On TCP the provider learns that from a receipt: a
// packet that the receiver must send before it can use the piece. A piece may be posted without
// one, and then ends when package flow calls Confirm. If that has not happened within two ticks,
// its connection asks for one receipt for all that it has sent.

// stage is how far an operation has come.
type stage uint8

const (
	receipted stage = iota // its completion is its end
	leaving                // the provider has yet to complete it
	confirmed              // the same, but Confirm has said that it has landed
	left                   // the kernel has it
	overdue                // the kernel had it at the last tick already
	asked                  // the receipt that its connection has asked for will end it
)

func (s stage) unasked() bool { return s == left || s == overdue }

func (l *link) firstStage(piece transport.Piece) stage {
	if piece.NoReceipt && l.path.rail.owner.traits.Receipts {
		return leaving
	}
	return receipted
}

func (r *rail) moveTo(o *operation, next stage) {
	if o.stage.unasked() {
		r.unasked--
	}
	if o.stage = next; next.unasked() {
		r.unasked++
	}
}

// completed takes the provider's completion of one of the caller's operations.
func (r *rail) completed(op uint32, length int, errno fabric.Errno) {
	if o := &r.operations[op]; o.stage == leaving && errno == 0 {
		r.moveTo(o, left)
	} else {
		r.ended(op, length, errno)
	}
}

func (t *connections) Confirm(rail int, op uint32) {
	r := t.rails[rail]
	switch o := &r.operations[op]; o.stage {
	case receipted, confirmed:
	case leaving:
		r.moveTo(o, confirmed)
	default:
		r.ended(op, 0, 0)
	}
}

func (r *rail) askReceipts(now time.Duration) {
	for op, unseen := 0, r.unasked; unseen > 0; op++ {
		o := &r.operations[op]
		if !o.stage.unasked() {
			continue
		}
		if unseen--; o.stage == overdue && o.conn.askReceipt(now) {
			r.moveTo(o, asked)
		} else {
			r.moveTo(o, overdue)
		}
	}
}

// askReceipt asks for a receipt, unless the connection still waits for an earlier one. It tells
// whether the request was made in this tick, since only then does it cover all the pieces that have
// left.
func (c *conn) askReceipt(now time.Duration) bool {
	if s := &c.rail.buffers.small; !c.asking && c.failure == nil && !s.scarce() {
		if err := c.handle.AskReceipt(s.next()); err != nil {
			_ = c.refused(err) // it is tried again in the next tick, or ends with the connection
			return false
		}
		c.takeSlot(s)
		c.asking, c.askedAt = true, now
	}
	return c.asking && c.askedAt == now
}

func (c *conn) takeReceipt() {
	c.asking = false
	r := c.rail
	for op := 0; c.inFlight > 0 && op < depth; op++ {
		if o := &r.operations[op]; o.conn == c && o.stage == asked {
			r.ended(uint32(op), 0, 0)
		}
	}
}
