package inspect

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/weft/weft/internal/stats"
)

// A Describer adds the joins or groups that it knows of to an answer.
type Describer func(*stats.Collectives)

// Package collective lies above the runtime, which therefore cannot ask it. It
// registers here instead, and each of the process's sockets reports all that is registered.
var describers = struct {
	sync.Mutex
	all map[*Describer]bool
}{all: map[*Describer]bool{}}

// Register has describe called for each `weft inspect`, until unregister is.
func Register(describe Describer) (unregister func()) {
	describers.Lock()
	defer describers.Unlock()
	describers.all[&describe] = true
	return func() {
		describers.Lock()
		defer describers.Unlock()
		delete(describers.all, &describe)
	}
}

func describeCollectives() (c stats.Collectives) {
	describers.Lock()
	all := slices.Collect(maps.Keys(describers.all))
	describers.Unlock()
	for _, describe := range all {
		(*describe)(&c)
	}
	slices.SortFunc(c.Joins, func(a, b stats.Join) int { return cmp.Compare(a.Rank, b.Rank) })
	slices.SortFunc(c.Groups, func(a, b stats.Group) int { return cmp.Or(b.Size-a.Size, cmp.Compare(a.ID, b.ID), a.Rank-b.Rank) })
	return c
}
