package collective_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/collective"
	"github.com/weft/weft/tests/jobtest"
)

// on splits off a rank for each letter, and has them take the letters for their hosts.
func (j job) on(t *testing.T, hosts string) job {
	part := j.first(t, len(hosts))
	for _, g := range part {
		g.PretendHosts(hosts)
	}
	return part
}

func TestEveryCollectiveOnEveryShapeOfHosts(t *testing.T) {
	world, noise := newJob(t, 7), noise()
	for _, hosts := range []string{"abc", "abcde", "aabb", "abb", "abacbab", "baaaa"} {
		t.Run(hosts, func(t *testing.T) {
			part := world.on(t, hosts)
			part.try(t, noise, 1100, 9001)
			// The ring; for the smallest groups, several chunks and several slabs.
			part.each(t, newTrial(noise, len(hosts), max(140_003, map[int]int{3: 800_011}[len(hosts)]), 1, len(hosts) == 3).run)
		})
	}
}

// floatSums returns what each rank gets for a vector that rounds differently in every order.
func (j job) floatSums(t *testing.T, length int) []float32 {
	results := make([][]float32, len(j))
	j.each(t, func(ctx context.Context, g *collective.Group) error {
		random, pattern := rand.New(rand.NewPCG(3, uint64(g.Rank()))), make([]float32, 97)
		for i := range pattern {
			pattern[i] = float32(random.NormFloat64())
		}
		data := slices.Repeat(pattern, length/97+1)[:length]
		results[g.Rank()] = data
		return collective.AllReduce(ctx, g, data, data, collective.Sum)
	})
	for rank := range results {
		if !slices.Equal(results[rank], results[0]) {
			t.Fatalf("length %d: rank %d differs", length, rank)
		}
	}
	return results[0]
}

func TestFloatSumsHaveTheSameBitsForAnyPlacement(t *testing.T) {
	world := newJob(t, 7)
	for _, hosts := range []string{"aba", "abab", "abbbaba"} {
		together, apart := world.first(t, len(hosts)), world.on(t, hosts)
		for _, length := range []int{100, 3000, 20_000, 300_001} {
			if !slices.Equal(together.floatSums(t, length), apart.floatSums(t, length)) {
				t.Errorf("%d elements on hosts %s differ from those on one", length, hosts)
			}
		}
		if !together[0].HasBoard() || apart[0].HasBoard() {
			t.Errorf("%s: one host must have a board, and two cannot", hosts)
		}
	}
}

func TestHostOrderIsRepeatableAndMustBeUnanimous(t *testing.T) {
	s := site{t: t, address: jobtest.Address(t)}
	world := s.meet(4, collective.WithHostOrder())
	first := world.on(t, "abab").floatSums(t, 20_000)
	if !slices.Equal(first, world.on(t, "abab").floatSums(t, 20_000)) || slices.Equal(first, world.on(t, "aabb").floatSums(t, 20_000)) {
		t.Error("the bits must depend on the placement, and on nothing else")
	}
	together(t, 2, func(ctx context.Context, rank int) error {
		g, err := s.join(ctx, rank, 2, []collective.Option{collective.WithHostOrder()}[:rank]...)
		if err != nil {
			return err
		}
		if m, ok := errors.AsType[*collective.MismatchError](sum[float32](ctx, g, 5, collective.Sum)); !ok || !strings.Contains(m.Error(), "in host order") {
			return fmt.Errorf("got %w", m)
		}
		return nil
	})
}
