package collective

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/internal/job/rendezvous"
	"github.com/weft/weft/internal/monitor/inspect"
	"github.com/weft/weft/internal/stats"
)

// This file tells `weft inspect` which Join or collective a rank is in, since the
// runtime below sees only messages, and not even those before a Join has ended.

var processStart = time.Now()

// clock reads the monotonic clock alone, which costs a collective half of what time.Now would.
func clock() time.Duration { return time.Since(processStart) }

func secondsSince(then time.Duration) float64 { return (clock() - then).Seconds() }

func describeJoin(place launcher.Place, desk *rendezvous.Desk) inspect.Describer {
	since := clock()
	return func(c *stats.Collectives) {
		c.Joins = append(c.Joins, stats.Join{Job: place.Job, Rendezvous: place.Rendezvous, Rank: place.Rank, Size: place.Size,
			Seconds: secondsSince(since), Reason: desk.Awaited()})
	}
}

func (m *mesh) describe(c *stats.Collectives) {
	m.mu.Lock()
	groups := slices.Collect(maps.Values(m.groups))
	m.mu.Unlock()
	for _, g := range groups {
		if g != nil {
			c.Groups = append(c.Groups, g.describe())
		}
	}
}

func (g *Group) describe() stats.Group {
	// Every job's first group has the same id, so the job's secret is mixed in. The digest does not
	// give the secret away.
	s := stats.Group{ID: digest(g.mesh.secret + g.id + g.roster), Rank: g.rank, JobRank: g.JobRank(g.rank), Size: g.Size(), Oldest: g.describeRecovery()}
	if err := context.Cause(g.alive); err != nil {
		s.Error = err.Error()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	s.Calls = g.entered
	var oldest *entry
	for i := range g.tracks {
		if t := &g.tracks[i]; t.busy && (oldest == nil || t.current.since < oldest.since) {
			oldest = &t.current
		}
	}
	if oldest != nil {
		s.Oldest = &stats.Call{Name: oldest.call.kind.String(), Arguments: strings.TrimSpace(oldest.call.arguments()), Seconds: secondsSince(oldest.since)}
	}
	return s
}

// describeRecovery returns the Shrink or Grow that waits for other ranks, if one does. Those run on
// no track, so describe would miss them.
func (g *Group) describeRecovery() *stats.Call {
	g.mesh.mu.Lock()
	defer g.mesh.mu.Unlock()
	switch state := g.mesh.recoveries[g.id+g.roster]; {
	case state == nil || state.outcome != nil || state.abandoned:
		return nil
	case state.growing:
		return &stats.Call{Name: kindGrow.String(), Seconds: secondsSince(state.since)}
	default:
		return &stats.Call{Name: "Shrink", Seconds: secondsSince(state.since)}
	}
}
