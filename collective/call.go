package collective

import (
	"encoding/binary"
	"fmt"

	"github.com/weft/weft/internal/vector"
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
)

var kindNames = [...]string{"an unknown collective", "Barrier", "Split", "AllReduce", "ReduceScatter", "Reduce",
	"AllGather", "AllToAll", "AllToAllV", "Broadcast", "Gather", "Scatter"}

func (k kind) String() string {
	if int(k) >= len(kindNames) {
		k = 0
	}
	return kindNames[k]
}

// A call is what every rank of a collective must agree on, and one rank that said so.
type call struct {
	kind    kind
	typ     vector.Type
	invalid bool
	// disputed, in a message, means that a call which differs follows instead of data.
	disputed bool
	op       uint32
	root     int32
	rank     uint32
	length   int
}

const callSize = 24

func (c call) encode(b []byte) {
	b[0], b[1], b[2], b[3] = byte(c.kind), byte(c.typ), 0, 0
	if c.invalid {
		b[2] = 1
	}
	if c.disputed {
		b[3] = 1
	}
	binary.LittleEndian.PutUint32(b[4:], c.op)
	binary.LittleEndian.PutUint32(b[8:], uint32(c.root))
	binary.LittleEndian.PutUint32(b[12:], c.rank)
	binary.LittleEndian.PutUint64(b[16:], uint64(c.length))
}

func decodeCall(b []byte) call {
	return call{
		kind: kind(b[0]), typ: vector.Type(b[1]), invalid: b[2] != 0, disputed: b[3] != 0,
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
	case c.op != d.op:
		return "operation"
	case c.root != d.root:
		return "root"
	case c.length != d.length:
		return "length"
	case c.invalid != d.invalid:
		return "arguments"
	}
	return ""
}

func (c call) String() string {
	text := "called " + c.kind.String()
	switch c.kind {
	case kindBarrier, kindSplit:
	case kindAllToAllV:
		text += fmt.Sprintf(" of %v", c.typ)
	default:
		text += fmt.Sprintf(" of %d %v", c.length, c.typ)
	}
	if c.op != 0 {
		text += fmt.Sprintf(" with %v", Op{id: c.op})
	}
	if c.kind == kindReduce || c.kind >= kindBroadcast {
		text += fmt.Sprintf(" at root %d", c.root)
	}
	if c.invalid {
		text += " with invalid arguments"
	}
	return text
}

func mismatch(a, b call) *MismatchError {
	return &MismatchError{a.difference(b), [2]int{int(a.rank), int(b.rank)}, [2]string{a.String(), b.String()}}
}
