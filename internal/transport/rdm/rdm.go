// Package rdm is the transport on libfabric's endpoints without connections (FI_EP_RDM), for EFA,
// Slingshot and any provider that has nothing else. A domain calls [Open]. Read link.go first,
// which posts packets and pieces; frames.go and data.go handle their completions, and rail.go
// replaces a port.
//
// Each rail has two endpoints, which all peers share. The frame endpoint carries
// packets and lasts as long as the domain. The data endpoint is the rail's port: it
// carries pieces, and is replaced whenever something in flight has to be ended.
package rdm

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/ofi"
)

const (
	maxPacket = 16 << 10
	maxDepth  = 256
	maxPiece  = 4 << 20
	// The data queue's room for peers' writes is large where they could overrun it.
	guardedRoom   = 1 << 12
	unguardedRoom = 1 << 15
)

// rdm is the transport.
type rdm struct {
	ofi.Config
	nic    *fabric.Traits
	traits transport.Traits
	rails  []*rail
	now    time.Duration
	chores int // rails that have work for Step
}

// Open opens the endpoints of every rail.
func Open(config ofi.Config) (transport.Transport, error) {
	t := &rdm{Config: config, nic: &config.NICs[0].Traits, traits: traitsOf(config)}
	for index, nic := range config.NICs {
		r := &rail{transport: t, index: index, nic: nic}
		t.rails = append(t.rails, r)
		if err := r.open(); err != nil {
			return nil, errors.Join(err, t.Close())
		}
	}
	return t, nil
}

func traitsOf(config ofi.Config) transport.Traits {
	nic := config.NICs[0]
	has := &nic.Traits
	t := transport.Traits{
		Provider: nic.Provider, Tagged: config.Tagged, TagBits: has.TagBits,
		MaxPacket: int(min(maxPacket, has.MaxFrame)), MaxPiece: uint32(min(maxPiece, has.MaxWrite)), Depth: min(maxDepth, has.TxDepth),
		Lengths: ofi.TellsLengths(has), EndsEarly: !has.EndsAtDelivery, Sockets: nic.TCP(),
		NeedsSources: has.LocalMR, NeedsTargets: has.LocalMR || !config.Tagged,
		KeysFollowPort: has.EndpointMR,
	}
	if config.Tagged {
		t.MaxPiece, t.Depth = uint32(min(maxPiece, has.MaxMessage)), min(t.Depth, 1<<min(has.TagBits, 30))
	}
	t.Depth = max(t.Depth, 2)
	if has.UnguardedCQ && !config.Tagged {
		t.LandingRoom = unguardedRoom
	}
	if nic.Provider == "shm" { // above its inject size, it makes a system call for each message
		t.MaxPacket = min(t.MaxPacket, has.InjectSize)
	}
	return t
}

func (t *rdm) Traits() transport.Traits { return t.traits }

func (t *rdm) Rails() (rails []transport.Rail) {
	for _, r := range t.rails {
		rails = append(rails, transport.Rail{Name: r.nic.Name, Speed: uint32(r.nic.Speed / 1e6), Address: string(r.frames.ep.Name()), Port: r})
	}
	return rails
}

func (t *rdm) FormatAddress(address string) string { return t.NICs[0].FormatAddress([]byte(address)) }

func (t *rdm) ReadBack(rail int, op uint32, from transport.Target) error {
	if d := t.rails[rail].data; d != nil {
		return d.readBack(op, from)
	}
	return transport.ErrReplaced
}

func (t *rdm) Step() (busy bool) {
	if t.chores == 0 {
		return false
	}
	t.chores = 0
	for _, r := range t.rails {
		busy = r.doChores() || busy
	}
	return busy
}

func (t *rdm) Tick(now time.Duration) (ticking bool) {
	t.now = now
	for _, r := range t.rails {
		r.doChores()
		r.watchClose()
		if d := r.data; d != nil {
			d.watchReads()
		}
		ticking = ticking || r.replacement != nil
	}
	return ticking
}

func (t *rdm) Arm(fds []int) ([]int, transport.Rest) {
	if t.chores > 0 {
		return fds, transport.Doze
	}
	return fds, transport.Block
}

func (t *rdm) Close() (err error) {
	for i := len(t.rails) - 1; i >= 0; i-- {
		err = errors.Join(err, t.rails[i].close())
	}
	return err
}

func (t *rdm) warn(format string, args ...any) {
	t.Events.Log(slog.LevelWarn, fmt.Sprintf(format, args...))
}
