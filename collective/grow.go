package collective

import (
	"context"
	"fmt"
	"slices"

	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/job/rendezvous"
)

// Grow is a collective that admits the processes which are waiting in [Join]. It
// returns a new group, which their Join returns too: the old ranks in their order,
// and then the newcomers. If nobody waits it returns g itself, for the price of a barrier.
//
// A death fails Grow as it does any collective until the ranks know that somebody
// waits. From then on the dead are left out, as by [Group.Shrink], so the new
// group is not always larger. When there is one, g must still be closed, and cannot
// be shrunk or grown again. If all ranks answer but the fabric cannot connect them,
// the old ones go on without the newcomers, whose Join fails.
//
// Newcomers wait for the whole job, so a group from [Group.Split] always returns itself.
func (g *Group) Grow(ctx context.Context) (*Group, error) {
	waiting := false
	err := g.do(ctx, task{call: call{kind: kindGrow}, algorithm: func(r *run) { waiting = r.anyRank(len(g.newcomers()) > 0) }})
	switch {
	case err != nil:
		return nil, err
	case !waiting:
		return g, nil
	}
	next, err := g.regroup(ctx, true)
	if err != nil {
		g.giveUp(err)
		return nil, fmt.Errorf("collective: grow: %w", err)
	}
	return next.convene(ctx, fruitlessTries)
}

// takeNewcomers readies a group that stands for the whole job to grow.
func (g *Group) takeNewcomers() {
	if g.mesh.desk != nil {
		g.mesh.desk.Keep()
		g.watch()
	}
}

// watch returns rank 0's view of the processes that wait to join. It is nil on other ranks, and in
// a group from Split.
func (g *Group) watch() *rendezvous.Watch {
	if g.rank != 0 || g.split || g.mesh.desk == nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watching == nil && g.alive.Err() == nil {
		g.watching = g.mesh.desk.Watch()
	}
	return g.watching
}

// newcomers returns the processes that wait to be admitted. It leaves out present members that have
// called Join again, since those want a new meeting.
func (g *Group) newcomers() []rendezvous.Member {
	var waiting []rendezvous.Member
	if w := g.watch(); w != nil {
		waiting = w.Waiting()
	}
	if len(waiting) == 0 {
		return nil
	}
	members := idsOf(g.members)
	waiting = slices.DeleteFunc(waiting, func(m rendezvous.Member) bool { return members[m.ID] })
	return waiting[:min(len(waiting), rendezvous.MaxRanks-g.Size())]
}

func idsOf(members []*rendezvous.Member) map[record.Text]bool {
	ids := make(map[record.Text]bool, len(members))
	for _, m := range members {
		ids[m.ID] = true
	}
	return ids
}

// admitNewcomers sends the waiting processes the table of the group that is being formed, and
// returns them.
func (g *Group) admitNewcomers(id string, survivors []int) []rendezvous.Member {
	newcomers := g.newcomers()
	if len(newcomers) > 0 {
		table := rendezvous.Table{Secret: g.mesh.secret, Group: id, Newcomers: len(newcomers)}
		for _, rank := range survivors {
			table.Members = append(table.Members, *g.members[rank])
		}
		table.Members = append(table.Members, newcomers...)
		g.watch().Admit(table)
	}
	return newcomers
}
