package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/base/plain"
	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/job/launcher"
)

// A Desk is one rank's dealings with its job's rendezvous, from its arrival for as
// long as it is a member.
type Desk struct {
	place launcher.Place
	self  Member
	// listed is the addresses that were given, or else the likeliest host's.
	listed []string

	open    context.Context
	stop    context.CancelFunc
	keeping sync.WaitGroup
	running atomic.Bool          // the job has met
	staying atomic.Pointer[stay] // the latest call of Meet

	mu     sync.Mutex
	keeper bool     // a goroutine serves the door, or waits to take it over
	metAt  []string // the door that let this rank in, if it is on this host
}

// joined has a key for each job that this process has been in.
var joined sync.Map

func (d *Desk) jobAt() [2]string { return [2]string{d.place.Job, d.listed[0]} }

// NoteJoined records that this process has become a member, and so may call a new
// meeting of the running job. An admission that may yet be undone does not count.
func (d *Desk) NoteJoined() { joined.Store(d.jobAt(), nil) }

// NewDesk checks a place, and opens nothing. A launcher, which attends the job but
// is no member of it, gives no self.
func NewDesk(place launcher.Place, self Member) (*Desk, error) {
	if place.Size < 1 || place.Size > MaxRanks || place.Rank < 0 || place.Rank >= place.Size {
		return nil, fmt.Errorf("there is no rank %d of %d: a job has 1 to %d ranks, counted from 0", place.Rank, place.Size, MaxRanks)
	}
	if place.Rendezvous == "" {
		return nil, fmt.Errorf("nothing says where rank 0 is: set %s=host:port", launcher.RendezvousVariable)
	}
	listed, err := config.ParseAddresses(place.Rendezvous)
	if err != nil {
		return nil, fmt.Errorf("the rendezvous %q is not host:port, or several with commas between them", place.Rendezvous)
	}
	// The name is compared with what guests send, which is escaped on arrival.
	place.Job = plain.Text(plain.Label(place.Job))
	d := &Desk{place: place, self: self, listed: listed}
	if d.derived() {
		host, _, _ := net.SplitHostPort(listed[0])
		d.listed = append(d.listed, onPorts(host, place.OtherPorts)...)
	}
	d.open, d.stop = context.WithCancel(context.Background())
	return d, nil
}

// derived tells whether the rendezvous is only a guess from the launcher's variables.
func (d *Desk) derived() bool { return len(d.place.OtherPorts) > 0 }

func onPorts(host string, ports []string) (addresses []string) {
	for _, port := range ports {
		addresses = append(addresses, net.JoinHostPort(host, port))
	}
	return addresses
}

// Close gives up the door, if this process has it. A member that stands by takes over.
func (d *Desk) Close() {
	d.mu.Lock()
	d.stop()
	d.mu.Unlock()
	d.keeping.Wait()
}

// Keep says that the job is running. If this host has one of the rendezvous's addresses, the desk
// serves the door there until Close, or waits to take it over from the process that does.
func (d *Desk) Keep() {
	d.running.Store(true)
	d.startKeeper(func() {
		d.mu.Lock()
		addresses := d.metAt
		d.mu.Unlock()
		if addresses == nil && !d.derived() {
			addresses = d.localAddresses(d.open)
		}
		if addresses != nil {
			d.keepDoor(addresses, nil)
		}
	})
}

func (d *Desk) startKeeper(keep func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.keeper || d.open.Err() != nil {
		return
	}
	d.keeper = true
	d.keeping.Go(func() {
		keep()
		d.mu.Lock()
		defer d.mu.Unlock()
		d.keeper = false
	})
}

// addressesOfRankZero returns where rank 0 opens its door. It takes the ports even of addresses
// that do not seem to be its host's: a name may resolve late, and an address may be forwarded.
func (d *Desk) addressesOfRankZero(ctx context.Context) []string {
	if len(d.listed) > 1 && !d.derived() {
		if local := d.localAddresses(ctx); local != nil {
			return local
		}
	}
	return d.listed
}

func (d *Desk) localAddresses(ctx context.Context) (local []string) {
	own := ownIPs()
	for _, address := range d.listed {
		host, _, _ := net.SplitHostPort(address)
		ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // one that does not resolve is not known to be local
		if slices.ContainsFunc(ips, func(ip netip.Addr) bool { return ip.IsLoopback() || slices.Contains(own, ip.Unmap()) }) {
			local = append(local, address)
		}
	}
	return local
}

// A report says where this host's door can be called, or why there is none.
type report func(address string, err error)

// keepDoor sees to it that there is a door at one of the addresses, until the desk closes.
func (d *Desk) keepDoor(addresses []string, tell report) {
	// A door that closes between the attempts to open it and to call it is not a failure.
	const tries = 3
	for failures := 0; d.open.Err() == nil; {
		err := d.keepDoorOnce(addresses, tell)
		if failures++; err == nil {
			failures = 0
		} else if tell != nil && (failures >= tries || errors.Is(err, errSilent)) {
			tell("", err)
		}
		select {
		case <-time.After(min(firstRetry<<min(failures, 16), patience)):
		case <-d.open.Done():
		}
	}
}

// keepDoorOnce opens a door, or finds that another process has. It returns nil once that door has
// closed.
func (d *Desk) keepDoorOnce(addresses []string, tell report) (failure error) {
	for i, address := range addresses {
		bound, inward := address, address
		if _, port, _ := net.SplitHostPort(address); d.onEveryInterface() {
			bound, inward = ":"+port, "127.0.0.1:"+port
		}
		listener, err := new(net.ListenConfig).Listen(d.open, "tcp", bound)
		if err == nil {
			if tell != nil {
				tell(inward, nil)
			}
			serveDoor(d, listener)
			return nil
		}
		wait := patience
		if i < len(addresses)-1 {
			wait /= 5 // there are other ports to try
		}
		l, callErr := d.call(d.open, inward, wait)
		if callErr != nil {
			failure = fmt.Errorf("serve the rendezvous: %w (%w); %s chooses another address", err, callErr, launcher.RendezvousVariable)
			continue
		}
		if tell != nil {
			tell(inward, nil)
		}
		// Another process has the door. It tells a caller that is neither guest nor watcher
		// nothing, so this read ends when the door closes, and it is time to take over.
		unbind := record.Bind(d.open, l)
		if record.Write(l, arrival{}) == nil {
			_, _ = l.Read(make([]byte, 1))
		}
		unbind()
		_ = l.Close()
		return nil
	}
	return failure
}

// onEveryInterface tells whether to listen on every interface. That is so unless the whole job is
// on loopback, because a name may resolve late, or differently on each host.
func (d *Desk) onEveryInterface() bool {
	outward := func(host string) bool {
		return !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback()
	}
	return slices.ContainsFunc(d.place.OtherHosts, outward) || slices.ContainsFunc(d.listed, func(address string) bool {
		host, _, _ := net.SplitHostPort(address)
		return outward(host)
	})
}

// listen opens the listener at which other ranks will reach this one, by way of
// a local address, and describes it.
func (d *Desk) listen(ctx context.Context, local string) (Member, net.Listener, error) {
	self, bound := d.self, local
	if d.onEveryInterface() {
		bound, self.Others = "", ownIPs()
		self.Others = self.Others[:min(len(self.Others), mostOthers)]
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(bound, "0"))
	if err != nil {
		return Member{}, nil, err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	self.Address = record.Text(net.JoinHostPort(local, port))
	return self, listener, nil
}
