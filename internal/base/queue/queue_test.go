package queue

import (
	"math/rand/v2"
	"slices"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDequeAgainstASlice(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	var d Deque[int]
	var want []int
	for step := range 5000 {
		switch choice := r.IntN(100); {
		case choice < 60 || len(want) == 0:
			d.Push(step)
			want = append(want, step)
		case choice < 80:
			if got := d.Pop(); got != want[0] {
				t.Fatalf("step %d: popped %d, want %d", step, got, want[0])
			}
			want = want[1:]
		default:
			i := r.IntN(len(want))
			d.Remove(i)
			want = slices.Delete(want, i, i+1)
		}
		got := make([]int, d.Len())
		for i := range got {
			got[i] = *d.At(i)
		}
		if !slices.Equal(got, want) {
			t.Fatalf("step %d: %v, want %v", step, got, want)
		}
	}
}

func TestTableReusesNumbers(t *testing.T) {
	var table Table[string]
	a, b := table.Add("a"), table.Add("b")
	if table.Take(a) != "a" || table.Get(a) != "" || table.Get(99) != "" || table.Next() != a {
		t.Fatalf("after Take: %+v", table)
	}
	if c := table.Add("c"); c != a || table.Get(b) != "b" || table.Len() != 2 || table.Limit() != 2 {
		t.Fatalf("after Add: %+v", table)
	}
}
