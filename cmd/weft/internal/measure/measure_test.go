package measure

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/internal/job/rendezvous"
	"github.com/weft/weft/tests/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m, nil) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, rails string) *weft.Runtime {
	t.Setenv("WEFT_RAILS", rails)
	rt := must(weft.Open(t.Context()))
	t.Cleanup(func() { must(0, rt.Close()) })
	return rt
}

func TestCheckSeesAChangedByte(t *testing.T) {
	ctx, rt := t.Context(), open(t, "lo")
	listener := must(rt.Listen(ctx, "127.0.0.1:0"))
	end, other := NewEnd(rt, must(rt.Dial(ctx, listener.Addr().String()))), must(listener.Accept(ctx))
	var echoing sync.WaitGroup
	defer echoing.Wait()
	echoing.Go(func() {
		must(other.RecvMessage(ctx, tagStep))
		must(0, other.Send(ctx, tagStep, nil))
		data := must(other.RecvMessage(ctx, tagData)).Data
		data[99]++
		must(0, other.Send(ctx, tagData, data))
	})
	if err := end.Check(ctx, 100); err == nil || !strings.Contains(err.Error(), "came back changed") {
		t.Errorf("got %v", err)
	}
}

func TestPercentiles(t *testing.T) {
	values := rand.Perm(200)
	if median, tail, only := percentile(values, 50), percentile(values, 99), percentile([]int{7}, 99); median != 100 || tail != 198 || only != 7 {
		t.Errorf("got %d, %d and %d", median, tail, only)
	}
}

func TestMediansAlternateAndLeaveThePreparationOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order string
		step := func(name string, seconds ...int) func() error {
			return func() error {
				time.Sleep(time.Duration(seconds[strings.Count(order, name)]) * time.Second)
				order += name
				return nil
			}
		}
		got := must(medians(3, step("-", 50, 50, 50), step("a", 9, 1, 2), step("b", 5, 6, 4)))
		if order != "-ab-ab-ab" || !slices.Equal(got, []time.Duration{2 * time.Second, 5 * time.Second}) {
			t.Errorf("got %v from %s", got, order)
		}
	})
}

func TestPairingsMeetOnce(t *testing.T) {
	for n := 2; n <= 17; n++ {
		met := make(map[[2]int]bool)
		for _, round := range pairings(n) {
			busy := make(map[int]bool)
			for _, pair := range round {
				if met[pair] || busy[pair[0]] || busy[pair[1]] {
					t.Fatalf("%d hosts: %v in %v", n, pair, round)
				}
				met[pair], busy[pair[0]], busy[pair[1]] = true, true, true
			}
		}
		if len(met) != n*(n-1)/2 {
			t.Errorf("%d hosts make %d pairs", n, len(met))
		}
	}
}

func TestOneRankForEachHost(t *testing.T) {
	for hosts, want := range map[string][]int{"aabbc": {0, 2, 4}, "abab": {0, 1}, "aaa": {0, 1, 2}} {
		var members []rendezvous.Member
		for _, host := range hosts {
			members = append(members, rendezvous.Member{Host: record.Text(host)})
		}
		if got := oneForEachHost(members); !slices.Equal(got, want) {
			t.Errorf("%s: got %v", hosts, got)
		}
	}
}

func TestJudge(t *testing.T) {
	for want, harm := range map[string]func(l *Link) bool{
		"0 []":      func(l *Link) bool { l.Forward -= float64(10 * l.To); return false },
		"3 [{2 1}]": func(l *Link) bool { return l.Rail == 1 && (l.From == 2 || l.To == 2) },
		"1 []":      func(l *Link) bool { l.LatencyMicros *= float64(1 + 4*l.Rail*(l.From/2)); return false },
		"6 []":      func(l *Link) bool { return l.Rail == 0 },
	} {
		m := Matrix{Hosts: []Host{{Rank: 0}, {Rank: 1}, {Rank: 2}, {Rank: 3}}}
		for _, pair := range slices.Concat(pairings(4)...) {
			for rail := range 2 {
				l := Link{From: pair[0], To: pair[1], Rail: rail, State: Sound, LatencyMicros: 10, Forward: 100, Backward: 100}
				if harm(&l) {
					l.Backward = 40
				}
				m.Links = append(m.Links, l)
			}
		}
		m.judge(2)
		slow := slices.DeleteFunc(m.Links, func(l Link) bool { return l.State != Slow })
		if got := fmt.Sprint(len(slow), " ", m.Suspects); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestMatrixOutlivesARank(t *testing.T) {
	runtimes, address := []*weft.Runtime{open(t, "lo"), open(t, "lo"), open(t, "lo")}, jobtest.Address(t)
	options := MatrixOptions{Size: 4096, Duration: time.Millisecond, Timeout: 2 * time.Second, Tolerance: 2}
	doomed, leave := context.WithCancel(t.Context())
	defer leave()
	var matrix *Matrix
	var ranks sync.WaitGroup
	for rank, rt := range runtimes {
		ranks.Go(func() {
			ctx := []context.Context{t.Context(), t.Context(), doomed}[rank]
			m, err := RunMatrix(ctx, rt, launcher.Place{Rank: rank, Size: 3, Rendezvous: address}, options, func(int, int) { leave() })
			if (err != nil) != (rank == 2) {
				t.Errorf("rank %d: %v", rank, err)
			}
			if rank == 0 {
				matrix = m
			}
		})
	}
	if ranks.Wait(); t.Failed() {
		return
	}
	var states []string
	for _, l := range matrix.Links {
		states = append(states, l.State)
	}
	if !slices.Equal(states, []string{Sound, Dead, Dead}) {
		t.Errorf("got %+v", matrix.Links)
	}
}
