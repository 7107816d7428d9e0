package wire

import "math/bits"

// Pool keeps byte slices of up to MaxPacket for reuse, so that the data path
// does not allocate. Past its bounds, what a burst needed goes back to the
// garbage collector. The zero value is ready to use.
type Pool struct{ free [byteClasses][][]byte }

const (
	keptBytesPerClass = 4 << 20
	smallestClassBits = 6
	byteClasses       = 10 // 64 bytes to MaxPacket
)

func byteClass(size int) int { return bits.Len(uint(max(size, 1)-1) >> smallestClassBits) }

// Get returns an empty slice with room for size bytes.
func (p *Pool) Get(size int) []byte {
	class := byteClass(size)
	last := len(p.free[class]) - 1
	if last < 0 {
		return make([]byte, 0, 1<<(class+smallestClassBits))
	}
	b := p.free[class][last]
	p.free[class] = p.free[class][:last]
	return b
}

// Copy returns a copy of b, which is never nil.
func (p *Pool) Copy(b []byte) []byte { return append(p.Get(len(b)), b...) }

// Put takes back what Get or Copy returned.
func (p *Pool) Put(b []byte) {
	if class := byteClass(cap(b)); len(p.free[class])*cap(b) < keptBytesPerClass {
		p.free[class] = append(p.free[class], b[:0])
	}
}
