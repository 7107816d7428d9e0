package main

// #include "core.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/gpu"
	"github.com/weft/weft/internal/wire"
)

// A mesh is the Go side of a weft_mesh: a connection to every rank and one from
// it, this rank included, all in one domain.
type mesh struct {
	shared  *C.weft_mesh
	peers   []C.weft_peer
	owner   contextID
	mapper  *gpu.Mapper      // nil on a host with no GPU
	engine  runtime.Pinner   // pins the engine and its mailbox, to which the shim has pointers
	out, in []*endpoint.Conn // by rank

	lostSignal atomic.Pointer[error]     // why the first signal that will never be added was lost
	firstLeft  atomic.Pointer[time.Time] // when check first saw that a rank had closed its end
	namedLeft  atomic.Bool               // check has warned of that

	together sync.Mutex // held through a call that all ranks make
	notes    *notes

	mu      sync.Mutex
	windows map[*C.weft_window]*window
	spare   []*C.weft_window // deregistered, oldest first
}

// connectMesh returns when every rank has called it. A rank that fails closes
// what it has opened, and so fails the others.
func (p *plugin) connectMesh(listenerID uint64, handles []*handle, rank int) (*C.weft_mesh, error) {
	l, ok := get(p, p.listeners, listenerID)
	if !ok {
		return nil, badArgument("the listener is not open")
	}
	m := &mesh{owner: l.owner, mapper: p.mapper(), windows: make(map[*C.weft_window]*window)}
	if err := m.connect(l.Listener, handles, rank); err != nil {
		m.close()
		p.closeListener(listenerID) // NCCL would leave it open, and the other ranks' dials unanswered
		return nil, err
	}
	m.share()
	put(p, p.meshes, m.shared, m)
	log.Info(fmt.Sprintf("one-sided transfers: connected as rank %d of %d", rank, len(handles)))
	return m.shared, nil
}

func (m *mesh) connect(l *endpoint.Listener, handles []*handle, rank int) (err error) {
	for peer, h := range handles {
		if err := m.dial(l, h); err != nil {
			return fmt.Errorf("rank %d: %w", peer, err)
		}
	}
	if err := m.accept(l); err != nil {
		return err
	}
	if m.notes, err = newNotes(m.out[0], len(handles)); err != nil {
		return err
	}
	return m.introduce(rank)
}

func (m *mesh) dial(l *endpoint.Listener, h *handle) error {
	if h == nil {
		return badArgument("the handle is NULL")
	}
	ours := h.listener // a copy, since the engine may keep the handle longer than NCCL does
	parsed, err := wire.ParseHandle(ours[:])
	if err != nil {
		return err
	}
	conn, err := l.Dial(parsed, endpoint.DialOptions{})
	if err == nil {
		m.out = append(m.out, conn)
	}
	return err
}

// accept waits until every rank has dialled this one and answered its dial. A rank
// that dies or gives up meanwhile shows as a failure of the connection to it.
func (m *mesh) accept(l *endpoint.Listener) error {
	recheck := time.NewTicker(100 * time.Millisecond)
	defer recheck.Stop()
	for answered := 0; answered < len(m.out) || len(m.in) < len(m.out); {
		var knock, answer <-chan struct{}
		if len(m.in) < len(m.out) {
			conn, err := l.Accept()
			if err != nil {
				return err
			}
			if conn != nil {
				m.in = append(m.in, conn)
				continue
			}
			knock = l.Ready()
		}
		if answered < len(m.out) {
			answer = m.out[answered].Ready()
		}
		select {
		case <-knock:
		case <-answer:
			if err := m.out[answered].Err(); err != nil {
				return connectionFailure(err)
			}
			answered++
		case <-recheck.C:
			for _, conn := range m.out {
				if err := conn.Err(); err != nil {
					return connectionFailure(err)
				}
			}
		}
	}
	return nil
}

