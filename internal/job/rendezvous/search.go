package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/base/shortage"
)

const (
	// patience is how long either end of a call may take over a record.
	patience = 10 * time.Second

	firstRetry = 5 * time.Millisecond
	lastRetry  = 500 * time.Millisecond

	// While the likeliest host does not answer, the others are tried, this many at a time.
	hostsPerSweep = 16
	// The pause between sweeps grows with the job, so that a rank 0 that is merely
	// late does not have a large job flood its name servers.
	sweepPausePerRank = 250 * time.Microsecond
)

var errSilent = errors.New("says nothing, so it is not weft")

// A line is a connection to a door.
type line struct {
	net.Conn
	welcome
}

// call connects to an address and waits to be welcomed. A derived address may
// belong to another job, which is then left alone. At one that the user gave,
// another job is most likely a mistake, which the door goes on to tell both sides.
func (d *Desk) call(ctx context.Context, address string, wait time.Duration) (*line, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	// A door whose host has vanished never closes the connection, so keep-alives must find that
	// out.
	probes := net.KeepAliveConfig{Enable: true, Idle: patience, Interval: time.Second, Count: 10}
	conn, err := (&net.Dialer{KeepAliveConfig: probes}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	unbind := record.Bind(ctx, conn)
	greeting, err := record.Read[welcome](conn, record.Small)
	switch {
	case !unbind():
		err = fmt.Errorf("what listens at %s %w", address, errSilent)
	case err != nil:
		err = fmt.Errorf("at %s: %w", address, err)
	case string(greeting.Job) != d.place.Job && d.derived():
		err = fmt.Errorf("%s is the rendezvous of another job, %q and not %q", address, greeting.Job, d.place.Job)
	default:
		return &line{conn, greeting}, nil
	}
	_ = conn.Close()
	return nil, err
}

// localize gives a usable address to members on the door's host that may know
// their own only as loopback.
func (l *line) localize(members []Member) {
	door, _, _ := net.SplitHostPort(l.RemoteAddr().String())
	for i, m := range members {
		host, port := m.hostAndPort()
		if m.Machine == l.Machine && l.Machine != machine() && (m.Rank == 0 || net.ParseIP(host).IsLoopback()) {
			members[i].Address = record.Text(net.JoinHostPort(door, port))
		}
	}
}

// A search keeps a line to every door of the job that it can find. It calls each address on its
// own, so that a silent one delays no other, and outlasts names that do not resolve yet and doors
// that close.
type search struct {
	desk *Desk
	// attend uses a line until it fails, which it does when the search ends.
	attend  func(*line)
	callers sync.WaitGroup
	hurry   chan struct{}

	mu        sync.Mutex
	addresses []string
	busy      map[string]bool               // names being resolved, and addresses being called
	attended  map[record.Text]chan struct{} // by door; closed when its line ends
	enough    map[*line]bool                // lines that make other doors needless; while there is one, nothing is called
	failure   error                         // the latest at the likeliest address
}

func (d *Desk) newSearch(attend func(*line)) *search {
	return &search{desk: d, attend: attend, hurry: make(chan struct{}, 1), addresses: slices.Clone(d.listed),
		busy: map[string]bool{}, attended: map[record.Text]chan struct{}{}, enough: map[*line]bool{}}
}

// run returns once ctx has ended and every line is closed.
func (s *search) run(ctx context.Context) {
	defer s.callers.Wait()
	place := s.desk.place
	_, port, _ := net.SplitHostPort(s.desk.listed[0])
	ports, others := append([]string{port}, place.OtherPorts...), slices.Collect(slices.Chunk(place.OtherHosts, hostsPerSweep))
	sweepPause, swept := max(lastRetry, time.Duration(place.Size)*sweepPausePerRank), time.Now()
	for pause, sweeps := firstRetry, 0; ; pause = min(2*pause, lastRetry) {
		var retry <-chan time.Time
		s.mu.Lock()
		if len(s.enough) == 0 {
			retry = time.After(pause)
			s.try(ctx, s.addresses)
			if len(others) > 0 && time.Since(swept) >= sweepPause {
				for _, host := range others[sweeps%len(others)] {
					s.try(ctx, onPorts(host, ports))
				}
				sweeps, swept = sweeps+1, time.Now()
			}
		}
		s.mu.Unlock()
		select {
		case <-retry:
		case <-s.hurry:
			pause = firstRetry
		case <-ctx.Done():
			return
		}
	}
}

// lastFailure says why the likeliest address does not answer. It needs s.mu while the search runs.
func (s *search) lastFailure() error {
	return shortage.Explain(cmp.Or(s.failure, errors.New("nothing answered")))
}

// update changes the search's state, and has it call again at once if it should.
func (s *search) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	select {
	case s.hurry <- struct{}{}:
	default:
	}
}

func (s *search) add(address string) {
	s.update(func() {
		if !slices.Contains(s.addresses, address) {
			s.addresses = append(s.addresses, address)
		}
	})
}

// settleFor says whether a line makes any other door needless.
func (s *search) settleFor(l *line, enough bool) {
	s.update(func() {
		if delete(s.enough, l); enough {
			s.enough[l] = true
		}
	})
}

// try calls every address that the names have. It needs s.mu.
func (s *search) try(ctx context.Context, names []string) {
	for _, name := range names {
		s.once(ctx, name, "resolve "+name, func() error {
			host, port, _ := net.SplitHostPort(name)
			ips, err := net.DefaultResolver.LookupHost(ctx, host)
			s.mu.Lock()
			defer s.mu.Unlock()
			for _, ip := range ips {
				address := net.JoinHostPort(ip, port)
				s.once(ctx, name, address, func() error { return s.visit(ctx, address) })
			}
			return err
		})
	}
}

// once starts a step towards a name, unless that step is under way. It needs s.mu.
func (s *search) once(ctx context.Context, name, step string, do func() error) {
	if s.busy[step] {
		return
	}
	s.busy[step] = true
	s.callers.Go(func() {
		err := do()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.busy, step)
		// A call that the search's own end cut short says less than the one before it.
		if name == s.desk.listed[0] && (s.failure == nil || ctx.Err() == nil) {
			s.failure = cmp.Or(err, s.failure)
		}
	})
}

func (s *search) visit(ctx context.Context, address string) error {
	l, err := s.desk.call(ctx, address, patience)
	if err != nil {
		return err
	}
	s.mu.Lock()
	ended, known := s.attended[l.Door]
	if !known {
		ended = make(chan struct{})
		s.attended[l.Door] = ended
	}
	s.mu.Unlock()
	if known {
		_ = l.Close()
		<-ended // so that this way to the same door is not tried over and over
		return nil
	}
	unbind := record.Bind(ctx, l)
	s.attend(l)
	unbind()
	_ = l.Close()
	// The pause keeps a door that hangs up at once from being called in a tight loop.
	select {
	case <-time.After(firstRetry):
	case <-ctx.Done():
	}
	s.update(func() {
		delete(s.attended, l.Door)
		delete(s.enough, l)
		close(ended)
	})
	return nil
}
