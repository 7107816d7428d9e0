package transfer

import (
	"math/bits"
	"slices"

	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
)

// puller is the sendrecv protocol. The receiver drives it: it posts an exact
// tagged receive for each piece and only then asks for it, so nothing arrives
// unexpected. The sender answers every pull, with an empty piece if the message
// is gone, since a posted receive has no other portable way to end.
type puller struct {
	lanes
	receives backlog
	pulls    [wire.MaxRails]queue.Deque[pull] // that this end has yet to answer
	guesses  []pull                           // the peer's, which wait for their sends
}

type pull struct {
	wire.Pull
	message *wire.Message
}

func (p *puller) Expose(*wire.Message, bool) (bool, error) { return false, nil }
func (p *puller) OneSided() bool                           { return false }
func (p *puller) NeedsAnnounce(uint64) bool                { return true }
func (p *puller) Expect(m *wire.Message)                   { p.receives.messages.Push(m) }
func (p *puller) Counts(int) (posted, landed uint32)       { return 0, 0 }
func (p *puller) ResetOutbound(bool)                       {}

func (p *puller) Serve(m *wire.Message, request wire.Pull) bool {
	pulls := &p.pulls[request.Rail]
	switch {
	case pulls.Len() >= windowPieces || request.Guess && len(p.guesses) >= wire.MaxRails*guessPieces:
		return false
	case request.Guess:
		p.guesses = append(p.guesses, pull{request, m})
	default:
		pulls.Push(pull{request, m})
	}
	return true
}

func (p *puller) Release(m *wire.Message) {
	p.receives.remove(m)
	if guess := p.guessFor(m); guess != nil {
		guess.message = nil
		p.peer.Wake()
	}
	for rail := range p.peer.Speeds() {
		for i := range p.pulls[rail].Len() {
			if waiting := p.pulls[rail].At(i); waiting.message == m {
				waiting.message = nil
			}
		}
	}
}

func (p *puller) Pump() bool {
	p.startPump()
	if len(p.guesses) > 0 {
		p.giveUpGuesses()
	}
	for rail := range p.peer.Speeds() {
		for pulls := &p.pulls[rail]; pulls.Len() > 0 && p.answer(*pulls.At(0)); {
			pulls.Pop()
		}
	}
	p.receives.start(p.peer, p.ask)
	return p.blocked()
}

func (p *puller) answer(request pull) bool {
	var o operation
	if m := request.message; m != nil && !m.Abandoned() {
		o = operation{message: m, length: request.Length}
	}
	return p.post(request.Rail, o, request.Offset, func(piece Piece) error {
		return p.mover.config.Network.SendTagged(request.Rail, p.peer.DataRoute(request.Rail), piece, request.Tag)
	})
}

func (p *puller) ask(m *wire.Message, s span) bool {
	t, guess := p.mover, !m.Sized
	var tag uint64
	if p.receiving[s.rail].full() || !p.post(s.rail, operation{message: m, length: s.length, inbound: true, guess: guess}, s.offset, func(piece Piece) error {
		tag = t.nextTag(piece.Op)
		return t.config.Network.RecvTagged(s.rail, piece, tag)
	}) {
		return false
	}
	p.peer.RequestPiece(m, wire.Pull{Tag: tag, Offset: s.offset, Length: s.length, Rail: s.rail, Guess: guess})
	return true
}

// nextTag returns a tag that no other posted receive on the rail has, since it
// holds the operation's number, and that no recent one had.
func (t *Mover) nextTag(op uint32) uint64 {
	t.lastTag++
	return (t.lastTag<<bits.Len(uint(t.config.Depth-1)) | uint64(op)) & (1<<min(t.config.TagBits, 63) - 1)
}

func (p *puller) pieceEnded(o operation, arrived bool) {
	switch m := o.message; {
	case m == nil:
	case !o.inbound:
		if m.InFlight == 0 {
			p.peer.Departed(m)
		}
	default:
		if o.guess {
			arrived = endGuess(m, arrived)
		}
		if arrived {
			m.Finished++
		}
		if m.InFlight == 0 && m.Sized && (m.Delivered() || m.Finished == newCut(m.Length, p.peer).pieces) {
			p.peer.Arrived(m)
		}
	}
}

func (p *puller) Oldest() (*wire.Message, wire.RailSet) { return p.receives.oldest(), p.refusing }

func (p *puller) Busy(rail int) bool { return p.lanes.Busy(rail) || p.pulls[rail].Len() > 0 }

func (p *puller) PeerSettled() {
	clear(p.pulls[:])
	p.guesses = nil
}

func (p *puller) Dropped(rail int) {
	p.pulls[rail] = queue.Deque[pull]{}
	p.guesses = slices.DeleteFunc(p.guesses, func(guess pull) bool { return guess.Rail == rail })
	p.lanes.Dropped(rail)
}

// ResetInbound starts again each message that lacks a piece it asked for. All
// its receives have ended, so the receiver knows that by itself.
func (p *puller) ResetInbound(bool) {
	p.receives.next = 0
	for i := range p.receives.messages.Len() {
		if m := *p.receives.messages.At(i); m.Finished != m.Started {
			m.Progress = wire.Progress{}
		}
	}
}
