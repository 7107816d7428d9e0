package rdm

import (
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/ofi"
)

// link is a peer's addresses on one rail.
type link struct {
	rail   *rail
	events transport.LinkEvents // nil once it is closed

	frames, data route
}

func (t *rdm) Link(rail int, address string, events transport.LinkEvents) transport.Link {
	r := t.rails[rail]
	l := &link{rail: r, events: events, frames: route{name: address}}
	if t.nic.KnownPeersOnly {
		// The NIC takes the peer's writes only if some address of the peer's NIC has been inserted.
		// The frame endpoint's is inserted now, because it outlives every data endpoint. If that
		// fails, the first Send tries again and reports it.
		_, _ = r.frames.resolve(&l.frames)
	}
	return l
}

func (l *link) Send(packet []byte) error { return l.rail.frames.send(l, packet) }

// Renew has nothing to do, since there is no connection to back off.
func (l *link) Renew() {}

func (l *link) Port() transport.Port { return l.rail }

func (l *link) Aim(address string) {
	l.data.forget()
	l.data.name = address
}

// prepare returns the data endpoint, and the peer's address in it.
func (l *link) prepare() (*dataEndpoint, *address, error) {
	d := l.rail.data
	if d == nil {
		return nil, nil, transport.ErrReplaced
	}
	to, err := d.resolve(&l.data)
	return d, to, err
}

func (l *link) Write(piece transport.Piece, target transport.Target, data uint32) error {
	d, to, err := l.prepare()
	if err != nil {
		return err
	}
	op, wide := int(piece.Op), ofi.WriteData(l.rail.transport.nic, data, piece.Length)
	return d.posted(op, to, d.ep.Write(op, ofi.Buffer(piece), to.addr, target.Address, target.Key, wide))
}

func (l *link) SendTagged(piece transport.Piece, tag uint64) error {
	d, to, err := l.prepare()
	if err != nil {
		return err
	}
	op, from := int(piece.Op), ofi.Buffer(piece)
	if piece.Length == 0 {
		from = d.buffer(0, 0) // some providers want a descriptor even so
	}
	return d.posted(op, to, d.ep.SendTagged(op, from, to.addr, tag))
}

func (l *link) RecvTagged(piece transport.Piece, tag uint64) error {
	d, from, err := l.prepare()
	if err != nil {
		return err
	}
	op := int(piece.Op)
	return d.posted(op, from, d.ep.RecvTagged(op, ofi.Buffer(piece), tag))
}

func (l *link) Close() {
	l.events = nil
	l.frames.forget()
	l.data.forget()
}
