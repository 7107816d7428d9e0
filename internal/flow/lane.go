package flow

import (
	"math"
	"time"

	"github.com/weft/weft/internal/base/queue"
	"github.com/weft/weft/internal/transport"
)

// lane is the state of the pieces that flow between two peers on one rail.
type lane struct {
	link transport.Link
	port *port

	sending, receiving load
	budget             uint32    // the most bytes to have in flight, like TCP's congestion window
	share              uint32    // this rail's part of a striped message, out of wholeShare
	cost               uint32    // the cost of a byte: wholeShare on the fastest open rail, more on slower ones
	served             [2]uint64 // the cost of all its pieces, and of its guesses, since the latest round

	posted, landed uint32 // pieces out and in, since the latest round
	peerPosted     uint32 // pieces that the peer posted, as its drained frame says
	generation     uint32 // the port's generation when the peer was last told its address
	peerAddress    string
	used           bool // a piece has landed since the port was last closed

	queued      bool          // the session waits for room in the rail's queue
	refusing    bool          // the link would not take the latest piece
	still       time.Duration // for how long pieces have been due and none was delivered
	movedAt     time.Duration
	took, least time.Duration // how long the latest piece took, and the quickest
	measured    bool
	strikes     uint8 // stalls and failures since a piece was delivered

	// Under sendrecv, pieces wait in these on their way to being posted.
	asked, cleared queue.Deque[piece] // this end's pieces, before and after the receiver's answer
	asks           queue.Deque[piece] // the peer's pieces, for which a receive must be posted
	guessing       uint32             // how many of the pieces in receiving are guesses
}

// load is what is in flight in one direction.
type load struct{ pieces, bytes uint32 }

func (l *load) add(length uint32)    { l.pieces, l.bytes = l.pieces+1, l.bytes+length }
func (l *load) remove(length uint32) { l.pieces, l.bytes = l.pieces-1, l.bytes-length }

const (
	// The largest budget fills a 400 Gbit/s link for a round trip. A lane starts with the
	// least, since it may be one of many that lead into a slow link.
	largestBudget = 8 << 20
	leastBudget   = 32 << 10
	lanePieces    = 64
	// A budget is kept at the bytes that cross in about queueTarget. A round or an abort then
	// never waits long for the pieces in flight, a fault loses little, and heartbeats get
	// through.
	queueTarget = 60 * time.Millisecond
	// longestLatency is the most of a piece's time that is put down to distance, not to a queue.
	longestLatency = 200 * time.Millisecond

	// minStripe is the least share of a message that is worth a rail of its own.
	minStripe = 32 << 10
	// alignment keeps each 128-byte line of NCCL's LL128 protocol within one piece.
	alignment  = 128
	wholeShare = 1 << 16
)

func (s *session) makeLanes() {
	h := s.hub
	s.lanes = make([]lane, s.peer.Rails())
	for rail := range s.lanes {
		l := &s.lanes[rail]
		l.link, l.port, l.budget, l.least = s.peer.Link(rail), h.rails[rail].port, leastBudget, longestLatency
		if l.port == nil {
			l.port = newPort(l.link.Port(), rail, s)
		}
	}
}

func (l *lane) full() bool { return l.sending.bytes >= l.budget || l.sending.pieces >= lanePieces }

// adapt adjusts the budget by how long a piece took. The budget doubles in each round trip
// while pieces are quick and use much of it, and shrinks while they queue for longer than
// queueTarget.
func (l *lane) adapt(length uint32, took time.Duration) {
	l.took, l.least, l.measured = took, min(l.least, took), true
	switch queued := took - l.least; {
	case queued > queueTarget*3/2:
		excess := uint32(uint64(length) * uint64(queued-queueTarget) / uint64(queued))
		l.budget = max(l.budget-min(excess, l.budget), leastBudget)
	case queued < queueTarget*3/4 && 4*l.sending.bytes >= l.budget:
		l.budget = min(l.budget+length, largestBudget)
	}
}

// openRails lets pieces start on the given rails, and gives each a share by its speed.
func (s *session) openRails(rails transport.RailSet) {
	var total, fastest uint64
	for rail := range rails.All() {
		total, fastest = total+uint64(s.peer.Speed(rail)), max(fastest, uint64(s.peer.Speed(rail)))
	}
	for rail := range rails.All() {
		l, speed := &s.lanes[rail], uint64(s.peer.Speed(rail))
		l.share, l.cost, l.served = uint32((speed*wholeShare+total-1)/total), uint32(min(fastest*wholeShare/speed, math.MaxUint32)), [2]uint64{}
	}
	s.open = rails
}

func (s *session) striped(length uint64) bool {
	return s.open&(s.open-1) != 0 && length >= minStripe*uint64(s.open.Len())
}

// The two things that a lane is chosen for.
const (
	forPieces = iota
	forGuesses
)

// leastServed returns which of the given rails is furthest behind its share, or -1 if none is
// given.
func (s *session) leastServed(rails transport.RailSet, purpose int) int {
	chosen := -1
	for rail := range rails.All() {
		if chosen < 0 || int64(s.lanes[rail].served[purpose]-s.lanes[chosen].served[purpose]) < 0 { // they wrap
			chosen = rail
		}
	}
	return chosen
}

func (l *lane) serve(purpose int, length uint32) {
	l.served[purpose] += uint64(length) * uint64(l.cost)
}

// chooseRail returns which of the given rails takes the next piece, or -1 if the one that is
// due has used up its budget. A rail that has turned out much slower than its stated speed is
// skipped instead of waited for, and does not make up later for the pieces that it missed.
func (s *session) chooseRail(rails transport.RailSet) int {
	rail := s.leastServed(rails, forPieces)
	if rail < 0 || !s.lanes[rail].full() {
		return rail
	}
	slow := &s.lanes[rail]
	if other := s.chooseRail(rails.Without(rail)); other >= 0 && slow.took > 4*s.lanes[other].took+queueTarget/2 {
		slow.served[forPieces] = s.lanes[other].served[forPieces]
		return other
	}
	return -1
}

// longestPiece returns the most of a message that one piece takes on a lane.
func (s *session) longestPiece(l *lane, length uint64, striped bool) uint64 {
	longest := uint64(min(l.budget/2, s.maxPiece))
	if striped {
		longest = min(longest, length*uint64(l.share)/wholeShare+alignment-1)
	}
	return max(longest&^(alignment-1), alignment)
}
