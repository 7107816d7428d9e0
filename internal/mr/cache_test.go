package mr

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestRemappedMemoryIsNeverAHit(t *testing.T) {
	var c Cache[string]
	a := c.Insert(Range{Start: 0x1000, Size: 0x8000}, "A")
	b, hit := c.Acquire(Range{Start: 0x2000, Size: 0x1000})
	if !hit || b.Value() != "A" {
		t.Fatal("B, inside A, did not share A's registration")
	}
	if _, last := c.Release(a); last {
		t.Fatal("A's registration was closed under B")
	}
	// All of A but B may now be remapped.
	for _, r := range []Range{{Start: 0x4000, Size: 0x1000}, {Start: 0x2000, Size: 0x1001}, {Start: 0x1fff, Size: 2}, a.Range()} {
		if _, hit := c.Acquire(r); hit {
			t.Errorf("%+v found a stale registration", r)
		}
	}
	inner, hit := c.Acquire(Range{Start: 0x2800, Size: 0x800})
	if !hit {
		t.Fatal("a range inside B missed")
	}
	c.Release(b)
	if value, last := c.Release(inner); !last || value != "A" || c.Len() != 0 {
		t.Errorf("the last release gave %q, %v, with %d holds left", value, last, c.Len())
	}
	if _, last := c.Release(inner); last || c.Len() != 0 {
		t.Error("a second release counted")
	}
}

func TestEmptyAndWrappingRangesMiss(t *testing.T) {
	var c Cache[int]
	c.Insert(Range{Start: 0, Size: 100}, 1)
	for _, r := range []Range{{Start: 10}, {Start: math.MaxUint64 - 1, Size: 10}} {
		c.Insert(r, 2)
		if _, hit := c.Acquire(r); hit {
			t.Errorf("%+v hit", r)
		}
	}
}

func TestCacheAgreesWithAList(t *testing.T) {
	type held struct {
		addRef  *Ref[int]
		span    Range
		value   int
		private bool
	}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var c Cache[int]
		var list []held
		for step := range 2000 {
			if random.IntN(200) < len(list) {
				i := random.IntN(len(list))
				gone := list[i]
				list = slices.Delete(list, i, i+1)
				shared := slices.ContainsFunc(list, func(h held) bool { return h.value == gone.value })
				if value, last := c.Release(gone.addRef); value != gone.value || last == shared {
					t.Fatalf("seed %d, step %d: release gave %d, %v; want %d, %v", seed, step, value, last, gone.value, !shared)
				}
				continue
			}
			r := Range{Start: uintptr(random.IntN(400)), Size: 1 + uintptr(random.IntN(40)), Kind: uint8(random.IntN(2))}
			covers := func(h held) bool {
				return !h.private && h.span.Kind == r.Kind && h.span.Start <= r.Start && r.Start+r.Size <= h.span.Start+h.span.Size
			}
			addRef, hit := c.Acquire(r)
			private := !hit && random.IntN(8) == 0
			switch {
			case hit != slices.ContainsFunc(list, covers):
				t.Fatalf("seed %d, step %d: hit is %v for %+v", seed, step, hit, r)
			case hit && !slices.ContainsFunc(list, func(h held) bool { return covers(h) && h.value == addRef.Value() }):
				t.Fatalf("seed %d, step %d: %+v found the wrong registration", seed, step, r)
			case private:
				addRef = c.InsertPrivate(r, step)
			case !hit:
				addRef = c.Insert(r, step)
			}
			if list = append(list, held{addRef, r, addRef.Value(), private}); c.Len() != len(list) {
				t.Fatalf("seed %d, step %d: %d holds, want %d", seed, step, c.Len(), len(list))
			}
		}
	}
}

// Every operation follows one path from the root, so depth bounds its cost.
func TestTreeStaysShallow(t *testing.T) {
	const entries, deepest = 100_000, 24 // 1.44 log2(entries)
	var measure func(*Ref[int]) int
	measure = func(h *Ref[int]) int {
		if h == nil {
			return 0
		}
		return 1 + max(measure(h.left), measure(h.right))
	}
	for name, start := range map[string]func(int) int{
		"ascending": func(i int) int { return i },
		"scattered": func(i int) int { return i * 7919 % entries },
		"identical": func(int) int { return 1 },
	} {
		var c Cache[int]
		refs := make([]*Ref[int], entries)
		for i := range refs {
			refs[i] = c.Insert(Range{Start: uintptr(start(i)) << 12, Size: 1 << 12}, i)
		}
		for i, h := range refs {
			if i%(entries/4) == 0 {
				if depth := measure(c.byKind[0].root); depth > deepest {
					t.Errorf("%s: depth %d with %d holds", name, depth, c.Len())
				}
			}
			c.Release(h)
		}
		if c.byKind[0].root != nil {
			t.Errorf("%s: holds are left in the tree", name)
		}
	}
}

func TestKeysAreUniqueAndComeBackLate(t *testing.T) {
	keys := NewKeys(1)
	take := func(want uint64) {
		t.Helper()
		if key, err := keys.Take(); key != want || err != nil {
			t.Fatalf("took %d, %v; want %d", key, err, want)
		}
	}
	take(1)
	take(2)
	keys.Return(2)
	for want := uint64(3); want <= 255; want++ {
		take(want)
	}
	take(2) // skipping 0, and 1, which is still in use
	keys.Return(0)
	if _, err := keys.Take(); !errors.Is(err, ErrNoKeys) {
		t.Fatalf("a full pool gave %v", err)
	}
	keys.Return(7)
	take(7)

	for _, bytes := range []int{0, 8, 16} {
		keys = NewKeys(bytes)
		keys.latest = math.MaxUint64 - 2
		take(math.MaxUint64 - 1)
		take(1)
	}
}

func BenchmarkMissInsertReleaseAmong100000(b *testing.B) {
	var c Cache[int]
	for i := range 100_000 {
		c.Insert(Range{Start: uintptr(i) << 13, Size: 1 << 12}, i)
	}
	for i := 0; b.Loop(); i++ {
		r := Range{Start: uintptr(i*7919%100_000)<<13 + 1<<12, Size: 1 << 12}
		if _, hit := c.Acquire(r); hit {
			b.Fatal("a gap was a hit")
		}
		c.Release(c.Insert(r, i))
	}
}
