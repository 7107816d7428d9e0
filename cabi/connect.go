package main

// #include "core.h"
import "C"

import (
	"cmp"
	"encoding/binary"
	"errors"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/wire"
)

// handle is NCCL's 128 bytes, which may lie at any address.
type handle struct {
	listener [C.NCCL_NET_HANDLE_MAXSIZE - 8]byte // what the engine's listener gave as its handle
	attempt  [8]byte                             // zero, until connect numbers its attempt here
}

type listener struct {
	*endpoint.Listener
	owner contextID
}

// attempt is a connection that NCCL is still calling connect for.
type attempt struct {
	*endpoint.Conn
	owner contextID
}

func (p *plugin) listen(owner contextID, device int, h *handle) (uint64, error) {
	rt, err := p.runtimeFor(owner)
	if err != nil {
		return 0, err
	}
	l, err := rt.Listen(uint64(owner), device)
	if err != nil {
		return 0, err
	}
	*h = handle{}
	copy(h.listener[:], l.Handle())
	id := nextNumber()
	put(p, p.listeners, id, listener{l, owner})
	return id, nil
}

func (p *plugin) closeListener(id uint64) {
	if l, ok := take(p, p.listeners, id); ok {
		l.Close()
	}
}

// accept returns nil while no connection is waiting.
func (p *plugin) accept(id uint64) (*C.weft_comm, error) {
	l, ok := get(p, p.listeners, id)
	if !ok {
		return nil, badArgument("the listener is not open")
	}
	conn, err := l.Accept()
	if failure, ok := errors.AsType[*wire.Error](err); ok && failure.Kind == wire.Incompatible {
		return nil, logged{err} // the engine warned of it when the connect request came
	}
	if conn == nil {
		// If libfabric has no descriptor left to let the connector in, NCCL would wait here for
		// ever.
		return nil, cmp.Or(err, fabric.Starved())
	}
	return p.newComm(conn, l.owner, false), nil
}

// connect returns nil while the attempt that the handle names is under way.
func (p *plugin) connect(owner contextID, device int, h *handle) (*C.weft_comm, error) {
	id := binary.NativeEndian.Uint64(h.attempt[:])
	a, ok := get(p, p.attempts, id)
	if !ok {
		return nil, p.dial(owner, device, h)
	}
	established, err := a.Established()
	if !established && err == nil {
		return nil, nil
	}
	if _, ok := take(p, p.attempts, id); !ok {
		return nil, nil // a copy of the handle has claimed it, so the next call dials afresh
	}
	clear(h.attempt[:])
	if err != nil {
		a.Close()
		return nil, connectionFailure(err)
	}
	return p.newComm(a.Conn, a.owner, true), nil
}

// dial starts an attempt to connect, and writes its number into the handle, by which NCCL's next
// call of connect finds it.
func (p *plugin) dial(owner contextID, device int, h *handle) error {
	rt, err := p.runtimeFor(owner)
	if err != nil {
		return err
	}
	ours := h.listener // a copy, since the engine may keep the handle longer than NCCL does
	conn, err := rt.Dial(uint64(owner), device, ours[:], endpoint.DialOptions{})
	if err != nil {
		return err
	}
	id := nextNumber()
	put(p, p.attempts, id, attempt{conn, owner})
	binary.NativeEndian.PutUint64(h.attempt[:], id)
	return nil
}
