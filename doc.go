// Package weft sends messages between processes over libfabric: RDMA where the
// machine has it, and TCP or shared memory where it does not. Package
// [github.com/weft/weft/collective] builds groups and collectives on it.
//
// [Open] starts a [Runtime]. [Runtime.Listen] and [Runtime.Dial] meet at a TCP
// host:port, as in package net, and give a two-way [Conn]. Every message has a
// tag, and messages with one tag arrive in the order in which they were sent.
//
// # Memory
//
// Any slice can be sent or received into. It belongs to weft from the start of
// an operation until [Conn.Send], [Conn.Recv] or [Request.Wait] returns. Then it
// is the caller's again, even if the call failed or was cancelled. Slices of a
// [Buffer] skip the work of registering memory for each message.
//
// # Windows
//
// [Conn.Expose] opens a [Buffer] to the peer, which puts and gets spans of it through
// a [Remote] with no call from its owner. [Window.Close] takes it back safely.
//
// # Cancellation
//
// Cancelling a send that no receive has matched, or a receive whose message has
// not begun to arrive, is harmless. A transfer cannot be taken back by halves, so
// cancelling one that is under way closes its connection, and no other. Cancelling a
// put or a get never does.
//
// # Failure
//
// Every operation ends. One that waits on a dead or unreachable peer fails within the peer timeout,
// with a [*PeerError]. Only a live peer that has not yet sent or received can keep it waiting.
//
// # Reading the source
//
// This package only translates between Go's terms and those of the engine, which
// docs/architecture.md describes. Read conn.go first. An operation is posted to the engine in
// slot.go, and waited for or cancelled in request.go.
package weft
