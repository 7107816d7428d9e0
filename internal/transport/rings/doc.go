// Package rings is the transport between the processes of one host. It carries packets and pieces
// through shared memory, and needs nothing of libfabric. A domain calls [Open]. Read transport.go
// first, then link.go and pieces.go.
//
// It stands in for libfabric's shm provider, whose peers all lock and write one
// queue: one that is killed or frozen at the wrong moment stops the others for
// good. Here a ring has one writer and one reader and no lock, so whatever
// becomes of a process touches only its own rings. Nobody reads or writes
// another's memory but for the ring.
//
// A switchboard listens on an abstract Unix socket. A writer connects to it and passes a ring in an
// anonymous file, so a killed process leaves nothing behind. After that the socket only shows each
// end when the other has gone, and carries bells: single bytes that wake an end which sleeps. A
// link has one ring for its packets and, from its first write, one for its pieces.
//
// Nothing here blocks or is locked: it all belongs to the domain's turn.
package rings
