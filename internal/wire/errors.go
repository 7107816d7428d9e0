package wire

import "strings"

// Kind classifies a failure. The plugin and the Go library translate it into their own errors.
type Kind uint8

const (
	// Stopped means that the domain or the runtime has stopped.
	Stopped Kind = iota + 1
	// Closed means that this end closed or aborted the connection.
	Closed
	// PeerClosed means that the other end closed or aborted it, or left.
	PeerClosed
	// PeerLost means that the peer, or every path to it, has been silent for too long.
	PeerLost
	// Refused means that the listener is closed or has too many requests pending.
	Refused
	// Truncated means that a message was larger than its receive.
	Truncated
	// BadArgument means that a handle, a device, a region or a size is wrong.
	BadArgument
	// Incompatible means that the two ends share no wire version or protocol.
	Incompatible
	// Violation means that the peer broke the protocol.
	Violation
	// Fabric means that libfabric or the system failed.
	Fabric
	// Internal means that weft itself failed.
	Internal
	// Revoked means that the peer has closed a window, or never had it. The connection lives.
	Revoked
)

// Error is a failure with its kind and, where one is involved, its peer.
type Error struct {
	Kind  Kind
	Peer  string // printable: host, process and address
	Cause string
	Err   error // the underlying error, if any
	// Abandoned says that the peer failed the connection, or closed it with requests pending.
	Abandoned bool

	reported bool // it has been logged
}

func (e *Error) Error() string {
	parts := make([]string, 0, 3)
	if e.Peer != "" {
		parts = append(parts, "peer "+e.Peer)
	}
	if e.Cause != "" {
		parts = append(parts, e.Cause)
	}
	if e.Err != nil {
		parts = append(parts, e.Err.Error())
	}
	return strings.Join(parts, ": ")
}

func (e *Error) Unwrap() error { return e.Err }
