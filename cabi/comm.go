package main

// #include <stdlib.h>
// #include "core.h"
import "C"

import (
	"runtime"
	"unsafe"

	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/wire"
)

// comm is the Go side of a weft_comm.
type comm struct {
	*endpoint.Conn
	shared  *C.weft_comm
	owner   contextID
	engine  runtime.Pinner  // pins the engine and its mailbox, to which the shim has pointers
	regions map[uint64]bool // registered through this comm; guarded by plugin.mu
}

func (p *plugin) newComm(conn *endpoint.Conn, owner contextID, sends bool) *C.weft_comm {
	c := &comm{Conn: conn, owner: owner, shared: &allocate[C.weft_comm](1)[0]}
	engine := conn.Engine()
	c.engine.Pin(engine)
	c.engine.Pin(engine.Mailbox())
	c.shared.engine = unsafe.Pointer(engine)
	c.shared.mailbox = (*C.weft_mailbox)(engine.Mailbox())
	c.shared.connection = C.uint32_t(conn.ID())
	c.shared.sends = C.bool(sends)
	put(p, p.comms, c.shared, c)
	return c.shared
}

// closeComm closes a connection, and aborts whatever is pending on it. It first deregisters the
// comm's regions, because NCCL 2.24 to 2.29 leave some registered.
func (p *plugin) closeComm(shared *C.weft_comm) {
	c, ok := take(p, p.comms, shared)
	if !ok {
		return
	}
	defer c.free()
	for _, id := range p.regionsOf(c) {
		p.deregister(id)
	}
	c.Close()
}

// free releases the C memory of a connection that has ended its requests.
func (c *comm) free() {
	freeSlots(&c.shared.slots)
	C.free(unsafe.Pointer(c.shared))
	c.engine.Unpin()
}

// explain gives the error behind a failed request.
func (p *plugin) explain(shared *C.weft_comm, kind wire.Kind) error {
	failure := &wire.Error{Kind: kind, Cause: "the request failed"}
	if c, ok := get(p, p.comms, shared); ok {
		failure.Err = c.Err()
	}
	return connectionFailure(failure)
}
