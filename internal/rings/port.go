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

// A Port receives from every writer that has dialled it, and dials others.
type Port struct {
	name     string
	listener int
	epoll    int
	report   func(error)

	readers   map[int]*reader // by socket
	writers   map[int]*Writer
	polled    []*reader // those that have their ring
	untilLook int
	knocked   bool // the listener may have a connection to accept
	events    [64]unix.EpollEvent
}

// A reader is the receiving end of one ring.
type reader struct {
	ring
	socket int
	ended  bool // it is dropped once its ring is empty
}

// Open returns a port with a random name. Poll calls report each time that it
// cannot take a writer's ring, which the writer cannot tell from a departure.
func Open(report func(error)) (*Port, error) {
	p := &Port{name: namePrefix + rand.Text()[:20], listener: -1, epoll: -1, report: report,
		readers: map[int]*reader{}, writers: map[int]*Writer{}}
	if err := p.listen(); err != nil {
		p.Close()
		return nil, fmt.Errorf("listen for shared memory: %w", err)
	}
	return p, nil
}

func (p *Port) listen() (err error) {
	if p.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return err
	}
	if p.listener, err = newSocket(); err != nil {
		return err
	}
	if err := unix.Bind(p.listener, socketAddress(p.name)); err != nil {
		return err
	}
	if err := unix.Listen(p.listener, unix.SOMAXCONN); err != nil {
		return err
	}
	// By edge, or a process with no descriptor to spare could never sleep.
	return p.watch(p.listener, unix.EPOLLIN|unix.EPOLLET)
}

func (p *Port) watch(socket int, events uint32) error {
	return unix.EpollCtl(p.epoll, unix.EPOLL_CTL_ADD, socket, &unix.EpollEvent{Events: events, Fd: int32(socket)})
}

// hangUp leaves nothing to the close, as a forked child may have a copy of the socket.
func (p *Port) hangUp(socket int) {
	_ = unix.EpollCtl(p.epoll, unix.EPOLL_CTL_DEL, socket, nil)
	_ = unix.Shutdown(socket, unix.SHUT_RDWR)
	_ = unix.Close(socket)
}

// Name returns what peers dial.
func (p *Port) Name() string { return p.name }

// Poll passes on the records that have arrived, each writer's in order, and tells
// whether there were any. A record is valid during the call. deliver may use the
// port's writers, but not close the port.
func (p *Port) Poll(deliver func(record []byte)) (busy bool) {
	if p.untilLook--; p.untilLook < 0 {
		p.look()
	}
	for i := len(p.polled) - 1; i >= 0; i-- {
		r := p.polled[i]
		if r.empty() {
			if r.ended {
				p.drop(r)
			}
			continue
		}
		busy = true
		if err := r.read(deliver); err != nil {
			p.drop(r)
		}
	}
	return busy
}

// read stops after one lap, so that a fast writer does not keep the others waiting.
func (r *reader) read(deliver func([]byte)) error {
	for limit := r.position + r.size(); r.position < limit; {
		record, err := r.peek()
		if record == nil {
			return err
		}
		deliver(record)
		r.consume(record)
		if r.writerAsleep.Load() && r.writerAsleep.Swap(false) {
			ringBell(r.socket)
		}
	}
	return nil
}

func (p *Port) look() {
	p.untilLook = lookEvery
	count, _ := unix.EpollWait(p.epoll, p.events[:], 0) // if interrupted, the next look will do
	for _, event := range p.events[:max(count, 0)] {
		socket := int(event.Fd)
		switch r, w := p.readers[socket], p.writers[socket]; {
		case r != nil && r.mapping == nil:
			p.attach(r)
		case r != nil:
			r.ended = !clearBells(socket)
		case w == nil:
			p.knocked = true
		case !clearBells(socket):
			w.Close()
		}
	}
	// Whoever comes after a full backlog has knocked again.
	for range unix.SOMAXCONN {
		if !p.knocked || !p.accept() {
			return
		}
	}
}

// accept tells whether it is worth calling again at once.
func (p *Port) accept() bool {
	socket, _, err := unix.Accept4(p.listener, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
	if err != nil {
		if p.knocked = !errors.Is(err, unix.EAGAIN); p.knocked {
			p.report(fmt.Errorf("accept a ring: %w", err))
		}
		return false
	}
	if checkUser(socket) != nil || p.watch(socket, unix.EPOLLIN) != nil {
		p.hangUp(socket)
		return true
	}
	r := &reader{socket: socket}
	p.readers[socket] = r
	p.attach(r)
	return true
}

func (p *Port) attach(r *reader) {
	var err error
	switch r.ring, err = receiveRing(r.socket); {
	case err == nil:
		p.polled = append(p.polled, r)
	case errors.Is(err, ErrGone):
		p.drop(r)
	case !errors.Is(err, unix.EAGAIN):
		p.report(fmt.Errorf("accept a ring: %w", err))
		p.drop(r)
	}
}

func (p *Port) drop(r *reader) {
	if i := slices.Index(p.polled, r); i >= 0 {
		p.polled = slices.Delete(p.polled, i, i+1)
	}
	delete(p.readers, r.socket)
	p.hangUp(r.socket)
	r.unmap()
}

// Arm prepares to sleep, and returns a descriptor that becomes readable when a
// record arrives or a full ring has room. If either is so already, it is not idle.
func (p *Port) Arm() (fd int, idle bool) {
	p.untilLook, idle = 0, true
	for _, r := range p.polled {
		r.readerAsleep.Store(true)
		idle = idle && r.empty()
	}
	for _, w := range p.writers {
		idle = w.arm() && idle
	}
	return p.epoll, idle
}

// Close closes the port and its writers. What they have written can still be read.
func (p *Port) Close() {
	p.polled = nil
	for _, r := range p.readers {
		p.drop(r)
	}
	for _, w := range p.writers {
		w.Close()
	}
	if p.listener >= 0 {
		p.hangUp(p.listener)
	}
	if p.epoll >= 0 {
		_ = unix.Close(p.epoll)
	}
	p.listener, p.epoll = -1, -1
}
