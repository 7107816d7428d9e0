package endpoint

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/transfer"
	"github.com/weft/weft/internal/transport/rings"
	"github.com/weft/weft/internal/wire"
)

const (
	// A write crosses in chunks, so that one is copied out while the next is copied in.
	chunkSize = 32 << 10
	// A chunk starts with its write's completion data, its address at the receiver,
	// and whether it is the last. With the ring's own word, that fills a cache line.
	chunkHeader = 56
)

// An outbox is a ring, and the writes that wait for room in it.
type outbox struct {
	*rings.Writer
	writes queue.Deque[write]
}

// A write is what is left of a piece.
type write struct {
	op            uint32
	rest          []byte
	address, data uint64
}

// Target gives the buffer's own address, so that a write meant for another one fits nowhere.
func (s *shared) Target(_ int, _ wire.Region, data unsafe.Pointer) (wire.Target, error) {
	return wire.Target{Address: uint64(uintptr(data))}, nil
}

func (s *shared) Write(_ int, to *wire.Route, piece transfer.Piece, target wire.Target, data uint64) error {
	if s.data == nil {
		return errNoDataEndpoint
	}
	s.polling.heat()
	o, err := s.data.resolve(to)
	if errors.Is(err, rings.ErrGone) {
		s.ended = append(s.ended, piece.Op)
		return nil
	} else if err != nil {
		return err
	}
	o.writes.Push(write{piece.Op, unsafe.Slice((*byte)(piece.Data), piece.Length), target.Address, data})
	if o.writes.Len() == 1 {
		if s.pump(o); o.writes.Len() > 0 {
			s.sending = append(s.sending, o)
		}
	}
	return nil
}

// pump copies writes into their ring, for a large ring's worth at most, and tells whether it got anywhere.
func (s *shared) pump(o *outbox) (busy bool) {
	for budget := largeRing; o.writes.Len() > 0 && budget > 0; busy = true {
		w := o.writes.At(0)
		if !o.Closed() {
			length := min(len(w.rest), chunkSize)
			chunk := o.Reserve(chunkHeader + length)
			if chunk == nil {
				break
			}
			w.take(chunk)
			o.Commit()
			budget -= length
		}
		if len(w.rest) == 0 || o.Closed() {
			s.ended = append(s.ended, o.writes.Pop().op)
		}
	}
	return busy
}

// take fills a chunk from the start of the write.
func (w *write) take(chunk []byte) {
	binary.NativeEndian.PutUint64(chunk, w.data)
	binary.NativeEndian.PutUint64(chunk[8:], w.address)
	length := copy(chunk[chunkHeader:], w.rest)
	w.rest, w.address = w.rest[length:], w.address+uint64(length)
	if chunk[16] = 0; len(w.rest) == 0 {
		chunk[16] = 1
	}
}

func (s *shared) land(chunk []byte) {
	if len(chunk) < chunkHeader {
		s.node.Counters.Dropped++
		return
	}
	data, address, last := binary.NativeEndian.Uint64(chunk), binary.NativeEndian.Uint64(chunk[8:]), chunk[16] != 0
	if s.mover.Place(data, address, chunk[chunkHeader:]) && last {
		s.mover.Landed(0, data)
	}
}

func (s *shared) pollData() (busy bool) {
	if s.data == nil {
		return false
	}
	unfinished := s.sending[:0]
	for _, o := range s.sending {
		if busy = s.pump(o) || busy; o.writes.Len() > 0 {
			unfinished = append(unfinished, o)
		}
	}
	s.sending = unfinished
	for _, op := range s.ended {
		s.mover.Completed(0, op, 0, nil)
		busy = true
	}
	s.ended = s.ended[:0]
	return s.data.Poll() || busy
}
