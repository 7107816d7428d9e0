package rendezvous

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/base/record"
)

// A door is the listener at a rendezvous. It runs meetings, and keeps newcomers waiting for a
// running job.
type door struct {
	welcome
	keeper  *Desk
	changed chan struct{}

	mu       sync.Mutex
	meetings map[occasion]*meeting
	watchers map[*caller]bool
}

type caller struct {
	arrival
	conn net.Conn
	told progress
}

func (c *caller) tell(n notice) {
	_ = c.conn.SetWriteDeadline(time.Now().Add(patience))
	_ = record.Write(c.conn, n) // a caller that has gone is noticed when its read fails
}

// serveDoor answers at a listener until the desk closes, and then closes it.
func serveDoor(keeper *Desk, listener net.Listener) {
	ctx := keeper.open
	d := &door{welcome: welcome{record.Text(keeper.place.Job), record.Text(rand.Text()), machine()}, keeper: keeper,
		changed: make(chan struct{}, 1), meetings: map[occasion]*meeting{}, watchers: map[*caller]bool{}}
	// The callers' connections outlive ctx, so that they can be told why it ended.
	open, dismiss := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() { record.Serve(listener, 2*MaxRanks, func(conn net.Conn) { d.answer(open, conn) }) })
	for ctx.Err() == nil {
		select {
		case <-d.changed:
			// Reports take time in proportion to the guests, so they grow rarer with them.
			select {
			case <-time.After(time.Duration(d.report()) * time.Millisecond):
			case <-ctx.Done():
			}
		case <-ctx.Done():
		}
	}
	_ = listener.Close()
	d.update(func() {
		for _, m := range d.meetings {
			if m.convener() != nil {
				d.abandon(m)
			}
		}
	})
	dismiss()
	serving.Wait()
}

func (d *door) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	for key, m := range d.meetings {
		if d.conclude(m); len(m.guests) == 0 {
			delete(d.meetings, key)
		}
	}
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

