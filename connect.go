package weft

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/wire"
)

// leastHandshake allows for a busy host to open its first domain, however short the peer timeout.
const leastHandshake = 15 * time.Second

// Connect makes a connection with whoever calls Connect at the other end of a
// stream. It is for programs that find or authenticate their peers themselves;
// [Runtime.Dial] and [Listener] do it over TCP. The stream stays the caller's,
// and is of no further use if Connect fails.
func (rt *Runtime) Connect(ctx context.Context, stream net.Conn, opts ...ConnOption) (*Conn, error) {
	o, err := rt.connOptions(opts)
	if err != nil {
		return nil, err
	}
	if err := rt.whileOpen(func() { rt.connecting.Add(1) }); err != nil {
		return nil, err
	}
	defer rt.connecting.Done()

	limited, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(rt.open, cancel)()
	if rt.PeerTimeout() > 0 {
		defer time.AfterFunc(max(rt.PeerTimeout(), leastHandshake), cancel).Stop()
	}
	unbind := record.Bind(limited, stream)
	c, err := handshake{limited, rt, stream}.run(o)
	if !unbind() && err == nil {
		err = limited.Err()
	}
	if err == nil {
		err = rt.adopt(c)
	}
	if err == nil {
		return c, nil
	}
	if c != nil {
		_ = c.Close()
	}
	peer := stream.RemoteAddr().String()
	switch _, local := errors.AsType[*wire.Error](err); {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case rt.open.Err() != nil:
		return nil, ErrClosed
	case limited.Err() != nil:
		return nil, &PeerError{peer, &failure{ErrPeerLost, "did not finish connecting in time"}}
	case local:
		return nil, translate(err, peer)
	}
	return nil, &PeerError{peer, err}
}

func (rt *Runtime) connOptions(opts []ConnOption) (o connOptions, err error) {
	for _, opt := range opts {
		opt(&o)
	}
	if count := len(rt.devices); o.device < 0 || o.device >= count {
		return o, fmt.Errorf("weft: there is no device %d: the devices are 0 to %d", o.device, count-1)
	}
	return o, nil
}

// carrierOf returns the device whose interface has an address, or else the first.
func (rt *Runtime) carrierOf(address net.Addr) int {
	local, ok := address.(*net.TCPAddr)
	if !ok || len(rt.devices) == 1 {
		return 0
	}
	return max(0, slices.IndexFunc(rt.devices, func(d Device) bool {
		nic, err := net.InterfaceByName(d.Rails[0])
		if err != nil {
			return false
		}
		addresses, _ := nic.Addrs() // an interface with no addresses simply does not match
		return slices.ContainsFunc(addresses, func(a net.Addr) bool {
			subnet, ok := a.(*net.IPNet)
			return ok && subnet.IP.Equal(local.IP)
		})
	}))
}
