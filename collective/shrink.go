package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/job/rendezvous"
)

// Shrink and Grow both settle a group's succession: who is in the group that follows it. They do so
// in the same way, so the ranks agree even if a failure has sent some into Shrink and some into
// Grow.
//
// The lowest rank that answers decides it. Each rank asks the ranks below it, in
// order, and leads if none of them can say. A leader may die having told only
// some, so the next one asks every higher rank first, and adopts a succession
// that any of them already has.

// A succession says who is in the group that follows another.
type succession struct {
	Survivors []int
	Newcomers []rendezvous.Member `json:",omitempty"`
	// TurnedAway says that every rank answered, and the newcomers on trial are left out.
	TurnedAway bool `json:",omitempty"`
}

// recovery is this rank's part in settling a succession. It outlives the group, so that a rank
// which was only slow can still ask, and learn that it has been left out.
type recovery struct {
	rank      int
	since     time.Duration // see clock
	growing   bool
	leader    int // the lowest rank not given up on
	outcome   *succession
	abandoned bool
}

var (
	errLeftOut    = errors.New("the other ranks have given this one up for lost")
	errNoQuorum   = errors.New("there is no quorum")
	errTurnedAway = errors.New("the running job could not connect to its newcomers, and goes on without them")
)

// Shrink returns a new group of the ranks that are alive and call it, in their
// old order. It waits for each live rank to call it or to close g, and up to the
// peer timeout for one that is silent. It fails g if nothing else has; g must
// still be closed, and can be shrunk only once. A rank that is itself short of
// descriptors or memory gets an error that says so, and no group.
//
// The last collective may have succeeded on some survivors and failed on others.
// If the network has split, each side forms a group, unless [WithQuorum] forbids it.
func (g *Group) Shrink(ctx context.Context) (*Group, error) {
	return g.shrink(ctx, fruitlessTries)
}

// fruitlessTries is how often Shrink forms a group of the very same ranks before it gives up. That
// happens when they all answer over TCP, but the fabric cannot connect them.
const fruitlessTries = 2

func (g *Group) shrink(ctx context.Context, tries int) (*Group, error) {
	g.fail(g.rank, errShrinking)
	next, err := g.regroup(ctx, false)
	if err != nil {
		return nil, fmt.Errorf("collective: shrink: %w", err)
	}
	if next.Size() == g.Size() {
		tries--
	}
	return next.convene(ctx, tries)
}

// convene runs a barrier, so that no rank uses a new group before all have formed it. It returns
// that group or, if more ranks have gone meanwhile, closes it and returns a smaller one.
func (g *Group) convene(ctx context.Context, tries int) (*Group, error) {
	err := g.Barrier(ctx)
	if err == nil {
		g.onTrial = 0
		return g, nil
	}
	defer g.Close()
	// A rank gives up if it is blamed itself, unless newcomers are on trial: a newcomer that cannot
	// connect blames the rank that it tried to reach.
	lost, ok := errors.AsType[*RankError](err)
	if !ok || tries == 0 || lost.Rank == g.rank && (g.onTrial == 0 || isLocal(err)) {
		return nil, err
	}
	next, err := g.shrink(ctx, tries)
	if errors.Is(err, errTurnedAway) {
		err = fmt.Errorf("%w: %w", errTurnedAway, lost)
	}
	return next, err
}

func (g *Group) regroup(ctx context.Context, growing bool) (*Group, error) {
	m, state := g.mesh, &recovery{rank: g.rank, since: clock(), growing: growing}
	id := digest(g.id + " succeeded")
	var err error
	m.update(func() {
		switch {
		case m.groups[g.id] != g:
			err = weft.ErrClosed
		case m.recoveries[g.id+g.roster] != nil:
			err = invalid("the group has been shrunk or grown already")
		default:
			// The next group is reserved in the same step, as the leader may now count this rank
			// and dial it.
			m.recoveries[g.id+g.roster], m.groups[id] = state, nil
		}
	})
	if err != nil {
		return nil, err
	}
	defer m.remove(id, nil)

	outcome, mayAdmit, err := g.settleSuccession(ctx, state)
	if err = cmp.Or(ctx.Err(), err); err == nil {
		err = g.accept(outcome)
	}
	if err != nil {
		m.update(func() { state.abandoned = true })
		return nil, err
	}
	if mayAdmit {
		outcome.Newcomers = g.admitNewcomers(id, outcome.Survivors)
	}
	m.update(func() { state.outcome = outcome })
	next := m.form(id, append(g.membersAt(outcome.Survivors), pointersTo(outcome.Newcomers)...), slices.Index(outcome.Survivors, g.rank))
	veterans, _ := slices.BinarySearch(outcome.Survivors, g.Size()-g.onTrial)
	next.split, next.onTrial = g.split, next.Size()-veterans
	if !g.split {
		next.takeNewcomers()
	}
	return next, nil
}

