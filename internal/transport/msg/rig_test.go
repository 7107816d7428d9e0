package msg

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/ofi"
)

// The tests run on TCP over loopback, or on what FI_PROVIDER names.
func TestMain(m *testing.M) {
	for _, name := range []string{"FI_TCP_IFACE", "FI_NET_IFACE"} {
		if err := os.Setenv(name, "lo"); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(status int) {
		if state := fabric.Ledger(); !state.Empty() {
			fmt.Fprintln(os.Stderr, "ledger:", state)
			status = 1
		}
		os.Exit(status)
	}))
}

const patience = time.Minute

// rig drives several transports from the test's goroutine.
type rig struct {
	testing.TB
	nics []*fabric.NIC
	ends []*end
	bell int // an eventfd, which Wake rings
}

func newRig(t testing.TB) *rig {
	var query fabric.Query
	if os.Getenv("FI_PROVIDER") == "" {
		query.Provider = "tcp"
	}
	found, err := fabric.Discover(query)
	must(t, err)
	t.Cleanup(found.Close)
	bell, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Close(bell)) })
	return &rig{TB: t, nics: found.NICs, bell: bell}
}

func (r *rig) wake() {
	if _, err := unix.Write(r.bell, binary.NativeEndian.AppendUint64(nil, 1)); err != nil {
		r.Error(err)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// end is a transport, the domain that it needs, and a record of what it has reported.
type end struct {
	transport.Transport
	rig     *rig
	rail    *rail
	lease   *ofi.Lease
	handle  func([]fabric.Completion, error)
	regions []func()
	keys    uint64
	frozen  bool

	packets []string
	ended   map[uint32]outcome
	landed  map[uint32]uint32 // lengths, by data
}

type outcome struct {
	length int
	err    error
}

func (r *rig) open(tagged bool) *end {
	e := &end{rig: r, ended: make(map[uint32]outcome), landed: make(map[uint32]uint32)}
	nic := r.nics[len(r.ends)%len(r.nics)]
	f, err := nic.Open()
	must(r, err)
	domain, err := f.OpenDomain()
	must(r, err)
	e.lease = &ofi.Lease{Fabric: f, Domain: domain}
	e.Transport, err = Open(ofi.Config{Domain: e, NICs: []*fabric.NIC{nic}, Tagged: tagged, Wake: r.wake, Events: transport.Events{
		Received: func(_ int, packet []byte) { e.packets = append(e.packets, string(packet)) },
		Landed:   func(_ int, data, length uint32) { e.landed[data] += length },
		Ended: func(_ int, op uint32, length int, err error) {
			if _, twice := e.ended[op]; twice {
				r.Errorf("operation %d ended twice", op)
			}
			e.ended[op] = outcome{length, err}
		},
		Failed: func(err error) { r.Errorf("the transport failed: %v", err) },
		Log: func(level slog.Level, text string) {
			if r.Log(text); level >= slog.LevelWarn {
				r.Fail()
			}
		},
	}})
	must(r, err)
	e.rail = e.Transport.(*connections).rails[0]
	r.ends = append(r.ends, e)
	r.Cleanup(e.stop)
	return e
}

func (e *end) stop() {
	e.frozen = true
	must(e.rig, e.Close())
	for _, release := range e.regions {
		release()
	}
	e.regions = nil
	must(e.rig, e.lease.Domain.Close())
	must(e.rig, e.lease.Fabric.Close())
}

func (e *end) Lend(_ int, _ ofi.Cargo, completions int) (_ *ofi.Lease, err error) {
	e.lease.CQ, err = e.lease.Domain.OpenCQ(completions)
	return e.lease, err
}

func (e *end) TakeBack(lease *ofi.Lease) error { return lease.CQ.Close() }
func (e *end) Watch(_ *ofi.Lease, _ ofi.Cargo, handle func([]fabric.Completion, error)) {
	e.handle = handle
}
func (e *end) Unwatch(*ofi.Lease)                             { e.handle = nil }
func (e *end) Attach(*ofi.Lease, *fabric.Endpoint)            {}
func (e *end) Detach(_ int, closeEndpoint func() error) error { return closeEndpoint() }

func (e *end) RegisterPool(_ *ofi.Lease, _ *fabric.Endpoint, pool []byte) (fabric.Desc, func() error, error) {
	mr := e.register(pool)
	return mr.Desc(), mr.Close, nil
}

func (e *end) register(pages []byte) *fabric.MR {
	e.keys++
	mr, err := e.lease.Domain.Register(fabric.Memory{Start: uintptr(unsafe.Pointer(&pages[0])), Size: uintptr(len(pages))}, e.keys, nil)
	must(e.rig, err)
	return mr
}

// region is registered memory.
type region struct {
	bytes []byte
	mr    *fabric.MR
}

func (e *end) region(size int, fill byte) region {
	pages, err := fabric.AllocPages(size)
	must(e.rig, err)
	for i := range pages {
		pages[i] = fill
	}
	mr := e.register(pages)
	e.regions = append(e.regions, func() {
		must(e.rig, mr.Close())
		fabric.FreePages(pages)
	})
	return region{pages, mr}
}

func (m region) piece(op uint32, length int) transport.Piece {
	return transport.Piece{Op: op, Length: uint32(length), Data: unsafe.Pointer(&m.bytes[0]), Desc: uintptr(m.mr.Desc())}
}

func (m region) target() transport.Target {
	return transport.Target{Address: m.mr.Remote(uintptr(unsafe.Pointer(&m.bytes[0]))), Key: m.mr.Key()}
}

// peer is a link, and a record of what it has reported.
type peer struct {
	transport.Link
	disturbed int
	refused   error
}

func (p *peer) Disturbed()          { p.disturbed++ }
func (p *peer) Refused(cause error) { p.refused = cause }

func (e *end) link(address string) *peer {
	p := new(peer)
	p.Link = e.Link(0, address, p)
	return p
}

// pair returns two ends, and their links to each other, aimed.
func (r *rig) pair(tagged bool) (a, b *end, ab, ba *peer) {
	a, b = r.open(tagged), r.open(tagged)
	ab, ba = connect(a, b)
	return a, b, ab, ba
}

func connect(a, b *end) (ab, ba *peer) {
	ab, ba = a.link(b.rail.address), b.link(a.rail.address)
	ab.Aim(ba.Port().Address())
	ba.Aim(ab.Port().Address())
	return ab, ba
}

// until turns every end that is not frozen. Between turns it sleeps as a domain
// does, so work that no descriptor or timer announces makes it fail.
func (r *rig) until(what string, done func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); ; {
		_, _ = unix.Read(r.bell, make([]byte, 8)) // it fails if nobody has rung
		awake := slices.DeleteFunc(slices.Clone(r.ends), func(e *end) bool { return e.frozen })
		busy, dozing, fds := false, false, []int{r.bell}
		for _, e := range awake {
			batch, err := e.lease.CQ.Read()
			e.handle(batch, err)
			busy = e.Step() || len(batch) > 0 || busy
		}
		if done() {
			return
		}
		for _, e := range awake {
			var rest transport.Rest
			fds, rest = e.Arm(append(fds, e.lease.CQ.FD()))
			busy = !e.lease.CQ.TryWait() || rest == transport.Continue || busy
			dozing = rest == transport.Doze || dozing
		}
		if !busy {
			sleep(fds, dozing, deadline)
		}
		if time.Now().After(deadline) {
			for _, e := range r.ends {
				r.Logf("%d packets received, %d connections, %d of them unready", len(e.packets), len(e.rail.conns), len(e.rail.unready))
			}
			r.Fatalf("timed out until %s", what)
		}
	}
}

func sleep(fds []int, dozing bool, deadline time.Time) {
	var polled []unix.PollFd
	for _, fd := range fds {
		polled = append(polled, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	timeout := int(time.Until(deadline).Milliseconds()) + 1
	if dozing {
		timeout = 5
	}
	_, _ = unix.Poll(polled, max(timeout, 0)) // an interruption is one more turn
}

// deliver sends a packet and waits for it.
func (r *rig) deliver(from *peer, to *end, packet string) {
	r.Helper()
	must(r, from.Send([]byte(packet)))
	r.until("a packet arrives", func() bool { return len(to.packets) > 0 && to.packets[len(to.packets)-1] == packet })
}

func (r *rig) await(e *end, op uint32) outcome {
	r.Helper()
	r.until(fmt.Sprint("operation ", op, " ends"), func() bool {
		_, ok := e.ended[op]
		return ok
	})
	result := e.ended[op]
	delete(e.ended, op)
	return result
}

func (r *rig) replace(p *peer, closed func()) {
	r.Helper()
	old, reopened := p.Port().Address(), false
	p.Port().Replace(closed, func(err error) {
		must(r, err)
		reopened = true
	})
	r.until("the port reopens", func() bool { return reopened })
	if now := p.Port().Address(); now == "" || now == old {
		r.Fatalf("the port's address was %x, and is now %x", old, now)
	}
}
