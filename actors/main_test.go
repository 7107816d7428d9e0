package actors

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

const patience = 30 * time.Second

var system = NewSystem(nil)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.Cleanup(func(status int) {
		if n := Live(); n != 0 {
			fmt.Fprintln(os.Stderr, n, "actors were never released")
			status = 1
		}
		os.Exit(status)
	}))
}

// A journal records what actors did, in order.
type journal struct {
	mu      sync.Mutex
	entries []string
}

func (j *journal) add(entry string) {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

func (j *journal) expect(t *testing.T, want ...string) {
	t.Helper()
	j.mu.Lock()
	defer j.mu.Unlock()
	if !slices.Equal(j.entries, want) {
		t.Errorf("got  %q\nwant %q", j.entries, want)
	}
}

// A puppet runs the functions that it is told, and its hooks.
type puppet struct {
	name    string
	journal *journal

	started      func(*Context)
	childStopped func(*Context, ChildStopped)
	drain        func(*Context) // nil: Finish
	release      func(error)
}

func (p *puppet) Receive(c *Context, msg Message) {
	switch msg := msg.(type) {
	case Started:
		if p.started != nil {
			p.started(c)
		}
	case ChildStopped:
		if p.childStopped != nil {
			p.childStopped(c, msg)
		}
	case func(*Context):
		msg(c)
	}
}

func (p *puppet) Drain(c *Context) {
	p.journal.add("drain " + p.name)
	if p.drain == nil {
		c.Finish()
	} else {
		p.drain(c)
	}
}

func (p *puppet) Release(cause error) {
	p.journal.add("release " + p.name)
	if p.release != nil {
		p.release(cause)
	}
}

func spawnUnder(parent *Ref, child *puppet, o SpawnOptions) (*Ref, error) {
	return Ask(parent, patience, func(r Reply[*Ref]) Message {
		return func(c *Context) { r.Send(c.Spawn(child.name, child, o)) }
	})
}

func mustSpawn(t *testing.T, parent *Ref, child *puppet, o SpawnOptions) *Ref {
	t.Helper()
	ref, err := spawnUnder(parent, child, o)
	if err != nil {
		t.Fatal(err)
	}
	return ref
}

func await(t *testing.T, event <-chan struct{}) {
	t.Helper()
	select {
	case <-event:
	case <-time.After(patience):
		t.Fatal("timed out")
	}
}

func stopAndWait(t *testing.T, r *Ref) {
	t.Helper()
	r.Stop()
	await(t, r.Done())
}
