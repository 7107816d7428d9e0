package collective

import (
	"fmt"
	"hash/crc32"

	"github.com/weft/weft/collective/internal/vector"
)

// An Op says how a reduction combines elements.
type Op struct {
	id     uint32 // what ranks compare, to agree on the operation
	kernel vector.Op
	custom *customOp
}

type customOp struct {
	name    string
	typ     vector.Type
	combine func(dst, a, b []byte)
}

const (
	idSum = iota + 1
	idProduct
	idMin
	idMax
	idAverage
	idCustom = 1 << 31 // with a checksum of the name
)

// The built-in operations. Integers wrap around as in Go, and Min and Max are
// Go's min and max. Average never overflows, and for integers rounds towards zero.
var (
	Sum     = Op{id: idSum, kernel: vector.Sum}
	Product = Op{id: idProduct, kernel: vector.Product}
	Min     = Op{id: idMin, kernel: vector.Min}
	Max     = Op{id: idMax, kernel: vector.Max}
	Average = Op{id: idAverage}
)

// NewOp makes an operation on elements of type T. combine sets each dst[i] from
// a[i] and b[i]; dst may be a or b. It must be associative and commutative. Ranks
// take operations with the same name to be the same.
func NewOp[T Element](name string, combine func(dst, a, b []T)) Op {
	if combine == nil {
		return Op{}
	}
	return Op{id: idCustom | crc32.ChecksumIEEE([]byte(name)), custom: &customOp{name, typeOf[T](), func(dst, a, b []byte) {
		combine(elementsOf[T](dst), elementsOf[T](a), elementsOf[T](b))
	}}}
}

// String returns the operation's name.
func (op Op) String() string {
	switch {
	case op.custom != nil:
		return op.custom.name
	case op.id <= idAverage:
		return [...]string{"no operation", "Sum", "Product", "Min", "Max", "Average"}[op.id]
	}
	return fmt.Sprintf("custom operation %08x", op.id)
}

// Combine sets dst[i] to a[i] op b[i], with the widest vector instructions that
// the processor has. dst may be a or b. Average gives the mean of the two.
func Combine[T Element](dst, a, b []T, op Op) error {
	r, out := reducer{typeOf[T](), op}, bytesOf(dst)
	if err := r.check(); err != nil {
		return err
	}
	if err := checkBlock(r.typ, "dst", out, "a", bytesOf(a), 1, 0); err != nil {
		return err
	}
	if err := checkBlock(r.typ, "dst", out, "b", bytesOf(b), 1, 0); err != nil {
		return err
	}
	if op.id == idAverage {
		meanOfTwo(r.typ, out, bytesOf(a), bytesOf(b))
	} else {
		r.combine(out, bytesOf(a), bytesOf(b))
	}
	return nil
}

// reducer is an operation on one type.
type reducer struct {
	typ vector.Type
	op  Op
}

func (r reducer) check() error {
	if r.op.id == 0 {
		return invalid("no operation was given")
	}
	if r.op.custom != nil && r.op.custom.typ != r.typ {
		return invalid("the operation %q is on %v, not on %v", r.op, r.op.custom.typ, r.typ)
	}
	return nil
}

func (r reducer) combine(dst, a, b []byte) {
	if r.op.custom == nil {
		vector.Combine(r.typ, r.op.kernel, dst, a, b)
	} else if len(dst) > 0 {
		r.op.custom.combine(dst, a, b)
	}
}

// orderless tells whether the result has the same bits in whatever order the ranks are combined.
func (r reducer) orderless() bool { return r.typ.Integer() || r.op.id == idMin || r.op.id == idMax }