// introduce puts the accepted connections in the order of their ranks.
func (m *mesh) introduce(rank int) error {
	ranks := len(m.out)
	heard, err := m.notes.exchange(m.out, m.in, func(int) note { return note{rank: uint32(rank), ranks: uint32(ranks)} })
	if err != nil {
		return err
	}
	byRank := make([]*endpoint.Conn, ranks)
	for i, n := range heard {
		if int(n.ranks) != ranks || int(n.rank) >= ranks || byRank[n.rank] != nil {
			return &wire.Error{Kind: wire.BadArgument, Peer: m.in[i].Peer(),
				Cause: fmt.Sprintf("connects as rank %d of %d, which does not fit this end's %d ranks", n.rank, n.ranks, ranks)}
		}
		byRank[n.rank] = m.in[i]
	}
	m.in = byRank
	return nil
}

// share makes the weft_mesh that the shim uses. Its mutex and its idle request need no setting up,
// since zeroed they are unlocked and pending.
func (m *mesh) share() {
	m.shared, m.peers = &allocate[C.weft_mesh](1)[0], allocate[C.weft_peer](len(m.out))
	for rank := range m.peers {
		m.peers[rank].out, m.peers[rank].in = C.uint32_t(m.out[rank].ID()), C.uint32_t(m.in[rank].ID())
	}
	engine := m.out[0].Engine()
	m.engine.Pin(engine)
	m.engine.Pin(engine.Mailbox())
	m.shared.engine = unsafe.Pointer(engine)
	m.shared.mailbox = (*C.weft_mailbox)(engine.Mailbox())
	m.shared.ranks, m.shared.peers = C.uint32_t(len(m.peers)), &m.peers[0]
}

// close ends the connections together, since each may wait for a frozen peer.
func (m *mesh) close() {
	var closing sync.WaitGroup
	for _, conn := range slices.Concat(m.out, m.in) {
		closing.Go(conn.Close)
	}
	closing.Wait()
	m.free()
}

// free releases the rest of a mesh whose connections have ended.
func (m *mesh) free() {
	m.together.Lock()
	defer m.together.Unlock()
	for _, w := range m.registered() {
		m.deregister(w.shared)
	}
	for _, shared := range m.spare {
		deallocate(unsafe.Slice(shared.ids, 1))
		deallocate(unsafe.Slice(shared, 1))
	}
	if m.notes != nil {
		m.notes.free()
	}
	if m.shared != nil {
		freeSlots(&m.shared.slots)
		deallocate(m.peers)
		deallocate(unsafe.Slice(m.shared, 1))
	}
	m.engine.Unpin()
}

// explain gives the error behind a failed request. If a connection to the rank has failed, it also
// records the result code, which the shim then returns from later posts to that rank.
func (m *mesh) explain(rank int, kind wire.Kind) error {
	if kind == wire.Revoked {
		return &wire.Error{Kind: kind, Peer: m.out[rank].Peer(), Cause: fmt.Sprintf("rank %d has deregistered the window of a transfer", rank)}
	}
	cause := cmp.Or(m.out[rank].Err(), m.in[rank].Err())
	failure := &wire.Error{Kind: kind, Cause: fmt.Sprintf("a transfer with rank %d failed", rank), Err: cause}
	if cause != nil {
		atomic.StoreUint32((*uint32)(unsafe.Pointer(&m.peers[rank].failure)), uint32(codeOf(failure)))
	}
	return connectionFailure(failure)
}

// check returns a failure that may keep a signal from ever coming: a lost signal, a lost peer, or
// a peer that gave up with puts pending.
func (m *mesh) check() error {
	for rank, conn := range m.in {
		switch failure, failed := errors.AsType[*wire.Error](conn.Err()); {
		case !failed:
		case !isClose(failure.Kind):
			return logged{failure}
		case failure.Abandoned:
			m.noteSignal(failure)
		case failure.Kind == wire.PeerClosed:
			m.noteDeparture(rank, failure)
		}
	}
	if err := m.lostSignal.Load(); err != nil {
		return logged{*err}
	}
	return nil
}

// noteDeparture names a rank that has left with nothing pending, if this one stays on for long. It
// is no error, since ranks leave a job one by one and only the GPU knows whether it still waits.
func (m *mesh) noteDeparture(rank int, how error) {
	const patience = 10 * time.Second
	if m.firstLeft.Load() == nil {
		m.firstLeft.Store(new(time.Now()))
	}
	if time.Since(*m.firstLeft.Load()) > patience && !m.namedLeft.Swap(true) {
		log.Warn(fmt.Sprintf("rank %d has left, so a wait for its signal would never end: %v", rank, how))
	}
}
