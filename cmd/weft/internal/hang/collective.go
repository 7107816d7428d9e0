package hang

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/internal/monitor/inspect"
	"github.com/weft/weft/internal/stats"
)

// A sentence names at most this many parties, and this many runs of ranks in each.
const mostParties, mostRuns = 4, 8

// inJoins gives one holdup to all who wait at a rendezvous for the same reason. The
// rendezvous has told each of them who is missing, so one host's report is enough.
func inJoins(processes []inspect.Process, atLeast time.Duration) (holdups []Holdup) {
	index := make(map[stats.Join]int)
	for _, p := range processes {
		for _, j := range p.Joins {
			key := stats.Join{Job: j.Job, Rendezvous: j.Rendezvous, Reason: j.Reason}
			if _, known := index[key]; !known {
				index[key] = len(holdups)
				holdups = append(holdups, Holdup{Cause: CauseJoin, Processes: []Suspect{}, Summary: j.Reason})
			}
			h := &holdups[index[key]]
			h.Waiting, h.Seconds = h.Waiting+1, max(h.Seconds, j.Seconds)
		}
	}
	return slices.DeleteFunc(holdups, func(h Holdup) bool { return h.Seconds < atLeast.Seconds() })
}

// A member is one rank's report of a group.
type member struct {
	stats.Group
	process *inspect.Process
}

// place says which call the member is in. That may be a call on another of its groups.
func (m member) place() string {
	if m.Oldest != nil {
		return "in " + m.Oldest.Name
	}
	for _, other := range m.process.Groups {
		if other.Oldest != nil && other.JobRank == m.JobRank {
			return "in " + other.Oldest.Name + " on another group"
		}
	}
	if slices.ContainsFunc(m.process.Joins, func(j stats.Join) bool { return j.Rank == m.JobRank }) {
		return "in Join"
	}
	return "in no collective"
}

// A party is the members of a group that are in the same place.
type party struct {
	place   string
	members []member
	longest float64 // of their calls on this group; negative if they are in none
}

func inCollectives(processes []inspect.Process, atLeast time.Duration) (holdups []Holdup) {
	groups := make(map[string][]member)
	for i := range processes {
		for _, g := range processes[i].Groups {
			groups[g.ID] = append(groups[g.ID], member{g, &processes[i]})
		}
	}
	for _, id := range slices.Sorted(maps.Keys(groups)) {
		if holdup, ok := judgeGroup(groups[id], atLeast); ok {
			holdups = append(holdups, holdup)
		}
	}
	return holdups
}

// judgeGroup takes the largest party that has waited long enough as the one which
// is held up, and names the others.
func judgeGroup(members []member, atLeast time.Duration) (Holdup, bool) {
	parties := partiesOf(members)
	i := slices.IndexFunc(parties, func(p party) bool { return p.longest >= max(atLeast.Seconds(), 0) })
	if i < 0 || len(parties) == 1 {
		return Holdup{}, false
	}
	held := parties[i]
	holdup := Holdup{Cause: CauseCollective, Waiting: len(held.members), Seconds: held.longest}
	var clauses []string
	for n, p := range slices.Delete(parties, i, i+1) {
		for _, m := range p.members {
			holdup.Processes = append(holdup.Processes, suspect(*m.process))
		}
		if n < mostParties {
			clauses = append(clauses, p.String())
		} else if n == mostParties {
			clauses = append(clauses, "others are elsewhere")
		}
	}
	rest := held.String()
	if unseen := members[0].Size - len(members); unseen > 0 {
		rest += fmt.Sprintf("; no report has the other %d of %d", unseen, members[0].Size)
	} else if len(held.members) > 1 {
		rest = "the rest are " + held.place
	}
	holdup.Summary = strings.Join(clauses, " and ") + " while " + rest
	return holdup, true
}

// partiesOf returns the largest first.
func partiesOf(members []member) (parties []party) {
	slices.SortStableFunc(members, func(a, b member) int { return cmp.Compare(a.JobRank, b.JobRank) })
	index := make(map[string]int)
	for _, m := range members {
		place := m.place()
		if _, known := index[place]; !known {
			index[place], parties = len(parties), append(parties, party{place: place, longest: -1})
		}
		p := &parties[index[place]]
		if p.members = append(p.members, m); m.Oldest != nil {
			p.longest = max(p.longest, m.Oldest.Seconds)
		}
	}
	slices.SortStableFunc(parties, func(a, b party) int { return len(b.members) - len(a.members) })
	return parties
}

// String gives, for example, "ranks 0-3, 7 are in Barrier".
func (p party) String() string {
	if len(p.members) == 1 {
		return fmt.Sprintf("rank %d is %s", p.members[0].JobRank, p.place)
	}
	var runs []string
	rest := p.members
	for len(rest) > 0 && len(runs) < mostRuns {
		n := 1
		for n < len(rest) && rest[n].JobRank == rest[0].JobRank+n {
			n++
		}
		run := fmt.Sprint(rest[0].JobRank)
		if n > 1 {
			run += fmt.Sprint("-", rest[n-1].JobRank)
		}
		runs, rest = append(runs, run), rest[n:]
	}
	ranks := strings.Join(runs, ", ")
	if len(rest) > 0 {
		ranks += fmt.Sprintf(" and %d more", len(rest))
	}
	return fmt.Sprintf("ranks %s are %s", ranks, p.place)
}
