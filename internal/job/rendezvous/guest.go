package rendezvous

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/base/shortage"
	"github.com/weft/weft/internal/job/launcher"
)

// Meet is [Desk.Meet] for a job that takes no newcomers.
func Meet(ctx context.Context, place launcher.Place) (Table, net.Listener, error) {
	d, err := NewDesk(place, Self(rand.Text(), place.Rank))
	if err != nil {
		return Table{}, nil, err
	}
	defer d.Close()
	return d.Meet(ctx)
}

// Found returns what [Desk.Meet] would for a job of one rank, without waiting at a door.
func (d *Desk) Found(ctx context.Context) (Table, net.Listener, error) {
	self, listener, err := d.listen(ctx, "127.0.0.1")
	return Table{Secret: rand.Text(), Members: []Member{self}}, listener, err
}

// A stay is one guest's wait, at every door that it finds.
type stay struct {
	*search
	leave context.CancelFunc

	mu        sync.Mutex
	convening bool
	latest    progress
	late      bool
	// The outcome, which only the first door to give one decides.
	table    Table
	listener net.Listener
	err      error
}

// Meet waits until every rank has come, a running group admits this one, or ctx
// ends. It returns their table and the listener that the table gives for this rank.
func (d *Desk) Meet(ctx context.Context) (Table, net.Listener, error) {
	waiting, leave := context.WithCancel(ctx)
	defer leave()
	s := &stay{leave: leave}
	s.search = d.newSearch(func(l *line) { s.waitAt(waiting, l) })
	d.staying.Store(s)
	if d.place.Rank == 0 {
		addresses := d.addressesOfRankZero(ctx)
		d.startKeeper(func() {
			d.keepDoor(addresses, func(address string, err error) {
				if err != nil {
					s.end(Table{}, nil, err)
				} else {
					s.add(address)
				}
			})
		})
	}
	s.run(waiting)
	s.end(Table{}, nil, s.excuse(ctx))
	return s.table, s.listener, s.err
}

// end tells whether this outcome is the first.
func (s *stay) end(table Table, listener net.Listener, err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil || s.err != nil {
		return false
	}
	s.table, s.listener, s.err = table, listener, err
	s.leave()
	return true
}

// excuse says why a wait has come to nothing.
func (s *stay) excuse(ctx context.Context) error {
	switch p := s.latest; {
	case ctx.Err() == nil:
		return nil
	case s.late:
		return fmt.Errorf("no Grow of the running job admitted this process, and for a new meeting %s never came: %w",
			cmp.Or(p.Missing, "rank 0"), record.Ended(ctx))
	case p.Missing != "":
		return fmt.Errorf("%s never came%s: %w", p.Missing, p.Stranger, record.Ended(ctx))
	}
	return fmt.Errorf("rank 0 never came (%w; if it is on another host, set %s): %w",
		s.lastFailure(), launcher.RendezvousVariable, record.Ended(ctx))
}

// Awaited says what keeps [Desk.Meet] waiting. Any goroutine may call it.
func (d *Desk) Awaited() string {
	s := d.staying.Load()
	if s == nil {
		return "the rendezvous has not been called yet"
	}
	s.mu.Lock()
	p, late := s.latest, s.late
	s.mu.Unlock()
	missing := cmp.Or(string(p.Missing), "rank 0")
	if strings.Contains(missing, ",") || missing == absentMembers {
		missing += " have not joined"
	} else {
		missing += " has not joined"
	}
	switch {
	case late:
		return "no Grow of the running job has admitted a newcomer, and for a new meeting " + missing
	case p.Missing != "":
		return missing + string(p.Stranger)
	}
	s.search.mu.Lock()
	defer s.search.mu.Unlock()
	return fmt.Sprintf("%s, or cannot be reached (%v)", missing, s.lastFailure())
}

// waitAt waits at one door. It opens a listener for that door alone, and closes it unless the door
// lets the guest in. So if this guest's table is lost on its way, the ranks that got theirs find
// its port closed at once, and do not wait for it.
func (s *stay) waitAt(ctx context.Context, l *line) {
	// The address that reaches the door is the likeliest to reach the others.
	local, _, _ := net.SplitHostPort(l.LocalAddr().String())
	self, listener, err := s.desk.listen(ctx, local)
	if err != nil {
		if ctx.Err() == nil {
			s.end(Table{}, nil, shortage.Explain(err))
		}
		return
	}
	_, again := joined.Load(s.desk.jobAt())
	s.mu.Lock()
	a := arrival{Job: record.Text(s.desk.place.Job), Member: self, Size: s.desk.place.Size, Late: s.late, Again: again,
		Convenes: s.desk.place.Rank == 0 && l.Machine == machine() && !s.convening}
	s.convening = s.convening || a.Convenes
	s.mu.Unlock()

	last := s.listenTo(l, a)
	switch {
	case last.Error != "":
		s.end(Table{}, nil, fmt.Errorf("the rendezvous says: %s", last.Error))
	case last.Table != nil && !last.Table.admits(a):
		s.end(Table{}, nil, record.ErrForeign)
	case last.Table != nil:
		if l.localize(last.Table.Members); s.end(*last.Table, listener, nil) {
			s.desk.noteDoor(l)
			return
		}
	}
	_ = listener.Close()
	s.mu.Lock()
	s.convening = s.convening && !a.Convenes
	s.mu.Unlock()
}

// listenTo returns the door's last notice, which is empty if the line fails.
func (s *stay) listenTo(l *line, a arrival) notice {
	for err := record.Write(l, a); err == nil; {
		var n notice
		if n, err = record.Read[notice](l, TableLimit); err != nil {
			break
		}
		if n.Table != nil || n.Error != "" {
			return n
		}
		s.mu.Lock()
		if s.late = s.late || n.Running; n.Convened || !s.latest.Convened {
			s.latest = n.progress
		}
		s.mu.Unlock()
		// Rank 0 looks further, as the job may be running without it.
		if a.Member.Rank != 0 {
			s.settleFor(l, n.Convened)
		}
	}
	return notice{}
}

func (t *Table) admits(a arrival) bool {
	index := slices.IndexFunc(t.Members, func(m Member) bool { return m.ID == a.Member.ID })
	if t.Group == "" {
		return len(t.Members) == a.Size && index == a.Member.Rank
	}
	return t.Newcomers < len(t.Members) && index >= len(t.Members)-t.Newcomers
}

func (d *Desk) noteDoor(l *line) {
	if l.Machine == machine() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.metAt = []string{l.RemoteAddr().String()}
	}
}
