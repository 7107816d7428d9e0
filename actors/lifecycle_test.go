package actors

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var errBroken = errors.New("broken")

func TestStopIsOrdered(t *testing.T) {
	j := new(journal)
	root := Spawn(system, "root", &puppet{name: "root", journal: j, childStopped: func(_ *Context, m ChildStopped) {
		j.add("root saw " + m.Ref.Name())
	}})
	late := mustSpawn(t, root, &puppet{name: "late", journal: j}, SpawnOptions{Rank: 5})
	mustSpawn(t, late, &puppet{name: "grandchild", journal: j}, SpawnOptions{Rank: -9})
	mustSpawn(t, root, &puppet{name: "early", journal: j}, SpawnOptions{Rank: -1})
	root.Tell(func(*Context) { j.add("queued") })
	root.Stop()
	stopAndWait(t, root)
	root.Tell(func(*Context) { j.add("too late") })
	j.expect(t, "queued", "drain early", "release early", "root saw early",
		"drain grandchild", "release grandchild", "drain late", "release late", "root saw late", "drain root", "release root")
	if err := root.Err(); err != nil {
		t.Errorf("a plain stop ended with %v", err)
	}
}

func TestSiblingsDrainTogetherAndStillReceive(t *testing.T) {
	root := Spawn(system, "root", &puppet{})
	draining := make(chan struct{}, 2)
	lingers := func(*Context) { draining <- struct{}{} }
	a, b := mustSpawn(t, root, &puppet{drain: lingers}, SpawnOptions{}), mustSpawn(t, root, &puppet{drain: lingers}, SpawnOptions{})
	root.Stop()
	await(t, draining)
	await(t, draining)
	if _, err := spawnUnder(root, &puppet{}, SpawnOptions{}); !errors.Is(err, ErrStopped) {
		t.Errorf("spawning while stopping gave %v", err)
	}
	a.Tell((*Context).Finish)
	b.Tell((*Context).Finish)
	await(t, root.Done())
}

func TestEveryEndDrainsAndReleasesOnce(t *testing.T) {
	explode := func(*Context) { panic(errBroken) }
	for name, c := range map[string]struct {
		puppet
		end func(*Ref)
	}{
		"Context.Fail":     {end: func(r *Ref) { r.Tell(func(c *Context) { c.Fail(errBroken); c.Fail(errors.New("later")) }) }},
		"Ref.Fail":         {end: func(r *Ref) { r.Fail(errBroken) }},
		"panic in Started": {puppet{started: explode}, func(*Ref) {}},
		"panic in Receive": {end: func(r *Ref) { r.Tell(explode) }},
		"panic in Drain":   {puppet{drain: explode}, (*Ref).Stop},
		"panic in Release": {puppet{release: func(error) { panic(errBroken) }}, (*Ref).Stop},
		"panic while draining": {puppet{drain: func(*Context) {}}, func(r *Ref) {
			r.Fail(errors.New("earlier"))
			r.Tell(explode)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			j := new(journal)
			reports := make(chan ChildStopped, 2)
			root := Spawn(system, "root", &puppet{childStopped: func(_ *Context, m ChildStopped) { reports <- m }})
			c.name, c.journal = "it", j
			child := mustSpawn(t, root, &c.puppet, SpawnOptions{})
			c.end(child)
			await(t, child.Done())
			stopAndWait(t, root)
			j.expect(t, "drain it", "release it")
			if report := <-reports; report.Ref != child || !errors.Is(report.Err, errBroken) || !errors.Is(child.Err(), errBroken) || len(reports) > 0 {
				t.Errorf("the parent heard %+v, and Err is %v", report, child.Err())
			}
			p, panicked := errors.AsType[*PanicError](child.Err())
			if panicked != strings.HasPrefix(name, "panic") || panicked && !strings.Contains(string(p.Stack), "lifecycle_test.go") {
				t.Errorf("ended with %#v", child.Err())
			}
			if root.Err() != nil {
				t.Errorf("the parent failed too: %v", root.Err())
			}
		})
	}
}

