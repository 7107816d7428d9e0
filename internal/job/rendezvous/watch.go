package rendezvous

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/base/record"
)

// A Watch knows who waits at the job's doors. The doors report each change, so asking the watch
// sends nothing.
type Watch struct {
	stop  context.CancelFunc
	ended chan struct{}

	mu      sync.Mutex
	waiting map[*line][]Member
}

// Watch starts a watch, which must be closed.
func (d *Desk) Watch() *Watch {
	w := &Watch{ended: make(chan struct{}), waiting: map[*line][]Member{}}
	var s *search
	s = d.newSearch(func(l *line) {
		s.settleFor(l, true) // guests wait at every door, so one door is enough to see them all
		w.follow(l, arrival{Job: record.Text(d.place.Job), Member: d.self, Watcher: true})
	})
	ctx, stop := context.WithCancel(context.Background())
	w.stop = stop
	go func() {
		defer close(w.ended)
		s.run(ctx)
	}()
	return w
}

func (w *Watch) follow(l *line, self arrival) {
	for err := record.Write(l, self); err == nil; {
		var n notice
		n, err = record.Read[notice](l, TableLimit)
		l.localize(n.Waiting)
		w.mu.Lock()
		if w.waiting[l] = n.Waiting; err != nil || len(n.Waiting) == 0 {
			delete(w.waiting, l)
		}
		w.mu.Unlock()
	}
}

// Waiting returns the guests, each once, in order of their ranks.
func (w *Watch) Waiting() []Member {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		return nil
	}
	var all []Member
	seen := map[record.Text]bool{}
	for _, guests := range w.waiting {
		for _, g := range guests {
			if !seen[g.ID] {
				seen[g.ID], all = true, append(all, g)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Member) int { return a.Rank - b.Rank })
	return all
}

// Admit has the doors hand a table to its newcomers. One that has gone meanwhile,
// or whose door has, refuses the members' calls as any dead rank would.
func (w *Watch) Admit(t Table) {
	w.mu.Lock()
	defer w.mu.Unlock()
	admitted := t.newcomers()
	for l, guests := range w.waiting {
		_ = l.SetWriteDeadline(time.Now().Add(patience))
		_ = record.Write(l, t)
		w.waiting[l] = slices.DeleteFunc(guests, func(g Member) bool { return admitted[g.ID] != "" })
	}
}

// newcomers returns the ports of a table's newcomers, by their IDs.
func (t Table) newcomers() map[record.Text]string {
	ports := map[record.Text]string{}
	for i, m := range t.Members {
		if i >= len(t.Members)-t.Newcomers {
			_, ports[m.ID] = m.hostAndPort()
		}
	}
	return ports
}

// Close ends the watch. Closing a nil watch does nothing.
func (w *Watch) Close() {
	if w != nil {
		w.stop()
		<-w.ended
	}
}
