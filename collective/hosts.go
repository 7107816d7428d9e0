package collective

import (
	"context"
	"slices"

	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/job/rendezvous"
)

// A shape says which ranks of a group share a host. Bytes move within a host far
// more cheaply than between two, so the algorithms here send each byte from one
// host to another as seldom as can be, spread over the host's ranks.
type shape struct {
	hosts  [][]int // the ranks of each, in order of their lowest
	hostOf []int   // by rank
	host   int     // this rank's
	local  team
	// The fewest and the most ranks on a host.
	fewest, most int
}

func shapeOf(members []*rendezvous.Member, rank int) shape {
	s, numbers := shape{hostOf: make([]int, len(members)), fewest: len(members)}, map[record.Text]int{}
	for i, m := range members {
		host, known := numbers[m.Machine]
		if !known {
			host, numbers[m.Machine], s.hosts = len(s.hosts), len(s.hosts), append(s.hosts, nil)
		}
		s.hostOf[i], s.hosts[host] = host, append(s.hosts[host], i)
	}
	for _, ranks := range s.hosts {
		s.fewest, s.most = min(s.fewest, len(ranks)), max(s.most, len(ranks))
	}
	s.host = s.hostOf[rank]
	s.local = team{slices.Index(s.hosts[s.host], rank), len(s.hosts[s.host]), s.hosts[s.host]}
	return s
}

// layered tells whether there are both ranks that share a host and ranks that do not.
func (s *shape) layered() bool { return len(s.hosts) > 1 && s.most > 1 }

// column returns the team of the nth rank of each host. On a host with too few,
// counting starts over, so a rank there serves in several columns.
func (s *shape) column(n int) team {
	t := team{s.host, len(s.hosts), make([]int, len(s.hosts))}
	for host, ranks := range s.hosts {
		t.ranks[host] = ranks[n%len(ranks)]
	}
	return t
}

// SplitByHost is a collective that gives the ranks of each host a group of their
// own, in their old order. Network namespaces count as hosts, and so do pods.
func (g *Group) SplitByHost(ctx context.Context) (*Group, error) {
	return g.Split(ctx, g.shape.host, 0)
}

// allReduceByHost has each host reduce a shard of the vector onto each of its
// first ranks. These all-reduce their shards in columns, and then share them out.
func (r *run) allReduceByHost(dst, src []byte) {
	s := &r.g.shape
	shards := func(vector []byte) [][]byte {
		return append(r.blocks(vector, s.fewest), make([][]byte, s.local.size-s.fewest)...)
	}
	all := shards(dst)
	own := all[s.local.rank]
	r.reduceInHost(own, shards(src))
	if len(own) > 0 {
		r.within(s.column(s.local.rank), func() { r.allReduceByMessages(own, own) })
	}
	r.within(s.local, func() { r.ring(ring{all: all}) })
}

// reduceInHost is a reduce-scatter among this host's ranks, whose result is not yet final.
func (r *run) reduceInHost(own []byte, blocks [][]byte) {
	divisor := r.divisor
	r.divisor = 0
	r.within(r.g.shape.local, func() { r.ring(ring{src: blocks, own: own}) })
	r.divisor = divisor
}

// A grid has the blocks of a group's ranks by host and by column.
type grid struct {
	*shape
	blocks [][]byte // by rank
}

func (g grid) at(host, column int) []byte {
	if column >= len(g.hosts[host]) {
		return nil
	}
	return g.blocks[g.hosts[host][column]]
}

// down returns a column's blocks.
func (g grid) down(column int) [][]byte {
	blocks := make([][]byte, len(g.hosts))
	for host := range blocks {
		blocks[host] = g.at(host, column)
	}
	return blocks
}

// across returns a host's blocks from a column on, one for each local rank.
func (g grid) across(host, first int) [][]byte {
	blocks := make([][]byte, g.local.size)
	for i := range blocks {
		blocks[i] = g.at(host, first+i)
	}
	return blocks
}

// allGatherByHost gathers in columns, so that each block enters each host once,
// and then within the hosts.
func (r *run) allGatherByHost(blocks [][]byte) {
	g := grid{&r.g.shape, blocks}
	for column := g.local.rank; column < g.most; column += g.local.size {
		r.within(g.column(column), func() { r.ring(ring{all: g.down(column)}) })
	}
	r.within(g.local, func() {
		for host, ranks := range g.hosts {
			for first := 0; first < len(ranks); first += g.local.size {
				r.ring(ring{all: g.across(host, first)})
			}
		}
	})
}

// reduceScatterByHost is allGatherByHost backwards. Between its two steps a rank must keep its
// host's sums for all the blocks of its columns, so it works on a slab at a time to bound that
// memory.
func (r *run) reduceScatterByHost(dst, src []byte) {
	s, unit := &r.g.shape, r.reducer.typ.Size()
	mostKept := min(r.size, len(s.hosts)*((s.most+s.fewest-1)/s.fewest))
	step := min(len(dst), slabSize/mostKept/unit*unit)
	memory := r.borrow(mostKept * step)
	defer r.giveBack(memory)
	terms, sums := grid{s, make([][]byte, r.size)}, grid{s, make([][]byte, r.size)}
	for at := 0; at < len(dst) && r.err == nil; at += step {
		part, free := piece(dst, at, step), memory
		for _, ranks := range s.hosts {
			for column, rank := range ranks {
				terms.blocks[rank] = piece(block(src, r.size, rank), at, step)
				if column%s.local.size == s.local.rank {
					sums.blocks[rank], free = free[:len(part)], free[len(part):]
				}
			}
		}
		for host, ranks := range s.hosts {
			for first := 0; first < len(ranks); first += s.local.size {
				r.reduceInHost(sums.at(host, first+s.local.rank), terms.across(host, first))
			}
		}
		for column := s.local.rank; column < s.most; column += s.local.size {
			r.within(s.column(column), func() { r.ring(ring{src: sums.down(column), own: part}) })
			part = nil // only its first column has a block of this rank's
		}
	}
}

// treeByHost joins a tree of one rank from each host to a tree within each host.
func (s *shape) treeByHost(root, size int) tree {
	heads := s.column(0)
	heads.ranks[s.hostOf[root]] = root
	head := slices.Index(s.local.ranks, heads.ranks[s.host])
	inner := s.local.treeOf(head, size)
	if head != s.local.rank {
		return inner
	}
	outer := heads.treeOf(s.hostOf[root], size)
	return tree{outer.parent, append(outer.children, inner.children...)}
}
