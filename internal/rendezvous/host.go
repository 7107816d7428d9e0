package rendezvous

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/internal/launcher"
	"github.com/weft/weft/internal/record"
)

const (
	// patience is how long a guest may take to say who it is, or to read a notice.
	patience = 10 * time.Second
	// reportInterval is how often, at most, guests hear who is still missing.
	reportInterval = 100 * time.Millisecond
)

type guest struct {
	arrival
	conn net.Conn
	left chan struct{} // closed once the guest has hung up
	told record.Text   // who was missing when it last heard
}

func (g *guest) tell(n notice) {
	_ = g.conn.SetWriteDeadline(time.Now().Add(patience))
	_ = record.Write(g.conn, n) // a guest that is gone is found out later, and named
}

func (g *guest) present() bool {
	if g == nil {
		return false
	}
	select {
	case <-g.left:
		return false
	default:
		return true
	}
}

// meeting is rank 0's state.
type meeting struct {
	place    launcher.Place
	guests   []*guest // by rank
	arrived  int
	stranger string // the latest rank of another job, as a hint
}

func serve(ctx context.Context, place launcher.Place) (Table, net.Listener, error) {
	host := hostsOf(place)[0]
	if onEveryInterface(place) {
		host = ""
	}
	door, err := openDoor(ctx, place, host)
	if err != nil {
		return Table{}, nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		_ = door.Close()
		return Table{}, nil, err
	}

	// The guests' connections outlive ctx, so that they can be told why it ended.
	open, dismiss := context.WithCancel(context.Background())
	arrivals := make(chan *guest)
	var serving sync.WaitGroup
	serving.Go(func() { record.Serve(door, 2*MaxRanks, func(conn net.Conn) { greet(open, conn, place.Job, arrivals) }) })
	defer serving.Wait()
	defer dismiss()

	m := meeting{place: place, guests: make([]*guest, place.Size)}
	m.guests[0], m.arrived = &guest{arrival: arrival{Member: Self(listener.Addr().String())}}, 1
	err = m.gather(ctx, arrivals)
	// Before any guest can go on to the next meeting at this address.
	_ = door.Close()
	if err != nil {
		m.tellAll(notice{Error: record.Text(err.Error())})
		_ = listener.Close()
		return Table{}, nil, err
	}
	table := Table{Secret: rand.Text()}
	for _, g := range m.guests {
		table.Members = append(table.Members, g.Member)
	}
	m.tellAll(notice{Table: &table})
	return table, listener, nil
}

// openDoor listens on the first of the job's ports that is free.
func openDoor(ctx context.Context, place launcher.Place, host string) (door net.Listener, err error) {
	for _, port := range portsOf(place) {
		if door, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port)); err == nil {
			return door, nil
		}
		if objection := knock(ctx, place, net.JoinHostPort(host, port)); objection != nil {
			return nil, objection
		}
	}
	return nil, fmt.Errorf("serve the rendezvous: %w; %s chooses another address", err, launcher.RendezvousVariable)
}

// knock comes as a guest to an address that is taken. If another rank 0 has it
// and there is no way round, both learn what is wrong.
func knock(ctx context.Context, place launcher.Place, address string) *objection {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	conn, err := call(ctx, place, address)
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer record.Bind(ctx, conn)()
	_, err = await(ctx, conn, arrival{record.Text(place.Job), 0, place.Size, Self("")})
	heard, _ := errors.AsType[*objection](err)
	return heard
}

// greet passes a guest on, and then keeps watch on its connection.
func greet(open context.Context, conn net.Conn, job string, arrivals chan<- *guest) {
	defer conn.Close()
	defer context.AfterFunc(open, func() { _ = conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	_ = record.Write(conn, welcome{record.Text(job)}) // if this fails, so does the read
	a, err := record.Read[arrival](conn, record.Small)
	if err != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	g := &guest{arrival: a, conn: conn, left: make(chan struct{})}
	defer close(g.left)
	select {
	case arrivals <- g:
		_, _ = conn.Read(make([]byte, 1))
	case <-open.Done():
	}
}

func (m *meeting) gather(ctx context.Context, arrivals <-chan *guest) error {
	reports := time.NewTicker(max(reportInterval, time.Duration(m.place.Size)*time.Millisecond))
	defer reports.Stop()
	for m.arrived < m.place.Size || m.forgetDeparted() {
		select {
		case g := <-arrivals:
			if err := m.admit(g); err != nil {
				g.tell(notice{Error: record.Text(err.Error())})
				return err
			}
		case <-reports.C:
			m.report()
		case <-ctx.Done():
			return fmt.Errorf("%s never came%s: %w", m.missing(), m.stranger, record.Ended(ctx))
		}
	}
	return nil
}

// admit turns a stranger away and carries on. A fault within the job ends the meeting.
func (m *meeting) admit(g *guest) error {
	switch {
	case string(g.Job) != m.place.Job:
		why := fmt.Sprintf("rank %d (%s) is of another job, %q and not %q", g.Rank, g.Member, g.Job, m.place.Job)
		m.stranger = "; " + why
		g.tell(notice{Error: record.Text(why)})
	case g.Size != m.place.Size || g.Rank < 0 || g.Rank >= g.Size:
		why := fmt.Sprintf("rank %d (%s) is of another job, with %d ranks and not %d", g.Rank, g.Member, g.Size, m.place.Size)
		m.stranger = "; " + why
		g.tell(notice{Error: record.Text(why)})
	case m.guests[g.Rank].present():
		return fmt.Errorf("duplicate rank %d: both %s and %s claim it", g.Rank, m.guests[g.Rank].Member, g.Member)
	default:
		if m.guests[g.Rank] == nil {
			m.arrived++
		}
		m.guests[g.Rank] = g
	}
	return nil
}

// forgetDeparted frees the places of ranks that died waiting, which may be
// restarted. It tells whether there were any.
func (m *meeting) forgetDeparted() bool {
	before := m.arrived
	for rank, g := range m.guests {
		if g != nil && !g.present() {
			m.guests[rank] = nil
			m.arrived--
		}
	}
	return m.arrived < before
}

func (m *meeting) report() {
	missing := record.Text(m.missing())
	for _, g := range m.guests[1:] {
		if g != nil && g.told != missing {
			g.told = missing
			g.tell(notice{Missing: missing})
		}
	}
}

func (m *meeting) tellAll(n notice) {
	for _, g := range m.guests[1:] {
		if g != nil {
			g.tell(n)
		}
	}
}

// missing names the first few ranks that have yet to come.
func (m *meeting) missing() string {
	const named = 16
	var ranks []string
	for rank := 0; rank < len(m.guests) && len(ranks) < named; rank++ {
		if m.guests[rank] == nil {
			ranks = append(ranks, "rank "+strconv.Itoa(rank))
		}
	}
	if more := m.place.Size - m.arrived - len(ranks); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(ranks, ", "), more)
	}
	return strings.Join(ranks, ", ")
}
