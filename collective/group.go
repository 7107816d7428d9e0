package collective

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/rendezvous"
)

// A Group is a set of ranks that run collectives together. It runs one
// collective at a time; to run several at once, give each a group from
// [Group.Split]. [Send], [Recv], [Exchange] and Close may be called at any time,
// from any goroutine.
type Group struct {
	mesh    *mesh
	id      string // the same on every member
	roster  string
	members []int // each rank's number in the job
	rank    int

	// alive ends when the group fails or is closed, with that as its cause.
	alive  context.Context
	end    context.CancelCauseFunc
	ending sync.Once
	tasks  sync.WaitGroup // added to under mu while alive, or within ending

	mu      sync.Mutex
	links   []atomic.Pointer[link] // by rank; written under mu
	fault   *fault                 // nil unless the group has failed
	buffers []*weft.Buffer

	// The rest belongs to the collective that is running.
	running atomic.Bool
	current run
	splits  int
	small   []byte // the two messages of the agreement
	scratch []byte
}

func digest(of string) string {
	sum := sha256.Sum256([]byte(of))
	return hex.EncodeToString(sum[:12])
}

func (m *mesh) form(id string, members []int, rank int) *Group {
	g := &Group{mesh: m, id: id, roster: digest(fmt.Sprint(members)), members: members, rank: rank,
		links: make([]atomic.Pointer[link], len(members))}
	g.alive, g.end = context.WithCancelCause(context.Background())
	m.update(func() { m.groups[id] = g })
	return g
}

// subgroup forms a group of the given ranks, in that order, which include this one.
func (g *Group) subgroup(id string, ranks []int) *Group {
	members := make([]int, len(ranks))
	for i, rank := range ranks {
		members[i] = g.members[rank]
	}
	return g.mesh.form(id, members, slices.Index(ranks, g.rank))
}

// Rank returns this process's number in the group, from 0.
func (g *Group) Rank() int { return g.rank }

// Size returns the number of ranks in the group.
func (g *Group) Size() int { return len(g.members) }

// JobRank returns the number that one of the group's ranks had in [Join]. It
// panics if there is no such rank.
func (g *Group) JobRank(rank int) int { return g.members[rank] }

func (g *Group) member(rank int) rendezvous.Member { return g.mesh.table.Members[g.members[rank]] }

// Barrier returns once every rank has called it.
func (g *Group) Barrier(ctx context.Context) error {
	return g.collective(ctx, call{kind: kindBarrier}, nil, func(r *run) { r.agree() })
}

// Split is a collective that gives ranks with the same color a new group, in
// the order of their keys and then of their ranks. A rank with a negative color
// gets nil. The groups fail and are closed independently of each other and of g.
func (g *Group) Split(ctx context.Context, color, key int) (*Group, error) {
	var part *Group
	err := g.collective(ctx, call{kind: kindSplit}, nil, func(r *run) {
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
		part = g.subgroup(id, ranks)
	})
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
	g.mesh.remove(g.id, g)
	return nil
}

// allocate returns registered memory that lasts until the group ends.
func (g *Group) allocate(size int) ([]byte, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.alive.Err() != nil {
		return nil, context.Cause(g.alive)
	}
	buffer, err := g.mesh.rt.Alloc(size)
	if err != nil {
		return nil, err
	}
	g.buffers = append(g.buffers, buffer)
	return buffer.Bytes(), nil
}
