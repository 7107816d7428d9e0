package endpoint

import (
	"errors"
	"fmt"
	"time"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/stats"
	"github.com/weft/weft/internal/wire"
)

// stuckAfter is how long a domain may take to describe itself.
const stuckAfter = time.Second

type snapshotRequest struct {
	detailed bool
	reply    actors.Reply[stats.Domain]
}

// Snapshot describes the endpoint, with its peers and connections if detailed.
// If the domain does not answer, it returns what the domain last published.
func (e *Endpoint) Snapshot(detailed bool) stats.Domain {
	if !e.Opened() {
		return e.Published()
	}
	snapshot, err := actors.Ask(e.ref, stuckAfter, func(reply actors.Reply[stats.Domain]) actors.Message {
		return snapshotRequest{detailed, reply}
	})
	if err != nil {
		snapshot = e.Published()
		snapshot.Stuck = errors.Is(err, actors.ErrTimeout)
	}
	return snapshot
}

// Published returns the latest snapshot: after the endpoint's end, its last.
func (e *Endpoint) Published() stats.Domain {
	if published := e.published.Load(); published != nil {
		return *published
	}
	return stats.Domain{}
}

// snapshot also publishes what it returns.
func (e *Endpoint) snapshot(detailed bool) stats.Domain {
	counters := &e.node.Counters
	s := stats.Domain{
		Incarnation: incarnationText(e.node.Incarnation()), TakenAt: time.Now(),
		Listeners: e.listeners.Len(), Regions: e.regions.len(), Requests: e.requests.Len(),
		Events: e.journal.latest(),
		Totals: stats.Totals{
			MessagesSent: counters.MessagesSent, MessagesReceived: counters.MessagesReceived,
			Dropped: counters.Dropped + e.mover.Strays, Resent: counters.Resent, Heartbeats: counters.Heartbeats,
			Fences: counters.Fences, Replacements: counters.Replacements,
			Failovers: counters.Failovers, Timeouts: counters.Timeouts,
		},
	}
	s.Totals.CacheHits, s.Totals.CacheMisses = e.resources.CacheCounts()
	for i, r := range e.rails {
		bulk := e.mover.Traffic[i]
		s.Totals.Rails = append(s.Totals.Rails, stats.Traffic{NIC: r.nic.Name,
			BytesSent: bulk.BytesSent + r.packets.BytesSent, BytesReceived: bulk.BytesReceived + r.packets.BytesReceived,
			MessagesSent: bulk.PiecesSent + r.packets.PiecesSent, MessagesReceived: bulk.PiecesReceived + r.packets.PiecesReceived})
		frames, data := e.medium.addresses(r)
		described := stats.Rail{NIC: r.nic.Name, Frames: e.medium.FormatAddress(frames)}
		if data != "" {
			described.Data = e.medium.FormatAddress(data)
		}
		s.Rails = append(s.Rails, described)
	}
	if detailed {
		e.describeConnections(&s)
	}
	e.published.Store(&s)
	return s
}

func (e *Endpoint) describeConnections(s *stats.Domain) {
	peers := make(map[*wire.Peer]string)
	for c := range e.conns.all() {
		status := c.wire.Status()
		if _, seen := peers[status.Peer]; !seen {
			peer := e.describePeer(status.Peer.Status())
			peers[status.Peer], s.Peers = peer.Incarnation, append(s.Peers, peer)
		}
		described := stats.Connection{ID: c.id, Peer: peers[status.Peer], Sends: status.Sends, State: status.State, Pending: status.Pending}
		if err := c.wire.Err(); err != nil {
			described.Error = err.Error()
		}
		if wait := status.Oldest; wait != nil {
			described.Oldest = &stats.Wait{Request: wait.Request, Tag: wait.Tag, Bytes: wait.Size, Seconds: wait.For.Seconds(), Reason: wait.Reason}
		}
		s.Connections = append(s.Connections, described)
	}
}

func (e *Endpoint) describePeer(status wire.PeerStatus) stats.Peer {
	peer := stats.Peer{Incarnation: incarnationText(status.Incarnation), Host: status.Host, Process: int(status.Process),
		Address: status.Address, SilentSeconds: status.Silent.Seconds(), Gone: status.Gone}
	for i, r := range e.rails {
		if status.Down.Has(i) {
			peer.RailsDown = append(peer.RailsDown, r.nic.Name)
		}
	}
	return peer
}

// incarnationText is text because JSON's readers round large numbers.
func incarnationText(incarnation uint64) string { return fmt.Sprintf("%016x", incarnation) }
