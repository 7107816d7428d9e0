package collective

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// A Work is a collective that has been started. It runs in the background, with
// no further call, and its slices belong to it until Wait returns or the group
// is closed.
//
// Ranks start and call their collectives in the same order, though one may start
// what another calls. Any four in a row can be under way together; each waits
// for the fourth before it.
type Work struct {
	g    *Group
	done chan struct{}
	err  error
}

// Wait waits for the collective, and returns what calling it would have. Works
// may be waited for in any order, more than once, and from any goroutine. If ctx
// ends first the group fails, as when a call is cancelled.
func (w *Work) Wait(ctx context.Context) error {
	w.g.await(ctx, w.done)
	if failed, ok := errors.AsType[*RankError](w.err); ok && failed.Rank == w.g.rank && ctx.Err() != nil {
		return ctx.Err()
	}
	return w.err
}

func (g *Group) start(t task) *Work {
	w := &Work{g: g, done: make(chan struct{})}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.alive.Err() != nil {
		w.err = context.Cause(g.alive)
		close(w.done)
		return w
	}
	place := g.enter(t.call)
	g.tasks.Go(func() {
		defer close(w.done)
		// Only a custom operation can panic, and its caller is not here to recover.
		defer func() {
			if p := recover(); p != nil {
				w.err = fmt.Errorf("%w: %v\n%s", context.Cause(g.alive), p, debug.Stack())
			}
		}()
		w.err = g.execute(context.Background(), place, &t)
	})
	return w
}

// StartBarrier starts a [Group.Barrier].
func (g *Group) StartBarrier() *Work { return g.start(barrier()) }

// StartAllReduce starts an [AllReduce].
func StartAllReduce[T Element](g *Group, dst, src []T, op Op) *Work {
	return g.start(allReduce(g, dst, src, op))
}

// StartReduceScatter starts a [ReduceScatter].
func StartReduceScatter[T Element](g *Group, dst, src []T, op Op) *Work {
	return g.start(reduceScatter(g, dst, src, op))
}

// StartReduce starts a [Reduce].
func StartReduce[T Element](g *Group, dst, src []T, op Op, root int) *Work {
	return g.start(reduce(g, dst, src, op, root))
}

// StartBroadcast starts a [Broadcast].
func StartBroadcast[T Element](g *Group, data []T, root int) *Work {
	return g.start(broadcast(g, data, root))
}

// StartAllGather starts an [AllGather].
func StartAllGather[T Element](g *Group, dst, src []T) *Work {
	return g.start(allGather(g, dst, src))
}

// StartAllGatherV starts an [AllGatherV]. It does not keep counts.
func StartAllGatherV[T Element](g *Group, dst []T, counts []int, src []T) *Work {
	return g.start(allGatherV(g, dst, counts, src))
}

// StartGather starts a [Gather].
func StartGather[T Element](g *Group, dst, src []T, root int) *Work {
	return g.start(gather(g, dst, src, root))
}

// StartScatter starts a [Scatter].
func StartScatter[T Element](g *Group, dst, src []T, root int) *Work {
	return g.start(scatter(g, dst, src, root))
}

// StartAllToAll starts an [AllToAll].
func StartAllToAll[T Element](g *Group, dst, src []T) *Work {
	return g.start(allToAll(g, dst, src))
}

// StartAllToAllV starts an [AllToAllV]. It does not keep the counts.
func StartAllToAllV[T Element](g *Group, dst []T, dstCounts []int, src []T, srcCounts []int) *Work {
	return g.start(allToAllV(g, dst, dstCounts, src, srcCounts))
}
