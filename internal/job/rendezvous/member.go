package rendezvous

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/base/shortage"
)

// Member is a rank as the others know it.
type Member struct {
	ID      record.Text // tells it from any other, whatever their ranks
	Rank    int         // the rank that it gave at the door
	Host    record.Text
	PID     int
	Machine record.Text // the same for processes that share a loopback
	Address record.Text // where it listens
	// Others are its host's other addresses, for when the cable to Address is cut.
	Others []netip.Addr `json:",omitempty"`
}

func (m Member) String() string { return fmt.Sprintf("%s, process %d", m.Host, m.PID) }

func (m Member) hostAndPort() (host, port string) {
	host, port, _ = net.SplitHostPort(string(m.Address)) // a bad one fails when dialled
	return host, port
}

// Self describes this process, which does not listen yet.
func Self(id string, rank int) Member {
	host, _ := os.Hostname() // only for messages
	return Member{ID: record.Text(id), Rank: rank, Host: record.Text(host), PID: os.Getpid(), Machine: machine()}
}

// machine names this kernel and network namespace. A host name is only the last
// resort, since containers have many on one host and clones one on many.
var machine = sync.OnceValue(func() record.Text {
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	name, err := os.Readlink("/proc/self/ns/net")
	if bootErr != nil || err != nil {
		name, _ = os.Hostname()
	}
	sum := sha256.Sum256(append(boot, name...))
	return record.Text(hex.EncodeToString(sum[:8]))
})

// ownIPs lists the addresses of this host that another might reach.
func ownIPs() (ips []netip.Addr) {
	addresses, _ := net.InterfaceAddrs() // without them, one address has to do
	for _, a := range addresses {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			ips = append(ips, prefix.Addr())
		}
	}
	return ips
}

const (
	// headStart is how long a member's usual address is dialled alone, before its others are too.
	headStart = 250 * time.Millisecond
	// mostOthers keeps an arrival small on a host with very many addresses.
	mostOthers = 64
)

// dial connects to a member at whichever of its addresses answers. A timeout of 0 is none.
func (m *Member) dial(ctx context.Context, timeout time.Duration) (net.Conn, error) {
	dialer := net.Dialer{Timeout: timeout}
	if len(m.Others) == 0 || m.Machine == machine() {
		return dialer.DialContext(ctx, "tcp", string(m.Address))
	}
	type outcome struct {
		conn  net.Conn
		err   error
		usual bool
	}
	ctx, stop := context.WithCancel(ctx)
	outcomes, pending := make(chan outcome), 0
	try := func(address string, usual bool) {
		pending++
		go func() {
			conn, err := dialer.DialContext(ctx, "tcp", address)
			outcomes <- outcome{conn, err, usual}
		}()
	}
	defer func() {
		for stop(); pending > 0; pending-- {
			if late := <-outcomes; late.err == nil {
				_ = late.conn.Close()
			}
		}
	}()
	host, port := m.hostAndPort()
	tryOthers := sync.OnceFunc(func() {
		// Container bridges have the same address on every host, so an address that this host has
		// too is not dialled.
		own := ownIPs()
		for _, ip := range m.Others {
			if !slices.Contains(own, ip) && ip.String() != host {
				try(net.JoinHostPort(ip.String(), port), false)
			}
		}
	})
	if net.ParseIP(host).IsLoopback() {
		tryOthers()
	} else {
		try(string(m.Address), true)
	}
	failure := errors.New("it has no address that leads out of its host")
	for slow, usualFailed := time.After(headStart), false; pending > 0; {
		select {
		case <-slow:
			tryOthers()
		case o := <-outcomes:
			// A refusal from the right host shows that the process is gone.
			if pending--; o.err == nil || o.usual && errors.Is(o.err, syscall.ECONNREFUSED) || shortage.Of(o.err) != nil {
				return o.conn, o.err
			}
			if !usualFailed {
				failure, usualFailed = o.err, o.usual
			}
			tryOthers()
		}
	}
	return nil, failure
}
