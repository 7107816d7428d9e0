package endpoint

import (
	"errors"
	"strconv"
	"time"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transfer"
	"github.com/weft/weft/internal/transport/rings"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

const sharedProvider = "memory"

// SharedMemory describes the rings as a NIC with native writes, which libfabric does not know.
func SharedMemory() *fabric.NIC {
	return &fabric.NIC{Name: sharedProvider, Provider: sharedProvider, Speed: 100e9,
		Traits: fabric.Traits{Write: true, CQDataSize: 8, TxDepth: maxDataDepth, MaxFrame: wire.MaxPacket, MaxWrite: transfer.MaxPiece}}
}

// OverSharedMemory tells whether the endpoint needs nothing of libfabric.
func (c *Config) OverSharedMemory() bool { return c.NICs[0].Provider == sharedProvider }

// shared is the medium of rings. It has one rail and speaks rdma: the receiver
// copies each write into the buffer that it offered, so nothing is registered.
// What is sent to a port that has closed is lost, as it might be on a network.
type shared struct {
	*Endpoint
	frames, data *ringPort

	sending []*outbox // those with writes
	ended   []uint32  // operations that the mover has yet to hear of

	lastComplaint time.Time
}

func (s *shared) open(r *rail) (err error) {
	// Rings are made as they are needed, when it is too late to choose the network.
	if err := rings.Try(largeRing); err != nil {
		return err
	}
	if s.frames, err = s.openPort(smallRing, r.receive); err == nil {
		s.data, err = s.openPort(largeRing, s.land)
	}
	return err
}

func (s *shared) close(*rail) error {
	s.closeData()
	if s.frames != nil {
		s.frames.Close()
	}
	return nil
}

func (s *shared) closeData() {
	if s.data != nil {
		s.data.Close()
	}
	s.data, s.sending, s.ended = nil, nil, nil
}

func (s *shared) ReplaceData(int) (address string, err error) {
	s.closeData()
	s.data, err = s.openPort(largeRing, s.land)
	return s.data.address(), err
}

func (s *shared) addresses(*rail) (frames, data string) { return s.frames.address(), s.data.address() }

func (s *shared) FormatAddress(address string) string {
	quoted := strconv.QuoteToASCII(address)
	return quoted[1 : len(quoted)-1]
}

func (s *shared) Forget(_ int, _ wire.Port, to *wire.Route) {
	s.frames.forget(to)
	s.data.forget(to)
	to.Stamp = 0
}

func (s *shared) SendPacket(_ int, _ wire.Port, to *wire.Route, packet []byte) error {
	o, err := s.frames.resolve(to)
	if err != nil {
		return err
	}
	record := o.Reserve(len(packet))
	if record == nil {
		return wire.ErrAgain
	}
	copy(record, packet)
	o.Commit()
	s.rails[0].sent(packet)
	return nil
}

func (s *shared) pollFrames() bool { return s.frames.Poll() }

func (s *shared) arm(fds []int) ([]int, progress.Rest) {
	fd, idle := s.frames.Arm()
	fds = append(fds, fd)
	if s.data != nil {
		fd, dataIdle := s.data.Arm()
		fds, idle = append(fds, fd), idle && dataIdle && len(s.ended) == 0
	}
	for _, o := range s.sending {
		idle = idle && o.Waiting()
	}
	if !idle {
		return fds, progress.Continue
	}
	return fds, progress.Block
}

// Rings need no scouts, having no connection that can wedge, and have no tags.

func (s *shared) RenewScout(int) {}
func (s *shared) CloseScout(int) {}

func (s *shared) SendTagged(int, *wire.Route, transfer.Piece, uint64) error {
	return errors.ErrUnsupported
}

func (s *shared) RecvTagged(int, transfer.Piece, uint64) error { return errors.ErrUnsupported }
