package actors

import (
	"errors"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestPinnedActorsShareOneThread(t *testing.T) {
	wake, thread, quit := make(chan struct{}, 1), make(chan int), make(chan struct{})
	pinned := NewPinned(func() {
		select {
		case wake <- struct{}{}:
		default:
		}
	})
	go func() {
		runtime.LockOSThread()
		thread <- unix.Gettid()
		for {
			select {
			case <-wake:
				pinned.Run()
			case <-quit:
				return
			}
		}
	}()
	defer close(quit)
	want := <-thread

	root := Spawn(system, "root", &puppet{})
	defer stopAndWait(t, root)
	parent := mustSpawn(t, root, &puppet{}, SpawnOptions{Dispatcher: pinned})
	child := mustSpawn(t, parent, &puppet{}, SpawnOptions{})
	for range 200 {
		for _, r := range []*Ref{parent, child} {
			got, err := Ask(r, patience, func(r Reply[int]) Message { return func(*Context) { r.Send(unix.Gettid(), nil) } })
			if got != want || err != nil {
				t.Fatalf("ran on thread %d, not %d: %v", got, want, err)
			}
		}
	}
}

func TestAskEndsAtTheDeadline(t *testing.T) {
	silent := Spawn(system, "silent", &puppet{})
	defer stopAndWait(t, silent)
	var reply Reply[int]
	_, err := Ask(silent, time.Millisecond, func(r Reply[int]) Message { reply = r; return nil })
	if !errors.Is(err, ErrTimeout) {
		t.Errorf("got %v", err)
	}
	if reply.Send(1, nil) || (Reply[int]{}).Send(1, nil) {
		t.Error("an answer that nobody heard was reported as taken")
	}
}

func TestAskEndsWithTheActor(t *testing.T) {
	doomed := Spawn(system, "doomed", &puppet{})
	for range 2 { // as it dies, and once it is dead
		_, err := Ask(doomed, patience, func(Reply[int]) Message { return func(*Context) { panic(errBroken) } })
		if !errors.Is(err, ErrStopped) || !errors.Is(err, errBroken) {
			t.Errorf("got %v", err)
		}
	}
}

func TestLastAnswerIsNotLost(t *testing.T) {
	for range 500 {
		got, err := Ask(Spawn(system, "brief", &puppet{}), patience, func(r Reply[int]) Message {
			return func(c *Context) { r.Send(7, nil); r.Send(8, nil); c.Finish() }
		})
		if got != 7 || err != nil {
			t.Fatalf("got %d, %v", got, err)
		}
	}
}

func TestUndoRunsEveryStepOnceNewestFirst(t *testing.T) {
	var undo Undo
	j := new(journal)
	undo.Push(func() error { j.add("first"); return nil })
	undo.Push(func() error { j.add("second"); panic("on purpose") })
	undo.Push(func() error { j.add("third"); return errBroken })
	err := undo.Unwind()
	if _, panicked := errors.AsType[*PanicError](err); !panicked || !errors.Is(err, errBroken) {
		t.Errorf("got %v", err)
	}
	if err := undo.Unwind(); err != nil {
		t.Errorf("unwinding again gave %v", err)
	}
	j.expect(t, "third", "second", "first")
}

func TestBackoffDoublesGivesUpAndForgets(t *testing.T) {
	b := Backoff{Max: 100 * time.Millisecond}
	for _, step := range []struct{ second, milliseconds int64 }{
		{0, 10}, {1, 20}, {2, 40}, {3, 80}, {4, 100}, {5, 0}, {59, 0}, {62, 40}, {200, 10},
	} {
		delay, ok := b.Next(time.Unix(step.second, 0))
		if delay.Milliseconds() != step.milliseconds || ok != (step.milliseconds > 0) {
			t.Errorf("at %d s: %v, %v; want %d ms", step.second, delay, ok, step.milliseconds)
		}
	}
}
