package wire

import (
	"fmt"
	"log/slog"
	"time"
)

// localRail is the state of one of the node's NICs. Data is empty while its
// data endpoint cannot be opened.
type localRail struct {
	Rail
	generation uint32        // of the data endpoint
	replaceBy  time.Duration // while it is about to be replaced
	replacedAt time.Duration // uptime

	scouting    bool // a scout is open
	scoutWanted bool // a packet was to go through it since the last tick
	scoutStale  bool // a path stays silent
	scoutAt     time.Duration
	scoutUsedAt time.Duration
}

const (
	scoutLinger    = 3 * time.Second
	reopenInterval = time.Second
)

// DataFailed reports that a rail's data endpoint is of no more use.
func (n *Node) DataFailed(rail int) { n.replace(rail) }

func (n *Node) replaceAll(rails RailSet) {
	for rail := range n.rails {
		if rails.Has(rail) {
			n.replace(rail)
		}
	}
}

// replace has a rail's data endpoint replaced. First it pauses the peers that
// use it and lets their pieces finish: otherwise each would have to replace its
// own endpoint, and so on around a ring.
func (n *Node) replace(rail int) {
	if n.replacing.Has(rail) {
		return
	}
	n.replacing = n.replacing.With(rail)
	n.rails[rail].replaceBy = n.now + drainPatience
	for _, p := range n.active {
		if p.exposed > 0 {
			p.pause()
		}
	}
}

func (n *Node) tendRails() {
	for i := range n.rails {
		rail := &n.rails[i]
		since := n.uptime - rail.replacedAt
		if n.replacing.Has(i) && since >= replaceInterval && (n.now >= rail.replaceBy || n.drained(i)) ||
			rail.Data == "" && since >= reopenInterval {
			n.replaceNow(i)
		}
		n.tendScout(i)
	}
}

func (n *Node) drained(rail int) bool {
	for _, p := range n.active {
		if p.exposed > 0 && !p.settled(rail) && !p.hopeless().Has(rail) {
			return false
		}
	}
	return true
}

func (n *Node) replaceNow(i int) {
	rail := &n.rails[i]
	address, err := n.network.ReplaceData(i)
	wasOpen := rail.Data != ""
	rail.Data, rail.replacedAt = address, n.uptime
	n.replacing &^= 1 << i
	switch {
	case err == nil:
		n.observer.Log(slog.LevelInfo, "replaced the data endpoint on "+rail.Name)
	case wasOpen:
		n.observer.Log(slog.LevelWarn, fmt.Sprintf("cannot reopen the data endpoint on %s, and will keep trying: %v", rail.Name, err))
	default:
		return
	}
	rail.generation++
	n.changes++
	n.Counters.Replacements++
	for _, p := range n.active {
		if i < len(p.paths) {
			p.carrier.Dropped(i)
		}
		if p.exposed > 0 {
			p.pause()
		}
		p.markDirty()
	}
}

func (n *Node) tendScout(i int) {
	rail := &n.rails[i]
	switch {
	case rail.scoutWanted:
		rail.scoutUsedAt = n.uptime
		if !rail.scouting || rail.scoutStale && n.uptime-rail.scoutAt >= scoutAfter {
			n.network.RenewScout(i)
			rail.scouting, rail.scoutAt = true, n.uptime
		}
		rail.scoutWanted, rail.scoutStale = false, false
	case rail.scouting && n.uptime-rail.scoutUsedAt >= scoutLinger:
		n.network.CloseScout(i)
		rail.scouting = false
	}
}
