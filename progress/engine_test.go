package progress

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echo finishes each request one turn after it was submitted, unless held.
type echo struct {
	engine   *Engine
	held     atomic.Bool
	pending  []*flow.Request
	order    []uint64
	threads  map[int]bool
	panicked chan error
}

const poison = 1 << 60

func (w *echo) Submit(r *flow.Request) {
	if r.Buffers[0].Tag == poison {
		w.finish(r, wire.Internal)
		panic("poisoned")
	}
	w.pending, w.order = append(w.pending, r), append(w.order, r.Buffers[0].Tag)
}

func (w *echo) Step(bool) bool {
	if w.held.Load() || len(w.pending) == 0 {
		return false
	}
	w.threads[unix.Gettid()] = true
	for _, r := range w.pending {
		w.finish(r, 0)
	}
	w.pending = nil
	return true
}

func (w *echo) Tick(time.Duration)                    {}
func (w *echo) TickInterval() time.Duration           { return 0 }
func (w *echo) Arm(fds []int) ([]int, transport.Rest) { return fds, transport.Block }
func (w *echo) Outlook() (due, sendsWait bool)        { return false, false }

func (w *echo) finish(r *flow.Request, failure wire.Kind) {
	if waiter := r.End(failure); waiter != flow.StatePending {
		w.engine.WakeWaiter(waiter)
	}
}

func start(t *testing.T, mode config.Progress) (*Engine, *echo) {
	w := &echo{threads: map[int]bool{}, panicked: make(chan error, 2)}
	e, err := Start(Config{Mode: mode, Panicked: func(err error) { w.panicked <- err }})
	if err != nil {
		t.Fatal(err)
	}
	w.engine = e
	set := make(chan struct{})
	e.Dispatcher().Schedule(func() { e.SetWorker(w); close(set) })
	<-set
	t.Cleanup(func() { e.Quit(); <-e.Ended() })
	return e, w
}

func post(t *testing.T, e *Engine, tag uint64) Pending {
	r := NewRequest()
	t.Cleanup(func() { FreeRequest(r) })
	r.Buffers[0].Tag = tag
	e.Post(r)
	return Pending{e, r}
}

func TestRequestsKeepEachPostersOrder(t *testing.T) {
	for _, mode := range []config.Progress{config.ProgressAuto, config.ProgressThread} {
		e, w := start(t, mode)
		const posters, each = 4, 500
		var posting sync.WaitGroup
		for poster := range uint64(posters) {
			posting.Go(func() {
				for i := uint64(0); i < each; i += 2 {
					first, second := post(t, e, poster<<32|i), post(t, e, poster<<32|(i+1))
					Wait(nil, second)
					Wait(nil, first)
				}
			})
		}
		posting.Wait()
		e.Do(func() {
			var next [posters]uint64
			for _, tag := range w.order {
				if uint64(uint32(tag)) != next[tag>>32] {
					t.Errorf("%v: request %x is out of order", mode, tag)
					return
				}
				next[tag>>32]++
			}
			if len(w.order) != posters*each || mode == config.ProgressThread && len(w.threads) != 1 {
				t.Errorf("%v: %d requests ran on %d threads", mode, len(w.order), len(w.threads))
			}
		})
	}
}

// A lost wake-up shows as a hang here, since the worker has no timer.
func TestThreadServesACallerThatIsAway(t *testing.T) {
	e, _ := start(t, config.ProgressAuto)
	for i := range 300 {
		e.Poll()
		time.Sleep(time.Duration(i%30) * 100 * time.Microsecond)
		p := post(t, e, 0)
		for done := false; !done; done, _ = p.Request.Result() {
			time.Sleep(50 * time.Microsecond)
		}
	}
}

func TestWaitParksAndIsCancelled(t *testing.T) {
	e, w := start(t, config.ProgressAuto)
	w.held.Store(true)
	p := post(t, e, 0)
	cancel := make(chan struct{})
	time.AfterFunc(5*time.Millisecond, func() { close(cancel) })
	if got := Wait(cancel, p); got != -1 {
		t.Fatalf("got %d", got)
	}
	time.AfterFunc(5*time.Millisecond, func() { w.held.Store(false); e.HandOver() })
	if got := Wait(nil, p); got != 0 {
		t.Fatalf("got %d", got)
	}
}

func TestPanicEndsEveryRequest(t *testing.T) {
	e, w := start(t, config.ProgressAuto)
	var poisoned, behind Pending
	e.Do(func() { poisoned, behind = post(t, e, poison), post(t, e, 0) })
	Wait(nil, poisoned)
	Wait(nil, behind)
	if err := <-w.panicked; !strings.Contains(err.Error(), "poisoned") {
		t.Errorf("got %v", err)
	}
	if _, failure := behind.Request.Result(); failure != wire.Stopped || e.Do(func() {}) {
		t.Errorf("the request behind ended with kind %d, or the worker is still called", failure)
	}
}

