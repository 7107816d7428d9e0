package collective

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/weft/weft"
	"github.com/weft/weft/collective/internal/board"
	"github.com/weft/weft/internal/job/rendezvous"
)

// A Group is a set of ranks that run collectives together. One collective at a
// time may be called on it; to have several under way, start them: see [Work].
// [Send], [Recv], [Exchange] and Close may be called at any time, from any goroutine.
type Group struct {
	mesh    *mesh
	id      string // the same on every member
	roster  string // a digest of the members
	members []*rendezvous.Member
	rank    int
	shape   shape
	split   bool // it comes from Split, perhaps by way of Shrink
	onTrial int  // how many of the last ranks are newcomers that have yet to pass a barrier

	// alive ends when the group fails or is closed, with that as its cause.
	alive  context.Context
	end    context.CancelCauseFunc
	ending sync.Once
	tasks  sync.WaitGroup // added to under mu while alive, or within ending

	mu       sync.Mutex
	links    []atomic.Pointer[link] // by rank; written under mu
	fault    *fault                 // nil unless the group has failed
	buffers  []*weft.Buffer
	spare    [][]byte // those of the buffers that no collective is using
	entered  uint64   // collectives so far
	tracks   [tracks]track
	watching *rendezvous.Watch
	// board is nil unless the ranks share one. A running collective reads it without mu.
	board *board.Board

	prepared   chan struct{} // closed once it is settled whether there is a board
	isPrepared atomic.Bool   // the same, for a check that is cheaper than a channel's

	calling atomic.Bool // a caller is inside a collective
	splits  int         // belongs to that caller
}

func digest(of string) string {
	sum := sha256.Sum256([]byte(of))
	return hex.EncodeToString(sum[:12])
}

func (m *mesh) form(id string, members []*rendezvous.Member, rank int) *Group {
	g := &Group{mesh: m, id: id, roster: rosterOf(members), members: members, rank: rank, shape: shapeOf(members, rank),
		links: make([]atomic.Pointer[link], len(members)), prepared: make(chan struct{})}
	for i := range g.tracks {
		g.tracks[i].index = i
	}
	g.alive, g.end = context.WithCancelCause(context.Background())
	m.update(func() { m.groups[id] = g })
	return g
}

func rosterOf(members []*rendezvous.Member) string {
	var all strings.Builder
	for _, m := range members {
		all.WriteString(string(m.ID) + " ")
	}
	return digest(all.String())
}

func (g *Group) membersAt(ranks []int) []*rendezvous.Member {
	members := make([]*rendezvous.Member, len(ranks))
	for i, rank := range ranks {
		members[i] = g.members[rank]
	}
	return members
}

func pointersTo(members []rendezvous.Member) []*rendezvous.Member {
	pointers := make([]*rendezvous.Member, len(members))
	for i := range members {
		pointers[i] = &members[i]
	}
	return pointers
}

// Rank returns this process's number in the group, from 0.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks in the group.
func (g *Group) Size() int { return len(g.members) }

// JobRank returns the number that one of the group's ranks had in [Join], which a
// newcomer may share with another. It panics if there is no such rank.
func (g *Group) JobRank(rank int) int { return g.members[rank].Rank }

// Barrier returns once every rank has called it.
func (g *Group) Barrier(ctx context.Context) error { return g.do(ctx, barrier()) }

func barrier() task {
	return task{call: call{kind: kindBarrier}, algorithm: func(r *run) { r.agree() }}
}

// Split is a collective that gives ranks with the same color a new group, in
// the order of their keys and then of their ranks. A rank with a negative color
// gets nil. The groups fail and are closed independently of each other and of g.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	var part *Group
	err := g.do(ctx, task{call: call{kind: kindSplit}, algorithm: func(r *run) {
		id := digest(fmt.Sprint(g.id, " split ", g.splits))
		defer g.mesh.reserve(id)()
		all := make([]int, 2*g.Size())
		if r.allGather(bytesOf(all), bytesOf([]int{color, key})); r.err != nil {
			return
		}
		if g.splits++; color < 0 {
			return
		}
		var ranks []int
		for rank := range g.Size() {
			if all[2*rank] == color {
				ranks = append(ranks, rank)
			}
		}
		slices.SortStableFunc(ranks, func(a, b int) int { return cmp.Compare(all[2*a+1], all[2*b+1]) })
		part = g.mesh.form(id, g.membersAt(ranks), slices.Index(ranks, g.rank))
		part.split = true
	}})
	return part, err
}

// Close leaves the group; it does not wait for the other ranks. A call of theirs
// that still needs this rank fails. Closing a nil or closed group does nothing.
func (g *Group) Close() error {
	if g == nil {
		return nil
	}
	g.stop(weft.ErrClosed, nil)
	g.tasks.Wait()
	g.watch().Close()
	g.mesh.remove(g.id, g)
	return nil
}
