package collective

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/weft/weft"
)

// The survivors are listed by the lowest rank that answers. Each rank asks the
// ranks below it for the list, in order, and leads if none of them can give it.
// A leader may die having told only some, so the next one asks every higher
// rank first, and adopts a list that any of them already has.

// recovery is this rank's part in one Shrink. It outlives the group, so that a
// rank which was only slow learns that it has been left out.
type recovery struct {
	rank      int
	leader    int // the lowest rank not given up on
	survivors []int
	abandoned bool
}

var errLeftOut = errors.New("collective: shrink: the other ranks have given this one up for lost")

// Shrink returns a new group of the ranks that are alive and call it, in their
// old order. It waits for each live rank to call it or to close g, and up to the
// peer timeout for one that is silent. It fails g if nothing else has; g must
// still be closed, and can be shrunk only once.
//
// The last collective may have succeeded on some survivors and failed on others.
// If the network has split, each side forms a group: check Size if that matters.
func (g *Group) Shrink(ctx context.Context) (*Group, error) {
	return g.shrink(ctx, fruitlessTries)
}

// fruitlessTries ends the attempts of ranks that all answer, but that the fabric cannot connect.
const fruitlessTries = 2

func (g *Group) shrink(ctx context.Context, tries int) (*Group, error) {
	g.fail(g.rank, errShrinking)
	next, err := g.regroup(ctx)
	if err != nil {
		return nil, err
	}
	// The barrier keeps every rank here until all have the list.
	if err = next.Barrier(ctx); err == nil {
		return next, nil
	}
	defer next.Close()
	if next.Size() == g.Size() {
		tries--
	}
	if lost, ok := errors.AsType[*RankError](err); ok && lost.Rank != next.rank && tries > 0 {
		return next.shrink(ctx, tries) // another has gone meanwhile
	}
	return nil, err
}

func (g *Group) regroup(ctx context.Context) (*Group, error) {
	m, state := g.mesh, &recovery{rank: g.rank}
	id := digest(g.id + " shrunk")
	var err error
	m.update(func() {
		switch {
		case m.groups[g.id] != g:
			err = weft.ErrClosed
		case m.recoveries[g.id] != nil:
			err = invalid("the group has been shrunk already")
		default:
			// Reserved in the same step, as the leader may now count this rank and dial it.
			m.recoveries[g.id], m.groups[id] = state, nil
		}
	})
	if err != nil {
		return nil, err
	}
	defer m.remove(id, nil)

	survivors, err := g.findSurvivors(ctx, state)
	if ctx.Err() != nil {
		err = fmt.Errorf("collective: shrink: %w", ctx.Err())
	} else if err == nil && !slices.Contains(survivors, g.rank) {
		err = errLeftOut
	}
	if err != nil {
		m.update(func() { state.abandoned = true })
		return nil, err
	}
	m.update(func() { state.survivors = survivors })
	return g.subgroup(id, survivors), nil
}

func (g *Group) findSurvivors(ctx context.Context, state *recovery) ([]int, error) {
	for leader := range g.rank {
		if reply := g.askForSurvivors(ctx, leader); reply.Survivors != nil {
			return reply.Survivors, nil
		}
		g.mesh.update(func() { state.leader = leader + 1 })
	}

	const atOnce = 256
	replies, turns := make([]answer, g.Size()), make(chan struct{}, atOnce)
	var asking sync.WaitGroup
	for rank := g.rank + 1; rank < g.Size(); rank++ {
		turns <- struct{}{}
		asking.Go(func() {
			replies[rank] = g.askForSurvivors(ctx, rank)
			<-turns
		})
	}
	asking.Wait()

	survivors := []int{g.rank}
	for rank, reply := range replies {
		switch {
		case reply.Survivors != nil:
			return reply.Survivors, nil
		case reply.Verdict == verdictNo:
			return nil, errLeftOut
		case reply.Verdict == verdictYes:
			survivors = append(survivors, rank)
		}
	}
	return survivors, nil
}

// askForSurvivors takes a rank that cannot be reached, or talks nonsense, as gone.
func (g *Group) askForSurvivors(ctx context.Context, rank int) answer {
	reply, err := g.query(ctx, rank, question{Topic: topicSurvivors, Fault: g.fault})
	if err != nil || slices.ContainsFunc(reply.Survivors, func(r int) bool { return r < 0 || r >= g.Size() }) {
		return answer{Verdict: verdictGone}
	}
	return reply
}

// survivorsFor answers a follower with the list, and a leader with whether this
// rank follows it. It needs m.mu.
func (m *mesh) survivorsFor(q question) answer {
	switch state := m.recoveries[q.Group]; {
	case state == nil && m.groups[q.Group] == nil, state != nil && state.abandoned:
		return answer{Verdict: verdictGone}
	case state == nil:
	case state.survivors != nil:
		return answer{Verdict: verdictYes, Survivors: state.survivors}
	case q.From < state.leader:
		return answer{Verdict: verdictNo}
	case q.From == state.leader && q.From < state.rank:
		return answer{Verdict: verdictYes}
	}
	return answer{Verdict: verdictWait}
}
