package transfer

import (
	"slices"

	"github.com/weft/weft/internal/wire"
)

// Under sendrecv, announcing and asking cost a round trip. A receiver whose
// messages keep one length saves it by a guess: it asks for the next message with
// the offer. The sender holds that pull until it has the send, and answers with
// the message if the length is right, and with an empty piece if not.
//
// A guess may wait for ever, so guesses get only a part of the window and the queue.
const (
	guessPieces = windowPieces / 4
	guessBytes  = windowBytes / 2
	guessShare  = 4 // a quarter of the queue
)

func (p *puller) Guess(m *wire.Message, length uint64) {
	t, cut, rails := p.mover, newCut(length, p.peer), p.peer.OpenRails()
	if cut.pieces > 1 || rails == 0 {
		return
	}
	s := cut.piece(0, m.ID, rails)
	if load := p.receiving[s.rail]; load.pieces < guessPieces && load.bytes+s.length <= guessBytes &&
		t.ops[s.rail].Len() < t.config.Depth/guessShare && p.ask(m, s) {
		m.Guess = s.length
	}
}

// endGuess tells whether a guess has brought the message.
func endGuess(m *wire.Message, arrived bool) bool {
	length := uint64(m.Guess)
	m.Guess = 0
	if arrived && !m.Sized {
		m.Length, m.Sized, m.Started = length, true, 1
	}
	return arrived && m.Length == length && m.Started > 0
}

func (p *puller) guessFor(m *wire.Message) *pull {
	for i := range p.guesses {
		if p.guesses[i].message == m {
			return &p.guesses[i]
		}
	}
	return nil
}

func (p *puller) Guessed(m *wire.Message) bool {
	guess := p.guessFor(m)
	return guess != nil && !m.Announced && guess.Offset == 0 && uint64(guess.Length) == m.Length
}

// Send answers a guess. Without one, it waits to be asked.
func (p *puller) Send(m *wire.Message) {
	if guess := p.guessFor(m); guess != nil {
		if !p.Guessed(m) {
			guess.message = nil
		}
		answered := *guess
		p.pulls[guess.Rail].Push(answered)
		p.guesses = slices.DeleteFunc(p.guesses, func(other pull) bool { return other == answered })
	}
}

// giveUpGuesses ends those whose offers are gone, and all when a round must settle.
func (p *puller) giveUpGuesses() {
	paused := p.peer.OpenRails() == 0
	p.guesses = slices.DeleteFunc(p.guesses, func(guess pull) bool {
		if !paused && guess.message != nil {
			return false
		}
		p.pulls[guess.Rail].Push(pull{Pull: guess.Pull})
		return true
	})
}
