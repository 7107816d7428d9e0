package rendezvous

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/base/record"
)

// An occasion is what guests must have in common to meet.
type occasion struct {
	job  record.Text
	size int
}

func (a arrival) occasion() occasion { return occasion{a.Job, a.Size} }

func strangeness(g *caller, here occasion) record.Text {
	why := fmt.Sprintf("%q and not %q", g.Job, here.job)
	if g.Job == here.job {
		why = fmt.Sprintf("with %d ranks and not %d", g.Size, here.size)
	}
	return record.Text(fmt.Sprintf("rank %d (%s) is of another job, %s", g.Member.Rank, g.Member, why))
}

// A meeting is the guests of one occasion at a door.
type meeting struct {
	occasion
	guests   map[int][]*caller // by rank, which newcomers may share; never empty
	stranger record.Text
}

func (m *meeting) convener() *caller {
	if i := slices.IndexFunc(m.guests[0], func(g *caller) bool { return g.Convenes }); i >= 0 {
		return m.guests[0][i]
	}
	return nil
}

func (m *meeting) all() (all []*caller) {
	for _, guests := range m.guests {
		all = append(all, guests...)
	}
	return all
}

func (m *meeting) remove(g *caller) {
	rank := g.Member.Rank
	if m.guests[rank] = slices.DeleteFunc(m.guests[rank], func(other *caller) bool { return other == g }); len(m.guests[rank]) == 0 {
		delete(m.guests, rank)
	}
}

// table makes the table of a meeting that has a guest of every rank, and returns the guests that it
// has taken.
func (m *meeting) table() (Table, []*caller) {
	table, met := Table{Secret: rand.Text()}, []*caller{m.convener()}
	for rank := 1; rank < m.size; rank++ {
		met = append(met, m.guests[rank][0])
	}
	for _, g := range met {
		table.Members = append(table.Members, g.Member)
	}
	return table, met
}

// absentMembers is what a guest is told that it waits for when no rank is missing. Either rank 0
// has convened its meeting at another door, or all the guests are newcomers.
const absentMembers = "its members"

// missing names the first few ranks that have yet to come.
func (m *meeting) missing() record.Text {
	const named = 16
	var ranks []string
	for rank := 0; rank < m.size && len(ranks) < named; rank++ {
		if m.guests[rank] == nil {
			ranks = append(ranks, "rank "+strconv.Itoa(rank))
		}
	}
	text := cmp.Or(strings.Join(ranks, ", "), absentMembers)
	if more := m.size - len(m.guests) - len(ranks); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return record.Text(text)
}
