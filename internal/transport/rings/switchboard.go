package rings

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	namePrefix = "weft-"
	// lookEvery is how many polls pass between two system calls, which find new and departed peers.
	lookEvery = 256
)

// A sink takes a ring's records in order. A record is valid during the call. If
// the sink declines one, that stays unconsumed and the ring is closed.
type sink func(record []byte) (taken bool)

// A switchboard receives from every writer that has dialled it, and dials others.
type switchboard struct {
	name     string
	listener int
	epoll    int
	admit    func(token uint64) sink
	report   func(error)

	readers   map[int]*reader // by socket
	writers   map[int]*writer
	polled    []*reader // those that have their ring
	reading   *reader   // the one whose sink is running
	untilLook int
	knocked   bool // the listener may have a connection to accept
	events    [64]unix.EpollEvent
}

// A reader is the receiving end of one ring.
type reader struct {
	ring
	socket int
	token  uint64 // the token that its writer named
	sink   sink

	ended   bool // its writer has gone, so it is dropped once its ring is empty
	evicted bool // by its own sink, so it is dropped when that returns
}

// newSwitchboard returns a switchboard with a random name. Poll calls admit with the token of each
// new ring, and closes the ring if it gets no sink. It calls report each time that
// it cannot take a ring, which the writer cannot tell from a departure.
func newSwitchboard(admit func(token uint64) sink, report func(error)) (*switchboard, error) {
	h := &switchboard{name: namePrefix + rand.Text()[:20], listener: -1, epoll: -1, admit: admit, report: report,
		readers: map[int]*reader{}, writers: map[int]*writer{}}
	if err := h.listen(); err != nil {
		h.Close()
		return nil, fmt.Errorf("listen for shared memory: %w", err)
	}
	return h, nil
}

func (h *switchboard) listen() (err error) {
	if h.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return err
	}
	if h.listener, err = newSocket(); err != nil {
		return err
	}
	if err := unix.Bind(h.listener, socketAddress(h.name)); err != nil {
		return err
	}
	if err := unix.Listen(h.listener, unix.SOMAXCONN); err != nil {
		return err
	}
	// The listener is watched by edge. By level, a process with no descriptor left to accept a
	// connection with would be woken for it endlessly.
	return h.watch(h.listener, unix.EPOLLIN|unix.EPOLLET)
}

func (h *switchboard) watch(socket int, events uint32) error {
	return unix.EpollCtl(h.epoll, unix.EPOLL_CTL_ADD, socket, &unix.EpollEvent{Events: events, Fd: int32(socket)})
}

// hangUp closes a socket. It unwatches it and shuts it down first, since a close would do neither
// while a forked child has a copy.
func (h *switchboard) hangUp(socket int) {
	_ = unix.EpollCtl(h.epoll, unix.EPOLL_CTL_DEL, socket, nil)
	_ = unix.Shutdown(socket, unix.SHUT_RDWR)
	_ = unix.Close(socket)
}

// Name returns what peers dial.
func (h *switchboard) Name() string { return h.name }

// Poll gives the sinks the records that have arrived, and tells whether there were
// any. A sink may dial, write and evict, but not close the switchboard.
func (h *switchboard) Poll() (busy bool) {
	if h.untilLook--; h.untilLook < 0 {
		h.look()
	}
	// A sink that evicts shortens the list. Going backwards then misses no ring.
	for i := len(h.polled) - 1; i >= 0; i = min(i, len(h.polled)) - 1 {
		r := h.polled[i]
		if r.empty() {
			if r.ended {
				h.drop(r)
			}
			continue
		}
		busy, h.reading = true, r
		sound := r.read()
		if h.reading = nil; !sound {
			h.drop(r)
		}
	}
	return busy
}

