package supervisor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/domain"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/stats"
	"github.com/weft/weft/internal/transport/rings"
	"github.com/weft/weft/internal/wire"
)

// device supervises the domains of one device. A domain that fails takes its
// connections with it; the next caller gets a new one, after a back-off.
type device struct {
	Device
	machine *machine
	ref     *actors.Ref

	backoff   actors.Backoff
	notBefore time.Time

	mu      sync.Mutex // guards current, which only the actor writes
	current deviceState
}

type deviceState struct {
	domains  []servedDomain
	ended    stats.Totals // of the domains that have ended
	restarts uint64
	failure  error // set once the device is past its limit of restarts
}

type servedDomain struct {
	*domain.Domain
	thread int // the id of the thread that it serves, or 0 for every thread
}

func newDevice(described Device, m *machine) *device {
	d := &device{Device: described, machine: m}
	for _, nic := range described.NICs {
		d.current.ended.Rails = append(d.current.ended.Rails, stats.Traffic{NIC: nic.Name})
	}
	if described.isSharedMemory() {
		d.current.ended.Rails = []stats.Traffic{{NIC: rings.Provider}}
	}
	return d
}

func (d *device) provider() string {
	if d.isSharedMemory() {
		return rings.Provider
	}
	return d.NICs[0].Provider
}

func (d *device) state() deviceState {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.current
	s.domains, s.ended.Rails = slices.Clone(s.domains), slices.Clone(s.ended.Rails)
	return s
}

type endpointRequest struct {
	thread  int
	askedAt time.Time
	reply   actors.Reply[*endpoint.Endpoint]
}

// endpointFor returns the endpoint that serves a thread.
func (d *device) endpointFor(thread int) (*endpoint.Endpoint, error) {
	if e := d.serving(thread); e != nil {
		return e, nil
	}
	e, err := actors.Ask(d.ref, askPatience, func(reply actors.Reply[*endpoint.Endpoint]) actors.Message {
		return endpointRequest{thread, time.Now(), reply}
	})
	if errors.Is(err, actors.ErrStopped) {
		return nil, &wire.Error{Kind: wire.Stopped, Err: err}
	}
	return e, err
}

func (d *device) serving(thread int) *endpoint.Endpoint {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, served := range d.current.domains {
		if served.thread == thread && !served.Endpoint().Retired() {
			return served.Endpoint()
		}
	}
	return nil
}

type deviceActor struct{ *device }

func (d deviceActor) Receive(c *actors.Context, msg actors.Message) {
	switch msg := msg.(type) {
	case endpointRequest:
		d.serve(c, msg)
	case actors.ChildStopped:
		d.onDomainEnded(msg)
	}
}

func (d deviceActor) Drain(c *actors.Context) { c.Finish() }
func (d deviceActor) Release(error)           {}

// serve answers a caller that needs an endpoint, and starts a domain for it if none is running.
func (d *device) serve(c *actors.Context, request endpointRequest) {
	if e := d.serving(request.thread); e != nil {
		request.reply.Send(e, nil)
		return
	}
	if d.current.failure != nil {
		request.reply.Send(nil, d.current.failure)
		return
	}
	if time.Since(request.askedAt) > askPatience {
		return // the caller has given up
	}
	wait := time.Until(d.notBefore)
	// A failed domain must have ended, and been counted, before the next starts.
	if slices.ContainsFunc(d.current.domains, func(s servedDomain) bool { return s.Endpoint().Failed() }) {
		wait = max(wait, time.Millisecond)
	}
	if self := c.Self(); wait > 0 {
		time.AfterFunc(wait, func() { self.Tell(request) })
		return
	}
	spawned, err := d.spawn(c, request.thread != 0)
	if err != nil {
		request.reply.Send(nil, err)
		return
	}
	d.mu.Lock()
	d.current.domains = append(d.current.domains, servedDomain{spawned, request.thread})
	d.mu.Unlock()
	request.reply.Send(spawned.Endpoint(), nil)
}

func (d *device) spawn(c *actors.Context, forOneThread bool) (spawned *domain.Domain, err error) {
	m, described := d.machine, d.Device
	if domains := m.domains.Add(1); m.makeRoom != nil {
		err = m.makeRoom(int(domains))
	}
	if err == nil {
		described.NICs = m.workingRails(described)
		spawned, err = domain.Spawn(c, m.domainConfig(described, forOneThread))
	}
	if err != nil {
		m.domains.Add(-1)
	}
	return spawned, err
}

// onDomainEnded adds a domain's totals to the device's. If the domain failed, it sets the
// back-off before the next one, or gives the device up.
func (d *device) onDomainEnded(stopped actors.ChildStopped) {
	i := slices.IndexFunc(d.current.domains, func(s servedDomain) bool { return s.Ref() == stopped.Ref })
	ended := d.current.domains[i]
	<-ended.Ended()
	d.machine.domains.Add(-1)

	d.mu.Lock()
	defer d.mu.Unlock()
	s := &d.current
	s.domains = slices.Delete(s.domains, i, i+1)
	s.ended.Add(ended.Endpoint().Published().Totals)
	// A domain that failed to open has already given its caller the error, and does not count as a
	// restart.
	if stopped.Err == nil || !ended.Endpoint().Opened() {
		return
	}
	now := time.Now()
	delay, again := d.backoff.Next(now)
	if !again {
		s.failure = &wire.Error{Kind: wire.Internal, Err: stopped.Err,
			Cause: fmt.Sprintf("device %s has failed too often, and is not restarted again", d.Name)}
		d.machine.log.Error(s.failure.Error())
		return
	}
	s.restarts++
	d.notBefore = now.Add(delay)
	d.machine.log.Warn(fmt.Sprintf("device %s takes new connections again in %v, after its domain failed: %s",
		d.Name, delay, strings.SplitN(stopped.Err.Error(), "\n", 2)[0]))
}

func (d *device) snapshot(detailed bool) stats.Device {
	s := d.state()
	described := stats.Device{Name: d.Name, Provider: d.provider(), Restarts: s.restarts, Totals: s.ended, Domains: make([]stats.Domain, len(s.domains))}
	if s.failure != nil {
		described.Error = s.failure.Error()
	}
	var asking sync.WaitGroup
	for i, served := range s.domains {
		asking.Go(func() {
			described.Domains[i] = served.Endpoint().Snapshot(detailed)
			described.Domains[i].Thread = served.thread
		})
	}
	asking.Wait()
	for i := range described.Domains {
		described.Totals.Add(described.Domains[i].Totals)
	}
	return described
}
