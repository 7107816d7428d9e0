package rings

import (
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// errGone means that the other end has closed.
var errGone = errors.New("its shared memory is closed")

// errRefused means that the whole switchboard has closed, which only its process's end or
// its transport's can cause. A switchboard that is merely busy makes a dial wait.
var errRefused = fmt.Errorf("%w: %w", errGone, unix.ECONNREFUSED)

// A writer is the sending end of one ring.
type writer struct {
	ring
	switchboard *switchboard
	socket      int
	limit       uint64 // the position up to which the ring is known to have room
	wanted      uint64 // the position that a refused record needs room up to; 0: none
	reserved    uint64 // the length of the record that is being written
	final       uint64 // what had been consumed when the ring was closed

	hungUp func() // if set, the switchboard's Poll calls it on finding that the reader has closed
}

// Dial makes a ring of size bytes, a power of two, to the switchboard with a name. It
// can be written to at once.
func (h *switchboard) Dial(name string, token uint64, size int) (*writer, error) {
	if !strings.HasPrefix(name, namePrefix) {
		return nil, fmt.Errorf("%.40q is not an address in shared memory", name)
	}
	socket, err := newSocket()
	if err != nil {
		return nil, fmt.Errorf("dial shared memory: %w", err)
	}
	w := &writer{switchboard: h, socket: socket, limit: uint64(size)}
	h.writers[socket] = w
	if err = w.connect(name, token, size); err == nil {
		return w, nil
	}
	w.Close()
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return nil, errRefused
	case errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
		return nil, errGone
	}
	return nil, fmt.Errorf("dial shared memory: %w", err)
}

func (w *writer) connect(name string, token uint64, size int) (err error) {
	if err := unix.Connect(w.socket, socketAddress(name)); err != nil {
		return err
	}
	if err := checkUser(w.socket); err != nil {
		return err
	}
	if err := w.switchboard.watch(w.socket, unix.EPOLLIN); err != nil {
		return err
	}
	var file int
	if w.ring, file, err = newRing(size); err != nil {
		return err
	}
	defer unix.Close(file)
	return sendRing(w.socket, file, token)
}

// Reserve returns room for a record, or nil if the ring is full. A record has at
// least one byte, and at most a third of the ring. The writer must be open.
func (w *writer) Reserve(length int) []byte {
	start, end := w.place(uint64(length))
	// The word after the record is written too.
	if w.wanted = end + line; !w.hasRoom() {
		return nil
	}
	w.wanted, w.reserved = 0, uint64(length)
	return w.body(start, w.reserved)
}

func (w *writer) hasRoom() bool {
	if w.wanted > w.limit {
		w.limit = w.consumed.Load() + w.size()
	}
	return w.wanted <= w.limit
}

// Commit sends the record that was reserved last.
func (w *writer) Commit() {
	w.publish(w.reserved)
	if w.readerAsleep.Load() && w.readerAsleep.Swap(false) {
		ringBell(w.socket)
	}
}

// delivered returns the position up to which the reader has taken the records.
func (w *writer) delivered() uint64 {
	if w.Closed() {
		return w.final
	}
	return w.consumed.Load()
}

// await asks for a bell when the reader next takes a record, and tells whether it has yet to reach a position.
func (w *writer) await(position uint64) (idle bool) {
	w.writerAsleep.Store(true)
	return w.delivered() < position
}

// arm asks for a bell if a record was refused, and tells whether it still would be.
func (w *writer) arm() (idle bool) {
	if w.wanted == 0 {
		return true
	}
	w.writerAsleep.Store(true)
	if w.hasRoom() {
		w.wanted = 0
		return false
	}
	return true
}

// Waiting tells whether the ring has refused a record, and is not known to have room for it yet.
func (w *writer) Waiting() bool { return w.wanted != 0 && !w.Closed() }

// Closed tells whether either end has closed the ring. The switchboard's Poll notices the reader's doing so.
func (w *writer) Closed() bool { return w.socket < 0 }

// Close closes the ring. What has been committed can still be read.
func (w *writer) Close() {
	if w.Closed() {
		return
	}
	delete(w.switchboard.writers, w.socket)
	w.switchboard.hangUp(w.socket)
	if w.mapping != nil {
		w.final = w.consumed.Load()
	}
	w.unmap()
	w.socket = -1
}