// read tells whether the ring is to stay open. It stops after one lap, so that a
// fast writer does not keep the others waiting.
func (r *reader) read() bool {
	for limit := r.position + r.size(); r.position < limit && !r.evicted; {
		record, err := r.peek()
		if record == nil {
			return err == nil
		}
		if !r.sink(record) {
			return false
		}
		r.consume(record)
		if r.writerAsleep.Load() && r.writerAsleep.Swap(false) {
			ringBell(r.socket)
		}
	}
	return !r.evicted
}

// evict closes the rings that named a token. Their sinks get nothing more.
func (h *switchboard) evict(token uint64) {
	for _, r := range h.readers {
		switch {
		case r.mapping == nil || r.token != token:
		case r == h.reading:
			r.evicted = true
		default:
			h.drop(r)
		}
	}
}

// lookSoon makes the next poll look for new and departed peers.
func (h *switchboard) lookSoon() { h.untilLook = 0 }

func (h *switchboard) look() {
	h.untilLook = lookEvery
	count, _ := unix.EpollWait(h.epoll, h.events[:], 0) // if interrupted, the next look will do
	for _, event := range h.events[:max(count, 0)] {
		socket := int(event.Fd)
		switch r, w := h.readers[socket], h.writers[socket]; {
		case r != nil && r.mapping == nil:
			h.attach(r)
		case r != nil:
			r.ended = !clearBells(socket)
		case w == nil:
			h.knocked = true
		case !clearBells(socket):
			if w.Close(); w.hungUp != nil {
				w.hungUp()
			}
		}
	}
	// The loop is bounded by one full backlog. A writer that connects later makes epoll report the
	// listener again.
	for range unix.SOMAXCONN {
		if !h.knocked || !h.accept() {
			return
		}
	}
}

// accept tells whether it is worth calling again at once.
func (h *switchboard) accept() bool {
	socket, _, err := unix.Accept4(h.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	if err != nil {
		if h.knocked = !errors.Is(err, unix.EAGAIN); h.knocked {
			h.report(fmt.Errorf("accept a ring: %w", err))
		}
		return false
	}
	if checkUser(socket) != nil {
		h.hangUp(socket)
		return true
	}
	if err := h.watch(socket, unix.EPOLLIN); err != nil {
		h.report(fmt.Errorf("accept a ring: %w", err))
		h.hangUp(socket)
		return true
	}
	r := &reader{socket: socket}
	h.readers[socket] = r
	h.attach(r)
	return true
}

func (h *switchboard) attach(r *reader) {
	var err error
	switch r.ring, r.token, err = receiveRing(r.socket); {
	case err == nil:
		if r.sink = h.admit(r.token); r.sink == nil {
			h.drop(r)
			return
		}
		h.polled = append(h.polled, r)
	case errors.Is(err, errGone):
		h.drop(r)
	case !errors.Is(err, unix.EAGAIN):
		h.report(fmt.Errorf("accept a ring: %w", err))
		h.drop(r)
	}
}

func (h *switchboard) drop(r *reader) {
	if i := slices.Index(h.polled, r); i >= 0 {
		h.polled = slices.Delete(h.polled, i, i+1)
	}
	delete(h.readers, r.socket)
	h.hangUp(r.socket)
	r.unmap()
}

// Arm prepares to sleep, and returns a descriptor that becomes readable when a
// record arrives or a full ring has room. If either is so already, it is not idle.
func (h *switchboard) Arm() (fd int, idle bool) {
	h.untilLook, idle = 0, true
	for _, r := range h.polled {
		r.readerAsleep.Store(true)
		idle = idle && r.empty()
	}
	for _, w := range h.writers {
		idle = w.arm() && idle
	}
	return h.epoll, idle
}

// Close closes the switchboard and its writers. What they have written can still be read.
func (h *switchboard) Close() {
	h.polled = nil
	for _, r := range h.readers {
		h.drop(r)
	}
	for _, w := range h.writers {
		w.Close()
	}
	if h.listener >= 0 {
		h.hangUp(h.listener)
	}
	if h.epoll >= 0 {
		_ = unix.Close(h.epoll)
	}
	h.listener, h.epoll = -1, -1
}
