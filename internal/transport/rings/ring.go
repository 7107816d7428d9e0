package rings

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/base/handoff"
)

// A ring is a header and then records, each of which starts a cache line and is
// whole before the ring's end. A record is a word with its length, and its
// bytes. The word after the last record is always 0, so the reader watches that
// word alone, and a short record costs it one cache miss.
type ring struct {
	*header
	mapping  []byte
	records  []byte // its length is a power of two
	position uint64 // bytes written or read, by this end
}

// Processors fetch cache lines in pairs, so fields with different writers are two apart.
type header struct {
	consumed     atomic.Uint64 // the reader's position
	_            [2*line - 8]byte
	readerAsleep atomic.Bool
	_            [2*line - 4]byte
	writerAsleep atomic.Bool
}

const (
	line       = 64
	wordSize   = 8
	headerSize = 4096
	// wrapWord, in place of a length, says that the next record is at the ring's start.
	wrapWord = ^uint64(0)

	smallestRing = 4 << 10
	largestRing  = 64 << 20
)

var errCorrupt = errors.New("the ring holds a record of an impossible length")

// tryRing makes and frees a ring of size bytes, to learn whether this process can.
func tryRing(size int) error {
	r, file, err := newRing(size)
	if err != nil {
		return err
	}
	r.unmap()
	return unix.Close(file)
}

// newRing also returns the ring's file, for the reader.
func newRing(size int) (r ring, file int, err error) {
	if file, err = unix.MemfdCreate("weft-ring", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING); err != nil {
		return r, -1, fmt.Errorf("make a ring: %w", err)
	}
	if err = unix.Ftruncate(file, int64(headerSize+size)); err == nil {
		_, err = unix.FcntlInt(uintptr(file), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK)
	}
	if err == nil {
		r, err = mapRing(file)
	}
	if err != nil {
		_ = unix.Close(file)
		return r, -1, fmt.Errorf("make a ring: %w", err)
	}
	return r, file, nil
}

// mapRing refuses a file that could shrink, as touching it might then raise SIGBUS.
func mapRing(file int) (ring, error) {
	if seals, err := unix.FcntlInt(uintptr(file), unix.F_GET_SEALS, 0); err != nil || seals&unix.F_SEAL_SHRINK == 0 {
		return ring{}, errors.New("the file is not sealed")
	}
	var stat unix.Stat_t
	if err := unix.Fstat(file, &stat); err != nil {
		return ring{}, err
	}
	if size := stat.Size - headerSize; size < smallestRing || size > largestRing || size&(size-1) != 0 {
		return ring{}, fmt.Errorf("a ring cannot have %d bytes", size)
	}
	mapping, err := unix.Mmap(file, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return ring{}, err
	}
	return ring{header: (*header)(unsafe.Pointer(&mapping[0])), mapping: mapping, records: mapping[headerSize:]}, nil
}

func (r *ring) unmap() {
	if r.mapping != nil {
		_ = unix.Munmap(r.mapping) // fails only for a range that is not mapped
		*r = ring{}
	}
}

func (r *ring) size() uint64                  { return uint64(len(r.records)) }
func (r *ring) offset(position uint64) uint64 { return position & (r.size() - 1) }

func (r *ring) word(position uint64) *uint64 {
	return (*uint64)(unsafe.Pointer(&r.records[r.offset(position)]))
}

func (r *ring) body(position, length uint64) []byte {
	return r.records[r.offset(position)+wordSize:][:length:length]
}

// stride is the room that a record takes.
func stride(length uint64) uint64 { return (wordSize + length + line - 1) &^ (line - 1) }

// place returns where the next record would start and end.
func (r *ring) place(length uint64) (start, end uint64) {
	start = r.position
	if rest := r.size() - r.offset(start); stride(length) > rest {
		start += rest
	}
	return start, start + stride(length)
}

// publish shows the reader a record whose body has been written.
func (r *ring) publish(length uint64) {
	start, end := r.place(length)
	*r.word(end) = 0
	handoff.Give()
	atomic.StoreUint64(r.word(start), length)
	if start != r.position {
		atomic.StoreUint64(r.word(r.position), wrapWord)
	}
	r.position = end
}

func (r *ring) empty() bool { return atomic.LoadUint64(r.word(r.position)) == 0 }

// peek returns the next record, or nil if there is none.
func (r *ring) peek() ([]byte, error) {
	length := atomic.LoadUint64(r.word(r.position))
	if length == 0 {
		return nil, nil
	}
	if length == wrapWord {
		r.position += r.size() - r.offset(r.position)
		length = atomic.LoadUint64(r.word(r.position))
	}
	if length == 0 || length > r.size()-r.offset(r.position)-wordSize {
		return nil, errCorrupt
	}
	handoff.Take()
	return r.body(r.position, length), nil
}

// consume gives a record's room back to the writer.
func (r *ring) consume(record []byte) {
	r.position += stride(uint64(len(record)))
	handoff.Give()
	r.consumed.Store(r.position)
}
