package transfer

import (
	"math"
	"math/rand/v2"
	"testing"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/wire"
)

// The protocols are tested with package wire, in its simulator.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPiecesTileTheMessage(t *testing.T) {
	const seed = 1
	r := rand.New(rand.NewPCG(seed, 0))
	for range 3000 {
		speeds := make([]uint32, 1+r.IntN(wire.MaxRails))
		for i := range speeds {
			speeds[i] = []uint32{1, 1000, 25_000, 400_000}[r.IntN(4)]
		}
		maxPiece := uint32(1024) << r.IntN(13)
		length := 1 + r.Uint64N(uint64(maxPiece)<<r.IntN(9))
		open := wire.RailSet(1 + r.IntN(1<<len(speeds)-1))
		c := cutFor(length, speeds, maxPiece)
		var end uint64
		for i := range c.pieces {
			s := c.piece(i, r.Uint32(), open)
			if s.offset != end || s.offset%alignment != 0 || s.length == 0 || s.length > maxPiece || !open.Has(s.rail) {
				t.Fatalf("seed %d: %d bytes over %v in pieces of %d: piece %d is %+v", seed, length, speeds, maxPiece, i, s)
			}
			end += uint64(s.length)
		}
		if end != length {
			t.Fatalf("seed %d: %d bytes over %v in pieces of %d end at %d", seed, length, speeds, maxPiece, end)
		}
	}
}

func TestSharesFollowSpeed(t *testing.T) {
	speeds := []uint32{100, 200, 100, 400}
	for _, c := range []struct {
		name           string
		length, number uint64
		open           wire.RailSet
		want           [4]float64
	}{
		{"one large message", 4 << 20, 1, 0b1111, [4]float64{0.125, 0.25, 0.125, 0.5}},
		{"many small ones", 20_000, 1000, 0b1111, [4]float64{0.125, 0.25, 0.125, 0.5}},
		{"a rail down", 1 << 20, 1000, 0b0111, [4]float64{0.25, 0.5, 0.25, 0}},
	} {
		cut := cutFor(c.length, speeds, MaxPiece)
		if c.length < minStripe && cut.pieces != 1 {
			t.Errorf("%s: split into %d", c.name, cut.pieces)
		}
		var got [4]float64
		for number := range uint32(c.number) {
			for i := range cut.pieces {
				s := cut.piece(i, number, c.open)
				got[s.rail] += float64(s.length) / float64(c.length*c.number)
			}
		}
		for rail := range got {
			if math.Abs(got[rail]-c.want[rail]) > 0.01 {
				t.Errorf("%s: shares are %.3f, want %v", c.name, got, c.want)
				break
			}
		}
	}
}
