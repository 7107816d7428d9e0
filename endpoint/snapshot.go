package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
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

// Published returns the latest saved snapshot. It works after the endpoint has ended, too.
func (e *Endpoint) Published() stats.Domain {
	if published := e.published.Load(); published != nil {
		return *published
	}
	return stats.Domain{}
}

// snapshot describes the endpoint, and saves the result for Published.
func (e *Endpoint) snapshot(detailed bool) stats.Domain {
	node, network := e.hub.Node(), e.hub.Transport()
	flows, peers := &e.hub.Counters, &node.Counters
	s := stats.Domain{
		Incarnation: incarnationText(node.Incarnation()), TakenAt: time.Now(),
		Listeners: len(e.listeners), Regions: len(e.regions), Requests: e.hub.Requests(),
		Events: e.journal.latest(),
		Totals: stats.Totals{
			MessagesSent: flows.MessagesSent, MessagesReceived: flows.MessagesReceived,
			Dropped: peers.Dropped + flows.Strays, Resent: peers.Resent, Heartbeats: peers.Heartbeats,
			Fences: flows.Fences, Replacements: flows.Replacements,
			Failovers: peers.Failovers, Timeouts: peers.Timeouts,
		},
	}
	s.Totals.CacheHits, s.Totals.CacheMisses = e.domain.CacheCounts()
	for i, rail := range node.Rails() {
		pieces, packets := flows.Pieces[i], peers.Packets[i]
		s.Totals.Rails = append(s.Totals.Rails, stats.Traffic{NIC: rail.Name,
			BytesSent: pieces.BytesSent + packets.BytesSent, BytesReceived: pieces.BytesReceived + packets.BytesReceived,
			MessagesSent: pieces.Sent + packets.Sent, MessagesReceived: pieces.Received + packets.Received})
		described := stats.Rail{NIC: rail.Name, Frames: network.FormatAddress(rail.Address)}
		if rail.Port == nil {
			described.Data = described.Frames // each peer's pieces have a connection to the same listener
		} else if address := e.hub.PortAddress(i); address != "" {
			described.Data = network.FormatAddress(address)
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
	for _, c := range slices.SortedFunc(maps.Keys(e.conns), func(a, b *Conn) int { return cmp.Compare(a.id, b.id) }) {
		status, peer := c.flow.Status(), c.flow.Peer()
		if _, seen := peers[peer]; !seen {
			described := e.describePeer(peer.Status())
			peers[peer], s.Peers = described.Incarnation, append(s.Peers, described)
		}
		described := stats.Connection{ID: c.id, Peer: peers[peer], Sends: status.Sends, State: status.State, Pending: status.Pending}
		if err := c.flow.Err(); err != nil {
			described.Error = err.Error()
		}
		if wait := status.Oldest; wait != nil {
			described.Oldest = &stats.Wait{Request: wait.Request, Tag: wait.Tag, Bytes: wait.Size, Seconds: wait.For.Seconds(), Reason: wait.Reason}
		}
		s.Connections = append(s.Connections, described)
	}
}

func (e *Endpoint) describePeer(status wire.Status) stats.Peer {
	peer := stats.Peer{Incarnation: incarnationText(status.Incarnation), Host: status.Host, Process: int(status.Process),
		Address: status.Address, SilentSeconds: status.Silent.Seconds(), Gone: status.Gone}
	for rail := range status.Down.All() {
		peer.RailsDown = append(peer.RailsDown, e.hub.Node().Rails()[rail].Name)
	}
	return peer
}

// incarnationText is text because JSON's readers round large numbers.
func incarnationText(incarnation uint64) string { return fmt.Sprintf("%016x", incarnation) }
