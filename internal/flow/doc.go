// Package flow owns every request from post to done. It matches sends with
// receives, moves large messages in pieces over the rails, sends again what a
// fault has lost, and gives memory back only when nothing can touch it.
//
// A domain has one [Hub], which packages domain and endpoint call with the turn
// held. The hub does no I/O and reads no clock: it acts through a
// [transport.Transport], and package wire carries its frames.
//
//	Hub             a domain's regions, listeners and records
//	└─ session      one peer, with a lane for the pieces on each rail
//	   └─ Conn      one direction
//	      └─ message   the record of one send, receive buffer, put or get
//
// A method named onX reads the frame X, which frames.go lists, and returns false if
// the peer has broken the protocol. docs/architecture.md has a glossary.
//
// Every request starts in submit.go. From there, read:
//
//   - for a message, receive.go, offer.go, send.go, pieces.go and landing.go;
//   - for an abort, Fence in region.go, and then close.go and fence.go;
//   - for a failover, round.go and port.go;
//   - for a put or a get, window.go, and then put.go or get.go.
package flow
