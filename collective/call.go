package collective

import (
	"encoding/binary"
	"fmt"

	"github.com/weft/weft/collective/internal/vector"
)

type kind uint8

const (
	kindBarrier kind = iota + 1
	kindSplit
	kindAllReduce
	kindReduceScatter
	kindReduce
	kindAllGather
	kindAllToAll
	kindAllToAllV
	kindBroadcast
	kindGather
	kindScatter
	kindAllGatherV
	kindGrow
	kindPrepare
)

var kindNames = [...]string{"an unknown collective", "Barrier", "Split", "AllReduce", "ReduceScatter", "Reduce",
	"AllGather", "AllToAll", "AllToAllV", "Broadcast", "Gather", "Scatter", "AllGatherV", "Grow", "its first collective"}

func (k kind) String() string {
	if int(k) >= len(kindNames) {
		k = 0
	}
	return kindNames[k]
}

// A call is what every rank of a collective must agree on. It also names a rank that made it, for
// the error if they disagree.
type call struct {
	kind    kind
	typ     vector.Type
	invalid bool
	// disputed, in a message, means that a call which differs follows instead of data.
	disputed bool
	// hostOrder means that a reduction may combine the ranks of each host first.
	hostOrder bool
	op        uint32
	root      int32 // for AllGatherV, a checksum of the counts
	rank      uint32
	length    int
}

const callSize = 24

func (c call) encode(b []byte) {
	b[0], b[1], b[2], b[3] = byte(c.kind), byte(c.typ), flag(c.invalid)|flag(c.hostOrder)<<1, flag(c.disputed)
	binary.LittleEndian.PutUint32(b[4:], c.op)
	binary.LittleEndian.PutUint32(b[8:], uint32(c.root))
	binary.LittleEndian.PutUint32(b[12:], c.rank)
	binary.LittleEndian.PutUint64(b[16:], uint64(c.length))
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

func decodeCall(b []byte) call {
	return call{
		kind: kind(b[0]), typ: vector.Type(b[1]), invalid: b[2]&1 != 0, hostOrder: b[2]&2 != 0, disputed: b[3] != 0,
		op:     binary.LittleEndian.Uint32(b[4:]),
		root:   int32(binary.LittleEndian.Uint32(b[8:])),
		rank:   binary.LittleEndian.Uint32(b[12:]),
		length: int(binary.LittleEndian.Uint64(b[16:])),
	}
}

// difference names the first thing on which two calls disagree, or returns "".
func (c call) difference(d call) string {
	switch {
	case c.kind != d.kind:
		return "collective"
	case c.typ != d.typ:
		return "type"
	case c.op != d.op, c.hostOrder != d.hostOrder:
		return "operation"
	case c.root != d.root && c.kind != kindAllGatherV:
		return "root"
	case c.length != d.length, c.root != d.root:
		return "length"
	case c.invalid != d.invalid:
		return "arguments"
	}
	return ""
}

func (c call) String() string { return "called " + c.kind.String() + c.arguments() }

// arguments describes the call's arguments. The text is empty, or begins with a space.
func (c call) arguments() (text string) {
	switch c.kind {
	case kindBarrier, kindSplit, kindGrow, kindPrepare:
	case kindAllToAllV:
		text += fmt.Sprintf(" of %v", c.typ)
	default:
		text += fmt.Sprintf(" of %d %v", c.length, c.typ)
	}
	if c.op != 0 {
		text += fmt.Sprintf(" with %v", Op{id: c.op})
	}
	if c.hostOrder && !(reducer{c.typ, Op{id: c.op}}).orderless() {
		text += " in host order"
	}
	switch c.kind {
	case kindReduce, kindBroadcast, kindGather, kindScatter:
		text += fmt.Sprintf(" at root %d", c.root)
	case kindAllGatherV:
		text += fmt.Sprintf(" with counts whose checksum is %08x", uint32(c.root))
	}
	if c.invalid {
		text += " with invalid arguments"
	}
	return text
}

func mismatch(a, b call) *MismatchError {
	return &MismatchError{a.difference(b), [2]int{int(a.rank), int(b.rank)}, [2]string{a.String(), b.String()}}
}
