package rendezvous

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/launcher"
	"github.com/weft/weft/internal/record"
)

const (
	firstRetry = 5 * time.Millisecond
	lastRetry  = 500 * time.Millisecond

	// While the likeliest host does not answer, the others are tried, this many at a time.
	hostsPerSweep = 16
	// The pause between sweeps grows with the job, so that a rank 0 that is merely
	// late does not have a large job flood its name servers.
	sweepPausePerRank = 250 * time.Microsecond
)

// hostsOf lists where rank 0 may be, the likeliest first.
func hostsOf(place launcher.Place) []string {
	host, _, _ := net.SplitHostPort(place.Rendezvous)
	return append([]string{host}, place.OtherHosts...)
}

// portsOf lists the ports that rank 0 may serve, in the order that it tries them.
func portsOf(place launcher.Place) []string {
	_, port, _ := net.SplitHostPort(place.Rendezvous)
	return append([]string{port}, place.OtherPorts...)
}

// call connects to an address and waits to be welcomed. A derived address may
// belong to another job, which is then left alone. At one that the user gave,
// another job is a mistake, which the meeting goes on to tell both sides.
func call(ctx context.Context, place launcher.Place, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	unbind := record.Bind(ctx, conn)
	greeting, err := record.Read[welcome](conn, record.Small)
	switch {
	case !unbind():
		err = fmt.Errorf("what listens at %s says nothing, so it is not weft", address)
	case err != nil:
		err = fmt.Errorf("at %s: %w", address, err)
	case string(greeting.Job) != place.Job && len(place.OtherPorts) > 0:
		err = fmt.Errorf("%s is the rendezvous of another job, %q and not %q", address, greeting.Job, place.Job)
	default:
		return conn, nil
	}
	_ = conn.Close()
	return nil, err
}

// A finder calls the addresses where rank 0 may be, each on its own, so that a
// silent one holds up no other.
type finder struct {
	place   launcher.Place
	found   chan net.Conn
	callers sync.WaitGroup

	mu      sync.Mutex
	calling map[string]bool // by address
	failure error           // the latest at the likeliest address
}

// search returns a connection to rank 0. It outlasts a name that does not
// resolve yet and a port that is not open yet.
func search(ctx context.Context, place launcher.Place) (net.Conn, error) {
	f := finder{place: place, found: make(chan net.Conn), calling: make(map[string]bool)}
	if conn := f.run(ctx); conn != nil {
		return conn, nil
	}
	return nil, fmt.Errorf("rank 0 never came, or the job has met without this process (%w; if rank 0 is on another host, set %s): %w",
		f.failure, launcher.RendezvousVariable, record.Ended(ctx))
}

// run returns nil if ctx ends first.
func (f *finder) run(ctx context.Context) net.Conn {
	defer f.callers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	likeliest, others, next := hostsOf(f.place)[0], slices.Collect(slices.Chunk(f.place.OtherHosts, hostsPerSweep)), 0
	sweeps := time.NewTicker(max(lastRetry, time.Duration(f.place.Size)*sweepPausePerRank))
	defer sweeps.Stop()
	f.try(ctx, likeliest)
	for pause, retry := firstRetry, time.After(firstRetry); ; {
		select {
		case conn := <-f.found:
			return conn
		case <-retry:
			f.try(ctx, likeliest)
			pause = min(2*pause, lastRetry)
			retry = time.After(pause)
		case <-sweeps.C:
			if len(others) > 0 {
				f.try(ctx, others[next%len(others)]...)
				next++
			}
		case <-ctx.Done():
			return nil
		}
	}
}

// try calls each port of the hosts, unless an earlier call is still waiting there.
func (f *finder) try(ctx context.Context, hosts ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, host := range hosts {
		for _, port := range portsOf(f.place) {
			if address := net.JoinHostPort(host, port); !f.calling[address] {
				f.calling[address] = true
				f.callers.Go(func() { f.callOnce(ctx, address) })
			}
		}
	}
}

func (f *finder) callOnce(ctx context.Context, address string) {
	attempt, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	conn, err := call(attempt, f.place, address)
	if err == nil {
		select {
		case f.found <- conn:
			return
		case <-ctx.Done():
			_ = conn.Close()
			err = ctx.Err()
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.calling, address)
	// A call that the search's own end cut short says less than the one before it.
	if address == f.place.Rendezvous && (f.failure == nil || ctx.Err() == nil) {
		f.failure = err
	}
}