func (d *door) answer(open context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(open, func() { _ = conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(patience))
	_ = record.Write(conn, d.welcome) // if this fails, so does the read
	a, err := record.Read[arrival](conn, record.Small)
	if err != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	switch c := (&caller{arrival: a, conn: conn}); {
	case a.Watcher:
		d.serveWatcher(c)
	case a.Member.Rank >= 0 && a.Member.Rank < a.Size && a.Size <= MaxRanks:
		d.serveGuest(c)
	default:
		_, _ = conn.Read(make([]byte, 1)) // the caller only waits for this door to close; see keepDoorOnce
	}
}

func (d *door) serveWatcher(w *caller) {
	d.update(func() { d.watchers[w] = true })
	defer d.update(func() { delete(d.watchers, w) })
	for {
		table, err := record.Read[Table](w.conn, TableLimit)
		if err != nil {
			return
		}
		ports := table.newcomers()
		d.update(func() {
			for _, g := range d.guestsOf(w.Job) {
				if _, port := g.Member.hostAndPort(); ports[g.Member.ID] == port {
					d.dismiss(g, notice{Table: &table})
				}
			}
		})
	}
}

func (d *door) serveGuest(g *caller) {
	d.update(func() { d.arrive(g) })
	_, _ = g.conn.Read(make([]byte, 1))
	d.update(func() {
		// The guest has been dismissed, or has gone. Its rank is free again, so that one which died
		// waiting can be restarted.
		if m := d.meetings[g.occasion()]; m != nil && m.convener() == g {
			d.abandon(m)
		}
		d.remove(g)
	})
}

// The rest of the methods need d.mu, except report.

// attendance tells whether anyone speaks for a job, and whether one that does is a member.
func (d *door) attendance(job record.Text) (anyone, members bool) {
	if job == d.Job && d.keeper.running.Load() {
		anyone, members = true, d.keeper.self.ID != ""
	}
	for w := range d.watchers {
		if w.Job == job {
			anyone, members = true, members || w.Member.ID != ""
		}
	}
	return anyone, members
}

func (d *door) running(job record.Text) bool {
	anyone, _ := d.attendance(job)
	return anyone
}

// early tells whether a guest has come to a job's first meeting, where a rank that
// does not fit is a mistake. Later it is a newcomer, with any rank and size.
func (d *door) early(g *caller) bool { return !g.Late && !d.running(g.Job) }

func (d *door) arrive(g *caller) {
	m := d.meetings[g.occasion()]
	if m == nil {
		m = &meeting{occasion: g.occasion(), guests: map[int][]*caller{}}
		d.meetings[m.occasion] = m
	}
	m.guests[g.Member.Rank] = append(m.guests[g.Member.Rank], g)
	// Those who came before rank 0 are checked when it does.
	if d.check(g) && g.Convenes {
		for _, other := range d.meetings {
			for _, earlier := range other.all() {
				d.check(earlier)
			}
		}
	}
}

// conclude sends the ranks of a full meeting their table. While the job is running, at least one of
// them must have been a member before. Otherwise they are newcomers and go on waiting, even if they
// have every rank between them.
func (d *door) conclude(m *meeting) {
	if len(m.guests) < m.size || m.convener() == nil {
		return
	}
	table, met := m.table()
	if _, members := d.attendance(m.job); members && !slices.ContainsFunc(met, func(g *caller) bool { return g.Again }) {
		return
	}
	for _, g := range met {
		d.dismiss(g, notice{Table: &table})
	}
}

// check tells whether a guest fits the job's first meeting, if one has been convened. A stranger is
// turned away. A fault within the job ends the meeting.
func (d *door) check(g *caller) bool {
	for _, m := range d.meetings {
		host := m.convener()
		if host == nil || !d.early(host) || !d.early(g) {
			continue
		}
		if m.occasion != g.occasion() {
			why := strangeness(g, m.occasion)
			m.stranger = "; " + why
			d.dismiss(g, notice{Error: why})
			return false
		}
		if rivals := m.guests[g.Member.Rank]; len(rivals) > 1 && d.early(rivals[0]) && d.early(rivals[1]) {
			d.end(m, fmt.Sprintf("duplicate rank %d: both %s and %s claim it", g.Member.Rank, rivals[0].Member, rivals[1].Member))
			return false
		}
	}
	return true
}

// abandon ends a first meeting that rank 0 has given up on.
func (d *door) abandon(m *meeting) {
	d.end(m, fmt.Sprintf("rank 0 has given up: %s never came%s", m.missing(), m.stranger))
}

func (d *door) end(m *meeting, why string) {
	if host := m.convener(); host != nil && !d.early(host) {
		return
	}
	for _, g := range m.all() {
		if d.early(g) {
			d.dismiss(g, notice{Error: record.Text(why)})
		}
	}
}

func (d *door) dismiss(g *caller, last notice) {
	g.tell(last)
	d.remove(g)
}

func (d *door) remove(g *caller) {
	if m := d.meetings[g.occasion()]; m != nil {
		m.remove(g)
	}
}

func (d *door) guestsOf(job record.Text) (guests []*caller) {
	for _, m := range d.meetings {
		if m.job == job {
			guests = append(guests, m.all()...)
		}
	}
	return guests
}

// report brings every caller up to date, and returns the number of guests.
func (d *door) report() (guests int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range d.meetings {
		now := progress{m.missing(), m.stranger, m.convener() != nil, d.running(m.job)}
		// Two jobs may mean to share an address, so this is only a hint for a wait that fails.
		if m.job != d.Job && !now.Convened && !now.Running {
			now.Stranger = record.Text(fmt.Sprintf("; the rendezvous is of another job, %q and not %q", d.Job, m.job))
		}
		for _, g := range m.all() {
			if guests++; g.told != now {
				g.told = now
				g.tell(notice{progress: now})
			}
		}
	}
	for w := range d.watchers {
		var n notice
		for _, g := range d.guestsOf(w.Job) {
			n.Waiting = append(n.Waiting, g.Member)
		}
		w.tell(n)
	}
	return guests
}
