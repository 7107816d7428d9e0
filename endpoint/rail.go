package endpoint

import (
	"errors"
	"log/slog"
	"unsafe"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transfer"
	"github.com/weft/weft/internal/wire"
)

// rail is one NIC's traffic and, under libfabric, its ports. The scout is mostly
// nil, and the data port is while it cannot be reopened.
type rail struct {
	endpoint      *Endpoint
	index         int
	nic           *fabric.NIC
	maxPacket     int
	frames, scout *framePort
	data          *dataPort
	dataFailed    bool // it awaits its replacement
	packets       transfer.Traffic
	reads         [flushDepth]*flush // in flight, by operation
}

func (r *rail) sent(packet []byte) {
	r.packets.BytesSent += uint64(len(packet))
	r.packets.PiecesSent++
}

func (r *rail) receive(packet []byte) {
	r.packets.BytesReceived += uint64(len(packet))
	r.packets.PiecesReceived++
	r.endpoint.node.Receive(packet)
}

// network is the medium of libfabric.
type network struct{ *Endpoint }

var (
	errNoDataEndpoint = errors.New("the rail has no data endpoint")
	errUnregistered   = errors.New("the buffer is too large to be copied, and is not registered")
)

func (network) open(r *rail) (err error) {
	if r.frames, err = openFramePort(r, frameReceives, frameSlots); err == nil {
		r.data, err = openDataPort(r)
	}
	return err
}

func (network) close(r *rail) error {
	return errors.Join(r.closeData(), closeFrames(&r.scout), closeFrames(&r.frames))
}

func (r *rail) closeData() error {
	closing := r.data
	if r.data, r.dataFailed = nil, false; closing == nil {
		return nil
	}
	return closing.undo.Unwind()
}

func closeFrames(f **framePort) error {
	closing := *f
	if *f = nil; closing == nil {
		return nil
	}
	return closing.undo.Unwind()
}

func (network) addresses(r *rail) (frames, data string) {
	if r.data != nil {
		data = r.data.self.Address
	}
	return string(r.frames.ep.Name()), data
}

func (n network) SendPacket(rail int, from wire.Port, to *wire.Route, packet []byte) error {
	r := n.rails[rail]
	port := r.frames
	if from == wire.ScoutPort {
		if port = r.scout; port == nil {
			return wire.ErrAgain // the node opens one at its next tick
		}
	}
	err := port.send(to, packet)
	if err == nil {
		r.sent(packet)
	}
	return err
}

func (n network) Forget(rail int, from wire.Port, to *wire.Route) {
	switch r := n.rails[rail]; {
	case from == wire.FramePort:
		r.frames.forget(to)
	case from == wire.ScoutPort && r.scout != nil:
		r.scout.forget(to)
	case from == wire.DataPort && r.data != nil:
		r.data.forget(to)
	}
	to.Stamp = 0
}

func (n network) RenewScout(rail int) {
	n.CloseScout(rail)
	r := n.rails[rail]
	var err error
	if r.scout, err = openFramePort(r, 0, scoutSlots); err != nil {
		n.journal.record(slog.LevelInfo, "cannot probe from a fresh endpoint: "+err.Error())
	}
}

func (n network) CloseScout(rail int) {
	if err := closeFrames(&n.rails[rail].scout); err != nil {
		n.journal.record(slog.LevelWarn, "close a probing endpoint: "+err.Error())
	}
}

func (n network) ReplaceData(rail int) (address string, err error) {
	r := n.rails[rail]
	if err := r.closeData(); err != nil {
		// The node is about to hand back memory that the old endpoint may still use.
		panic(err)
	}
	n.requeueReads(r)
	if r.data, err = openDataPort(r); err != nil {
		return "", err
	}
	return r.data.self.Address, nil
}

func (n network) FormatAddress(address string) string {
	return n.rails[0].nic.FormatAddress([]byte(address))
}

func (n network) Target(rail int, region wire.Region, data unsafe.Pointer) (wire.Target, error) {
	if region == nil {
		return wire.Target{}, errUnregistered
	}
	if n.rails[rail].data == nil {
		return wire.Target{}, nil // nobody is told to use this rail
	}
	mr, err := region.(*Region).registration.On(rail)
	if err != nil {
		return wire.Target{}, err
	}
	return wire.Target{Address: mr.Remote(uintptr(data)), Key: mr.Key()}, nil
}

// prepare returns the data port and the buffer for a piece.
func (n network) prepare(rail int, piece transfer.Piece) (*dataPort, fabric.Buffer, error) {
	d, buffer := n.rails[rail].data, fabric.Buffer{Addr: piece.Data, Len: int(piece.Length)}
	switch {
	case d == nil:
		return nil, buffer, errNoDataEndpoint
	case piece.Length == 0:
		return d, d.buffer(0, 0), nil
	case piece.Region != nil:
		mr, err := piece.Region.(*Region).registration.On(rail)
		if err == nil {
			buffer.Desc = mr.Desc()
		}
		return d, buffer, err
	case n.traits.LocalMR:
		return nil, buffer, errors.New("the provider needs the buffer to be registered")
	}
	return d, buffer, nil
}

func (n network) prepareSend(rail int, route *wire.Route, piece transfer.Piece) (d *dataPort, buffer fabric.Buffer, to *address, err error) {
	if d, buffer, err = n.prepare(rail, piece); err == nil {
		to, err = d.resolve(route)
	}
	n.polling.heat()
	return d, buffer, to, err
}

func (n network) Write(rail int, route *wire.Route, piece transfer.Piece, target wire.Target, data uint64) error {
	d, buffer, to, err := n.prepareSend(rail, route, piece)
	if err != nil {
		return err
	}
	op := int(piece.Op)
	return d.posted(op, to, d.ep.Write(op, buffer, to.addr, target.Address, target.Key, data))
}

func (n network) SendTagged(rail int, route *wire.Route, piece transfer.Piece, tag uint64) error {
	d, buffer, to, err := n.prepareSend(rail, route, piece)
	if err != nil {
		return err
	}
	op := int(piece.Op)
	return d.posted(op, to, d.ep.SendTagged(op, buffer, to.addr, tag))
}

func (n network) RecvTagged(rail int, piece transfer.Piece, tag uint64) error {
	d, buffer, err := n.prepare(rail, piece)
	if err != nil {
		return err
	}
	n.polling.heat()
	return translate(d.ep.RecvTagged(int(piece.Op), buffer, tag))
}

// admit lets a peer's NIC write and read on a rail, where the provider asks for
// that. The frame endpoint's AV outlives every data endpoint, and keeps the entry.
func (e *Endpoint) admit(rail int, address string) {
	if e.traits.KnownPeersOnly {
		_, _ = e.rails[rail].frames.lease.AV.Insert([]byte(address)) // the first frame to it reports a failure
	}
}