func TestEarlyFinishStillStopsInOrder(t *testing.T) {
	j := new(journal)
	root := Spawn(system, "root", &puppet{name: "root", journal: j, drain: func(*Context) {}})
	mustSpawn(t, root, &puppet{name: "child", journal: j}, SpawnOptions{})
	root.Tell((*Context).Finish)
	await(t, root.Done())
	j.expect(t, "drain child", "release child", "drain root", "release root")
}

// Random trees, in which anything may panic, are stopped from several places at once.
func TestRandomTreesUnwindChildrenFirst(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		risky := func() func() {
			if random.IntN(6) == 0 {
				return func() { panic("on purpose") }
			}
			return func() {}
		}
		type node struct {
			ref                      *Ref
			children, drains, closes atomic.Int32
		}
		var nodes []*node
		for len(nodes) < 30 {
			n, parent := new(node), new(node)
			inDrain, inRelease, inReport := risky(), risky(), risky()
			p := &puppet{
				childStopped: func(*Context, ChildStopped) { inReport() },
				drain: func(c *Context) {
					if n.drains.Add(1); n.children.Load() != 0 {
						t.Errorf("seed %d: drained before its children were released", seed)
					}
					inDrain()
					c.Finish()
				},
				release: func(error) { n.closes.Add(1); parent.children.Add(-1); inRelease() },
			}
			if len(nodes) == 0 {
				n.ref = Spawn(system, "root", p)
			} else {
				parent = nodes[random.IntN(len(nodes))]
				parent.children.Add(1)
				n.ref = mustSpawn(t, parent.ref, p, SpawnOptions{Rank: random.IntN(3)})
			}
			nodes = append(nodes, n)
		}
		var group sync.WaitGroup
		for range 6 {
			victim, act := nodes[random.IntN(len(nodes))].ref, risky()
			group.Go(func() { victim.Tell(func(*Context) { act() }); victim.Stop() })
		}
		stopAndWait(t, nodes[0].ref)
		group.Wait()
		for i, n := range nodes {
			if n.drains.Load() != 1 || n.closes.Load() != 1 {
				t.Errorf("seed %d: actor %d drained %d times and was released %d", seed, i, n.drains.Load(), n.closes.Load())
			}
		}
	}
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// runPinned starts a parent whose children run only when settle is called.
func runPinned(children int) (root, parent *Ref, settle func()) {
	pinned := NewPinned(func() {})
	root = Spawn(system, "root", &puppet{})
	parent, _ = spawnUnder(root, &puppet{started: func(c *Context) {
		child := new(puppet)
		for range children {
			_, _ = c.Spawn("connection", child, SpawnOptions{})
		}
	}}, SpawnOptions{Dispatcher: pinned})
	return root, parent, func() {
		for pinned.Pending() {
			pinned.Run()
		}
	}
}

func TestManyChildrenAreSmallAndLeaveNothing(t *testing.T) {
	const children, mostBytes = 20_000, 2048
	live, heap := Live(), heapInUse()
	root, parent, settle := runPinned(children)
	if Live() != live+2 {
		t.Fatal("a pinned actor ran before Run")
	}
	settle()
	if n := Live() - live; n != children+2 {
		t.Errorf("%d actors are live", n)
	}
	each := (heapInUse() - heap) / children
	if t.Logf("an idle actor takes %d bytes", each); each > mostBytes {
		t.Errorf("that is more than %d", mostBytes)
	}
	parent.Stop()
	settle()
	await(t, parent.Done())
	if _, registered := system.ProcessRegistry.GetLocal(parent.pid.Load().Id); registered {
		t.Error("protoactor still knows the parent")
	}
	stopAndWait(t, root)
	if Live() != live {
		t.Errorf("%d actors are left", Live()-live)
	}
}

func BenchmarkSpawnAndStop(b *testing.B) {
	for _, children := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(children), func(b *testing.B) {
			for b.Loop() {
				root, parent, settle := runPinned(children)
				parent.Stop()
				settle()
				root.Stop()
				<-root.Done()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*children), "ns/child")
		})
	}
}
