package fabric

import (
	"errors"
	"io"
	"os"
	"testing"
	"time"
	"unsafe"
)

const patience = 20 * time.Second

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// owned closes a handle when the test ends, newest first.
func owned[T io.Closer](handle T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		must(handle, err)(t)
		t.Cleanup(func() {
			if err := handle.Close(); err != nil {
				t.Error(err)
			}
		})
		return handle
	}
}

func providerIsChosen() bool {
	return os.Getenv("FI_PROVIDER") != "" || os.Getenv("STRICT_PROFILE") != ""
}

// onOrdinaryLibfabric skips a test that names its providers, when the environment hides them.
func onOrdinaryLibfabric(t *testing.T) {
	t.Helper()
	if providerIsChosen() {
		t.Skip("the environment chooses the provider")
	}
}

// onEachProvider runs a test of endpoints on shm, or on the provider that the environment
// chooses. TCP and verbs have connections instead, which package msg's tests cover.
func onEachProvider(t *testing.T, test func(*testing.T, *NIC)) { onProviders(t, test, "shm") }

func onProviders(t *testing.T, test func(*testing.T, *NIC), names ...string) {
	if providerIsChosen() {
		names = []string{""}
	}
	for _, name := range names {
		nic := must(Discover(Query{Provider: name}))(t).NICs[0]
		t.Run(nic.Provider, func(t *testing.T) { test(t, nic) })
	}
}

func openDescriptors(t *testing.T) int {
	t.Helper()
	return len(must(os.ReadDir("/proc/self/fd"))(t))
}

// node is an endpoint with everything that it needs, and a registered buffer.
type node struct {
	t      testing.TB
	fabric *Fabric
	domain *Domain
	av     *AV
	cq     *CQ
	ep     *Endpoint
	memory []byte
	mr     *MR
	peer   *node
	to     Addr
	done   []Completion
}

func newNode(t testing.TB, nic *NIC, role Role) *node {
	t.Helper()
	if err := nic.Traits.allow(EndpointOptions{Role: role}); err != nil {
		t.Skip(err)
	}
	n := &node{t: t, memory: must(AllocPages(1 << 20))(t)}
	t.Cleanup(func() { FreePages(n.memory) })
	n.fabric = owned(nic.Open())(t)
	n.domain = owned(n.fabric.OpenDomain())(t)
	n.av = owned(n.domain.OpenAV())(t)
	n.cq = owned(n.domain.OpenCQ(256))(t)
	n.ep = owned(n.domain.OpenEndpoint(n.av, n.cq, EndpointOptions{Role: role, Ops: 8}))(t)
	n.mr = must(n.domain.Register(Memory{Start: n.address(0), Size: uintptr(len(n.memory))}, 7, n.ep))(t)
	t.Cleanup(n.close)
	return n
}

// close closes everything in the provider's order.
func (n *node) close() {
	handles := []io.Closer{n.ep, n.mr, n.cq, n.av, n.domain, n.fabric}
	if n.domain.nic.Traits.EndpointMR {
		handles[0], handles[1] = n.mr, n.ep
	}
	for _, handle := range handles {
		if err := handle.Close(); err != nil {
			n.t.Error(err)
		}
	}
}

func newPair(t testing.TB, nic *NIC, role Role) (a, b *node) {
	t.Helper()
	return pair(newNode(t, nic, role), newNode(t, nic, role))
}

func pair(a, b *node) (*node, *node) {
	a.t.Helper()
	a.peer, a.to = b, must(a.av.Insert(b.ep.Name()))(a.t)
	b.peer, b.to = a, must(b.av.Insert(a.ep.Name()))(a.t)
	return a, b
}

func (n *node) address(offset int) uintptr { return uintptr(unsafe.Pointer(&n.memory[offset])) }

func (n *node) buffer(offset, size int) Buffer {
	return Buffer{Addr: unsafe.Pointer(&n.memory[offset]), Len: size, Desc: n.mr.Desc()}
}

// until drives both ends until the condition holds.
func (n *node) until(what string, condition func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(patience); !condition(); {
		for _, end := range [...]*node{n, n.peer} {
			done, err := end.cq.Read()
			if err != nil {
				n.t.Fatal(err)
			}
			end.done = append(end.done, done...)
		}
		if time.Now().After(deadline) {
			n.t.Fatalf("still waiting for %s", what)
		}
	}
}

func (n *node) post(call func() error) {
	n.t.Helper()
	n.until("room to post", func() bool {
		err := call()
		if err != nil && !errors.Is(err, ErrAgain) {
			n.t.Fatal(err)
		}
		return err == nil
	})
}

// next waits for the node's next completion.
func (n *node) next() Completion {
	n.t.Helper()
	n.until("a completion", func() bool { return len(n.done) > 0 })
	first := n.done[0]
	n.done = n.done[:copy(n.done, n.done[1:])]
	return first
}

// succeeds waits for the node's next completion, which must be op's.
func (n *node) succeeds(op int32) Completion {
	n.t.Helper()
	c := n.next()
	if c.Op != op || c.Err != 0 {
		n.t.Fatalf("got %+v, want op %d to succeed", c, op)
	}
	return c
}
