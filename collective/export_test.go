package collective

import (
	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/job/rendezvous"
)

// PretendHosts puts each rank on the host with its letter. It comes before the first collective.
func (g *Group) PretendHosts(letters string) {
	members := make([]rendezvous.Member, len(letters))
	for rank, letter := range letters {
		members[rank].Machine = record.Text(letter)
	}
	g.shape = shapeOf(pointersTo(members), g.rank)
}

// HasBoard tells whether the ranks have come to share a board.
func (g *Group) HasBoard() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.board != nil
}

// Newcomers returns how many processes rank 0 knows to be waiting.
func (g *Group) Newcomers() int { return len(g.newcomers()) }

// Waiting also counts members that have called Join again.
func (g *Group) Waiting() int { return len(g.watch().Waiting()) }

// AdmitAndForget does what a leader of Grow does that dies before it tells any member.
func (g *Group) AdmitAndForget() { g.admitNewcomers("stillborn", []int{0, 1}) }
