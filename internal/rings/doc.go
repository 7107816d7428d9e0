// Package rings carries records between the processes of one host, through
// shared memory.
//
// It stands in for libfabric's shm provider, whose peers all lock and write one
// queue: one that is killed or frozen at the wrong moment stops the others for
// good. Here a ring has one writer and one reader and no lock, so whatever
// becomes of a process touches only its own rings. Nobody reads or writes
// another's memory but for the ring.
//
// A [Port] listens on an abstract Unix socket. A [Writer] connects to it and
// passes a ring in an anonymous file, so a killed process leaves nothing behind.
// The connection then only wakes the other end, and tells it when this one has gone.
//
// Nothing here blocks or is locked: a port and its writers belong to one thread at a time.
package rings
