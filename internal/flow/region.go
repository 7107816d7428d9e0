package flow

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// Region is registered memory. It serves every connection of its hub.
type Region struct {
	Addr, Size uintptr
	Device     bool            // it is on a GPU
	ReadOnly   bool            // it is only sent from
	Keys       *transport.Keys // nil where the transport needs none

	id     uint32
	uses   int   // how many buffers of pending requests lie in it
	user   *Conn // the connection of those requests, unless shared says that there are several
	shared bool
	unused chan struct{} // closed with the last use, while a fence waits

	windows     []*Window // the windows on it, which Fence closes
	openWindows int       // how many of its windows have not finished closing
}

// AddRegion gives a region the number by which requests name it, which is never 0.
func (h *Hub) AddRegion(r *Region) (uint32, error) {
	if h.regions.full() {
		return 0, &wire.Error{Kind: wire.Fabric, Cause: fmt.Sprintf("a domain has at most %d regions", MaxConns)}
	}
	r.id = h.regions.add(r)
	return r.id, nil
}

var errDeregistered = &wire.Error{Kind: wire.Closed, Cause: "memory was deregistered with requests pending"}

// Fence takes a region out of use. It closes the region's windows and stops its puts and gets,
// which harms no connection. Messages are matched by their order, so a connection that has one
// pending in the region is aborted. Fence returns nil if nothing touches the memory any more,
// and otherwise a channel that is closed when that is so.
func (h *Hub) Fence(r *Region) <-chan struct{} {
	h.regions.remove(r.id)
	windows := r.windows
	r.windows = nil
	for _, w := range windows {
		w.Close()
	}
	if r.uses > 0 && !r.shared && r.user.transfers == 0 {
		r.user.Abort(wire.Closed, errDeregistered.Cause) // the common case needs no search
	} else {
		for i := 0; r.uses > 0 && i < len(h.messages); i++ {
			switch m := h.messages[i]; {
			case m.region != r || m.request == nil:
			case m.role == messageRole:
				m.conn.Abort(wire.Closed, errDeregistered.Cause)
			default:
				m.conn.stop(m, errDeregistered)
			}
		}
	}
	if r.uses+r.openWindows == 0 {
		return nil
	}
	r.unused = make(chan struct{})
	return r.unused
}

// covers tells whether a buffer can be used through r, which may be nil.
func (r *Region) covers(b *Buffer, op Op) bool {
	if r == nil {
		return false
	}
	offset := uintptr(b.Data) - r.Addr
	return offset <= r.Size && uintptr(b.Size) <= r.Size-offset && (!r.ReadOnly || op.sends())
}

// refusal says why a buffer is not covered.
func (r *Region) refusal(b *Buffer, op Op) string {
	switch {
	case r == nil:
		return "a buffer's memory handle is not registered with this domain"
	case r.ReadOnly && !op.sends():
		return "a receive buffer is registered only for sending"
	}
	return fmt.Sprintf("a buffer of %d bytes at %#x lies outside its registered %d bytes at %#x", b.Size, uintptr(b.Data), r.Size, r.Addr)
}

func (r *Region) use(c *Conn) {
	if r.uses++; r.uses == 1 {
		r.user, r.shared = c, false
	} else if r.user != c {
		r.shared = true
	}
}

func (r *Region) unuse() {
	r.uses--
	r.checkUnused()
}

func (r *Region) checkUnused() {
	if r.unused != nil && r.uses+r.openWindows == 0 {
		close(r.unused)
	}
}

var (
	errUnregistered = errors.New("the buffer is too large to be copied, and is not registered")
	errKeyLost      = errors.New("the buffer could not be registered again after its data endpoint was replaced")
	noKey           transport.Key
)

// key returns the registration of r, which may be nil, on a rail whose port is open.
func (r *Region) key(rail int, needed bool) (*transport.Key, error) {
	switch {
	case r != nil && r.Keys != nil:
		if key := &r.Keys[rail]; key.Valid {
			return key, nil
		}
		return nil, errKeyLost
	case needed:
		return nil, errUnregistered
	}
	return &noKey, nil
}

// targetOf returns where a peer writes to reach registered memory.
func targetOf(data unsafe.Pointer, key *transport.Key) transport.Target {
	return transport.Target{Address: uint64(uintptr(data) - key.Origin), Key: key.Remote}
}
