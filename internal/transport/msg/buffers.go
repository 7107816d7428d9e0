package msg

import (
	"errors"
	"unsafe"

	"github.com/weft/weft/internal/base/unwind"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport/ofi"
)

const (
	// smallPacket is room for a heartbeat or a few offers. Such packets have many slots of their
	// own, because the slot of one that is sent to a silent peer stays taken for seconds.
	smallPacket = 256
	// repostBatch is how many receives are posted again at a time.
	repostBatch = 8
	sinkSize    = 64
)

// buffers is a rail's registered memory. Each slot of it belongs to one
// operation number, above those of the caller.
type buffers struct {
	desc                   fabric.Desc
	receives, large, small slots
	sink                   []byte  // where ReadBack's bytes go
	senders                []*conn // of the packets in flight, by operation from large.first
}

// slots is a run of buffers of one size.
type slots struct {
	first, count, size int
	memory             []byte
	free               []int32 // operations
}

// plan sizes the buffers, and returns how many operations the rail has in all.
func (b *buffers) plan(nic *fabric.NIC) (ops int) {
	receives, large, small := 512, 256, 4096
	if nic.TCP() {
		// The kernel has buffers for each socket, and takes a packet at once.
		receives, small = 128, 256
	}
	b.receives = slots{first: depth, count: receives, size: packetSize(nic)}
	b.large = slots{first: depth + receives, count: large, size: packetSize(nic)}
	b.small = slots{first: b.large.first + large, count: small, size: smallPacket}
	return b.small.first + small
}

func (b *buffers) runs() []*slots { return []*slots{&b.receives, &b.large, &b.small} }

func (b *buffers) size() int {
	size := sinkSize
	for _, s := range b.runs() {
		size += s.count * s.size
	}
	return size
}

func (b *buffers) open(domain ofi.Domain, lease *ofi.Lease, undo *unwind.Stack) error {
	pool, err := fabric.AllocPages(b.size())
	if err != nil {
		return err
	}
	undo.Push(func() error {
		fabric.FreePages(pool)
		return nil
	})
	desc, unregister, err := domain.RegisterPool(lease, nil, pool)
	if err != nil {
		return err
	}
	undo.Push(unregister)

	rest := pool
	for _, s := range b.runs() {
		s.memory, rest = rest[:s.count*s.size], rest[s.count*s.size:]
		for op := s.first + s.count - 1; op >= s.first; op-- {
			s.give(op)
		}
	}
	b.desc, b.sink, b.senders = desc, rest, make([]*conn, b.large.count+b.small.count)
	return nil
}

// postReceives gives the hub every receive buffer that it does not have.
func (b *buffers) postReceives(hub *fabric.Hub) error {
	for s := &b.receives; len(s.free) > 0; s.take() {
		op := s.next()
		if err := hub.Recv(op, b.lend(s.bytes(op))); errors.Is(err, fabric.ErrAgain) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (b *buffers) lend(bytes []byte) fabric.Buffer {
	return fabric.Buffer{Addr: unsafe.Pointer(unsafe.SliceData(bytes)), Len: len(bytes), Desc: b.desc}
}

func (s *slots) has(op int) bool     { return uint(op-s.first) < uint(s.count) }
func (s *slots) bytes(op int) []byte { return s.memory[(op-s.first)*s.size:][:s.size] }
func (s *slots) next() int           { return int(s.free[len(s.free)-1]) }
func (s *slots) take()               { s.free = s.free[:len(s.free)-1] }
func (s *slots) give(op int)         { s.free = append(s.free, int32(op)) }

// scarce tells whether the remaining slots must be kept for connections that have no packet in
// flight, so that silent peers cannot take them all.
func (s *slots) scarce() bool { return len(s.free) <= s.count/2 }