// quitter fails its domain in a tick, as a broken transport would.
type quitter struct{ *echo }

func (w quitter) TickInterval() time.Duration { return shortestTick }
func (w quitter) Tick(time.Duration)          { w.engine.SetWorker(nil) }

func TestEveryPanicIsReportedAndATickMayEndTheWorker(t *testing.T) {
	e, w := start(t, config.ProgressAuto)
	e.Do(func() { e.SetWorker(quitter{w}) })
	for e.Do(func() {}) {
		time.Sleep(time.Millisecond)
	}
	if len(w.panicked) > 0 {
		t.Fatal(<-w.panicked)
	}
	e, w = start(t, config.ProgressAuto)
	e.Do(func() { e.SetWorker(nil); panic("after the worker") })
	if len(w.panicked) != 1 {
		t.Error("a panic was swallowed")
	}
}

func TestEndedEngineRefusesRequests(t *testing.T) {
	e, _ := start(t, config.ProgressAuto)
	e.Quit()
	<-e.Ended()
	if done, failure := post(t, e, 0).Request.Result(); !done || failure != wire.Stopped {
		t.Errorf("done %v, kind %d", done, failure)
	}
}

// lastStep runs a function in its first step, after the mailbox has been emptied.
type lastStep struct {
	*echo
	run func()
}

func (w lastStep) Step(bool) bool {
	w.engine.SetWorker(nil)
	w.run()
	return false
}

func TestRequestLeftInTheMailboxEndsAndWakesItsWaiter(t *testing.T) {
	e, w := start(t, config.ProgressThread)
	ended := make(chan wire.Kind, 1)
	e.Dispatcher().Schedule(func() {
		e.SetWorker(lastStep{w, func() {
			left := post(t, e, 0)
			go func() {
				Wait(t.Context().Done(), left)
				_, failure := left.Request.Result()
				ended <- failure
			}()
			for !e.waiters.handedOver.Load() { // until the waiter has parked
				time.Sleep(time.Millisecond)
			}
			e.Quit()
		}})
	})
	select {
	case failure := <-ended:
		if failure != wire.Stopped {
			t.Errorf("the request ended with kind %d", failure)
		}
	case <-time.After(10 * time.Second):
		t.Error("the waiter hangs")
	}
}

func TestThreadStaysNearItsNICAndWithinItsMask(t *testing.T) {
	set := func(cpus ...int) (s unix.CPUSet) {
		for _, cpu := range cpus {
			s.Set(cpu)
		}
		return s
	}
	allowed := set(0, 1, 2, 3)
	for _, c := range []struct {
		near []int
		want unix.CPUSet
	}{{[]int{2, 3, 4, 5}, set(2, 3)}, {[]int{3, 4}, allowed}, {[]int{8, 9}, allowed}, {nil, allowed}} {
		if got := narrow(allowed, c.near); got != c.want {
			t.Errorf("near %v: got %v", c.near, got[0])
		}
	}
}

func TestMailboxHasCacheLinesOfItsOwn(t *testing.T) {
	for range 100 {
		m, err := newMailbox()
		if err != nil {
			t.Fatal(err)
		}
		if at, size := uintptr(unsafe.Pointer(m)), unsafe.Sizeof(*m); at%64 != 0 || size%64 != 0 {
			t.Fatalf("%d bytes at %#x", size, at)
		}
		if _, err := m.close(); err != nil {
			t.Fatal(err)
		}
	}
}

// dozer has no descriptor to block on, and awaits nothing.
type dozer struct {
	*echo
	dozes atomic.Int64
}

func (w *dozer) Arm(fds []int) ([]int, transport.Rest) {
	w.dozes.Add(1)
	return fds, transport.Doze
}

// A slow machine only lowers the count.
func TestThreadThatAwaitsNothingWakesSeldom(t *testing.T) {
	e, plain := start(t, config.ProgressAuto)
	w := &dozer{echo: plain}
	e.Dispatcher().Schedule(func() { e.SetWorker(w) })
	for w.dozes.Load() == 0 {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(time.Second)
	began, before := time.Now(), w.dozes.Load()
	time.Sleep(500 * time.Millisecond)
	dozes, elapsed := w.dozes.Load()-before, time.Since(began)
	if dozes > 2+int64(elapsed/(100*time.Millisecond)) {
		t.Errorf("the thread woke %d times in %v", dozes, elapsed)
	}
	for last := w.dozes.Load(); w.dozes.Load() == last; { // it must not sleep for good
		time.Sleep(10 * time.Millisecond)
	}
}
