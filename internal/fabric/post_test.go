package fabric

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func fill(memory []byte) {
	_, _ = rand.NewChaCha8([32]byte{}).Read(memory)
}

func TestMessagesArrive(t *testing.T) {
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		a, b := newPair(t, nic, Frames)
		fill(a.memory)
		largest := int(min(16<<10, nic.Traits.MaxFrame))
		for _, size := range []int{1, nic.Traits.InjectSize, largest} {
			clear(b.memory)
			b.post(func() error { return b.ep.Recv(3, b.buffer(1, largest)) })
			if size <= nic.Traits.InjectSize {
				a.post(func() error { return a.ep.Inject(bytes.Clone(a.memory[:size]), a.to) })
			} else {
				a.post(func() error { return a.ep.Send(5, a.buffer(0, size), a.to) })
				a.succeeds(5)
			}
			if c := b.succeeds(3); c.Len != size || c.Remote || !bytes.Equal(b.memory[1:1+size], a.memory[:size]) {
				t.Fatalf("%d bytes arrived wrongly, as %+v", size, c)
			}
		}
	})
}

func TestTagsChooseTheReceive(t *testing.T) {
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		a, b := newPair(t, nic, Tagged)
		fill(a.memory)
		top := uint64(1) << (nic.Traits.TagBits - 1)
		sizes := []int{0, 100, int(min(300<<10, nic.Traits.MaxMessage))}
		for op, size := range sizes {
			b.post(func() error { return b.ep.RecvTagged(op, b.buffer(op*1000, size), top|uint64(op)) })
		}
		for op := len(sizes) - 1; op >= 0; op-- {
			size := sizes[op]
			a.post(func() error { return a.ep.SendTagged(op, a.buffer(0, size), a.to, top|uint64(op)) })
			a.succeeds(int32(op))
			if c := b.succeeds(int32(op)); c.Len != size || !bytes.Equal(b.memory[op*1000:][:size], a.memory[:size]) {
				t.Fatalf("%d bytes arrived wrongly, as %+v", size, c)
			}
		}
	})
}

func TestWritesLandAndReadBack(t *testing.T) {
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		a, b := newPair(t, nic, Writes)
		const at, back, data = 4099, 512 << 10, 0xfedcba98
		fill(a.memory[:back])
		remote, key := b.mr.Remote(b.address(at)), b.mr.Key()
		for _, size := range []int{0, 8, int(min(300<<10, nic.Traits.MaxWrite))} {
			op := int32(-1)
			if nic.Traits.RxCQData {
				op = 2
				b.post(func() error { return b.ep.Recv(2, b.buffer(0, 0)) })
			}
			a.post(func() error { return a.ep.Write(1, a.buffer(0, size), a.to, remote, key, data) })
			if c := a.succeeds(1); c.Remote {
				t.Fatalf("the writer saw %+v", c)
			}
			if c := b.succeeds(op); !c.Remote || c.Data != data || !bytes.Equal(b.memory[at:at+size], a.memory[:size]) {
				t.Fatalf("%d bytes landed wrongly, as %+v", size, c)
			}
		}
		a.post(func() error { return a.ep.Read(4, a.buffer(back, 64), a.to, remote, key) })
		a.succeeds(4)
		if !bytes.Equal(a.memory[back:back+64], a.memory[:64]) {
			t.Fatal("the read brought back other bytes")
		}
	})
}

// This is how GPU memory is flushed.
func TestAnEndpointReadsFromItself(t *testing.T) {
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		for _, role := range []Role{Writes, Tagged} {
			if nic.Traits.allow(EndpointOptions{Role: role}) != nil {
				continue
			}
			n := newNode(t, nic, role)
			n.peer, n.to = n, must(n.av.Insert(n.ep.Name()))(t)
			copy(n.memory, "weft")
			n.post(func() error { return n.ep.Read(0, n.buffer(64, 4), n.to, n.mr.Remote(n.address(0)), n.mr.Key()) })
			n.succeeds(0)
			if got := string(n.memory[64:68]); got != "weft" {
				t.Fatalf("role %d read %q", role, got)
			}
		}
	})
}

func TestAFailedOperationIsACompletion(t *testing.T) {
	onEachProvider(t, expectTruncation)
}

func expectTruncation(t *testing.T, nic *NIC) {
	a, b := newPair(t, nic, Frames)
	b.post(func() error { return b.ep.Recv(6, b.buffer(0, 4)) })
	a.post(func() error { return a.ep.Send(0, a.buffer(0, 16), a.to) })
	if c := b.next(); c.Op != 6 || c.Err != ErrTruncated {
		t.Fatalf("got %+v, want op 6 truncated", c)
	}
}

func TestPostingOutsideTheEndpointIsRefused(t *testing.T) {
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		a, _ := newPair(t, nic, Frames)
		for _, op := range []int{-1, 8} {
			if err := a.ep.Recv(op, a.buffer(0, 8)); !errors.Is(err, unix.EINVAL) {
				t.Errorf("op %d: %v", op, err)
			}
		}
		a.close()
		for _, err := range []error{a.ep.Send(0, a.buffer(0, 8), a.to), a.ep.Inject([]byte{1}, a.to)} {
			if !errors.Is(err, unix.EBADF) {
				t.Errorf("after Close: %v", err)
			}
		}
	})
}

func TestTheDataPathAllocatesNothing(t *testing.T) {
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		a, b := newPair(t, nic, Frames)
		allocations := testing.AllocsPerRun(100, func() {
			var packet [8]byte
			b.post(func() error { return b.ep.Recv(0, b.buffer(0, 8)) })
			a.post(func() error { return a.ep.Inject(packet[:], a.to) })
			b.next()
			if !errors.Is(posted(-11), ErrAgain) {
				t.Fatal("-11 is not ErrAgain")
			}
		})
		if allocations != 0 {
			t.Fatalf("%v allocations for each message", allocations)
		}
	})
}

func TestTheDescriptorIsQuietUntilAMessageComes(t *testing.T) {
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		a, b := newPair(t, nic, Frames)
		if b.cq.FD() < 0 {
			if nic.TCP() || b.cq.TryWait() {
				t.Fatal("there is no descriptor to block on")
			}
			return
		}
		readable := func(wait time.Duration) bool {
			for {
				n, err := unix.Poll([]unix.PollFd{{Fd: int32(b.cq.FD()), Events: unix.POLLIN}}, int(wait.Milliseconds()))
				if !errors.Is(err, unix.EINTR) {
					return must(n, err)(t) > 0
				}
			}
		}
		for round := range 3 {
			b.post(func() error { return b.ep.Recv(0, b.buffer(0, 8)) })
			b.until("a quiet descriptor", func() bool { return b.cq.TryWait() && !readable(10*time.Millisecond) })
			a.post(func() error { return a.ep.Inject([]byte{1}, a.to) })
			if round > 0 && !nic.Traits.Pins && !readable(patience) { // the first round connects, which drives b too
				t.Fatal("the message did not wake the descriptor")
			}
			b.succeeds(0)
		}
	})
}

func BenchmarkPingPong(b *testing.B) {
	for _, name := range []string{"shm"} {
		nic := must(Discover(Query{Provider: name}))(b).NICs[0]
		b.Run(nic.Provider, func(b *testing.B) {
			from, to := newPair(b, nic, Frames)
			for b.Loop() {
				to.post(func() error { return to.ep.Recv(0, to.buffer(0, 64)) })
				from.post(func() error { return from.ep.Inject(from.memory[:32], from.to) })
				to.next()
				from, to = to, from
			}
		})
	}
}