// accept checks that this rank may go on with the survivors.
func (g *Group) accept(outcome *succession) error {
	survivors, quorum := outcome.Survivors, g.mesh.quorum
	switch stays := slices.Contains(survivors, g.rank); {
	case !stays && outcome.TurnedAway:
		return errTurnedAway
	case !stays:
		return errLeftOut
	case len(survivors) == g.Size(), outcome.TurnedAway:
		// Every rank has answered, so the network has not split. The quorum does not apply, which
		// lets a job that is below it grow.
	case g.split && g.Size() < quorum:
		// The quorum was not meant for so small a part of the job.
	case len(survivors) < quorum:
		return fmt.Errorf("%w: only %d of the group's %d ranks are left, and WithQuorum asks for %d", errNoQuorum, len(survivors), g.Size(), quorum)
	}
	return nil
}

// settleSuccession learns the succession from a lower rank, or decides it. mayAdmit says that this
// rank has decided it, and that all survivors are inside Grow. Only then may it add newcomers.
func (g *Group) settleSuccession(ctx context.Context, state *recovery) (_ *succession, mayAdmit bool, _ error) {
	for leader := range g.rank {
		if reply, err := g.askForSuccession(ctx, leader); err != nil || reply.Succession != nil {
			return reply.Succession, false, err
		}
		g.mesh.update(func() { state.leader = leader + 1 })
	}

	const atOnce = 256
	replies, errs, turns := make([]answer, g.Size()), make([]error, g.Size()), make(chan struct{}, atOnce)
	var asking sync.WaitGroup
	for rank := g.rank + 1; rank < g.Size(); rank++ {
		turns <- struct{}{}
		asking.Go(func() {
			replies[rank], errs[rank] = g.askForSuccession(ctx, rank)
			<-turns
		})
	}
	asking.Wait()

	outcome, mayAdmit := &succession{Survivors: []int{g.rank}}, state.growing
	for rank, reply := range replies {
		switch {
		case errs[rank] != nil:
			return nil, false, errs[rank]
		case reply.Succession != nil:
			return reply.Succession, false, nil
		case reply.Verdict == verdictNo:
			return nil, false, errLeftOut
		case reply.Verdict == verdictYes:
			outcome.Survivors, mayAdmit = append(outcome.Survivors, rank), mayAdmit && reply.Growing
		}
	}
	// No death explains why the newcomers' first barrier failed, so it would fail again.
	if veterans := g.Size() - g.onTrial; g.onTrial > 0 && veterans > 0 && len(outcome.Survivors) == g.Size() {
		outcome.Survivors, outcome.TurnedAway = outcome.Survivors[:veterans], true
	}
	return outcome, mayAdmit, nil
}

// askForSuccession asks one rank. A rank that cannot be reached, or whose answer is malformed,
// counts as gone. The only error is a shortage in this process, which says nothing about that rank.
func (g *Group) askForSuccession(ctx context.Context, rank int) (answer, error) {
	// A shortage may pass, as the failed group's links close and other questions end.
	const pause = 20 * time.Millisecond
	for start := time.Now(); ; time.Sleep(pause) {
		reply, err := g.query(ctx, rank, question{Topic: topicSuccession, Fault: g.fate().Fault})
		switch {
		case isLocal(err) && time.Since(start) < leastPatience && ctx.Err() == nil:
		case isLocal(err):
			return answer{}, err
		case err != nil, reply.Succession != nil && slices.ContainsFunc(reply.Succession.Survivors, func(r int) bool { return r < 0 || r >= g.Size() }):
			return answer{Verdict: verdictGone}, nil //nolint:nilerr // not reaching it is the answer
		default:
			return reply, nil
		}
	}
}

// successionFor answers a follower with the outcome, and a leader with whether this rank follows
// it. The caller holds m.mu.
func (m *mesh) successionFor(q question) answer {
	switch state, g := m.recoveries[q.Group+q.Roster], m.groups[q.Group]; {
	case state == nil && (g == nil || g.roster != q.Roster), state != nil && state.abandoned:
		return answer{Verdict: verdictGone}
	case state == nil:
	case state.outcome != nil:
		return answer{Verdict: verdictYes, Succession: state.outcome}
	case q.From < state.leader:
		return answer{Verdict: verdictNo}
	case q.From == state.leader && q.From < state.rank:
		return answer{Verdict: verdictYes, Growing: state.growing}
	}
	return answer{Verdict: verdictWait}
}
