package endpoint_test

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"go.uber.org/goleak"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/endpoint"
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
	"github.com/weft/weft/supervisor"
)

// These tests run the whole tree, on real libfabric over loopback.
func TestMain(m *testing.M) {
	config.Publish("FI_TCP_IFACE", "lo")
	config.Publish("FI_NET_IFACE", "lo")
	goleak.VerifyTestMain(m)
}

// patience bounds what should be quick, generously.
const patience = 30 * time.Second

type rig struct {
	testing.TB
	settings config.Settings
	mu       sync.Mutex
	log      bytes.Buffer
}

func newRig(t testing.TB) *rig {
	t.Cleanup(func() {
		if ledger := fabric.Ledger(); !ledger.Empty() || actors.Live() != 0 {
			t.Errorf("left behind: %d actors, %v", actors.Live(), ledger)
		}
	})
	return &rig{TB: t, settings: config.Default()}
}

func eachProtocol(t *testing.T, test func(*rig)) {
	for _, protocol := range []config.Protocol{config.ProtocolRDMA, config.ProtocolSendRecv} {
		t.Run(protocol.String(), func(t *testing.T) {
			r := newRig(t)
			r.settings.Protocol = protocol
			test(r)
		})
	}
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(line)
}

// logged counts how often a text is in the log.
func (r *rig) logged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.log.String(), text)
}

func (r *rig) ok(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) start() *supervisor.Runtime {
	rt, err := supervisor.Start(supervisor.Options{Settings: r.settings, Log: slog.New(slog.NewTextHandler(r, nil))})
	r.ok(err)
	r.Cleanup(func() {
		if err := rt.Stop(); err != nil {
			r.Error(err)
		}
		if r.Failed() {
			r.Log(r.log.String())
		}
	})
	return rt
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("never happened: %s", what)
		}
	}
}

// end is a connection with a registered buffer and one request.
type end struct {
	*endpoint.Conn
	memory  []byte
	region  *endpoint.Region
	request *flow.Request
}

func (r *rig) connect(from, to *supervisor.Runtime, device, size int) (out, in *end) {
	r.Helper()
	l, err := to.Listen(0, device)
	r.ok(err)
	defer l.Close()
	dialled, err := from.Dial(0, device, l.Handle(), endpoint.DialOptions{})
	r.ok(err)
	var accepted *endpoint.Conn
	r.eventually("accept", func() bool { accepted, err = l.Accept(); return accepted != nil || err != nil })
	r.ok(err)
	r.eventually("connect", func() (established bool) { established, err = dialled.Established(); return established || err != nil })
	r.ok(err)
	return r.equip(dialled, size), r.equip(accepted, size)
}

func (r *rig) equip(c *endpoint.Conn, size int) *end {
	memory, err := fabric.AllocPages(size)
	r.ok(err)
	e := &end{Conn: c, memory: memory, request: progress.NewRequest()}
	e.region, err = c.Register(span(memory))
	r.ok(err)
	r.Cleanup(func() {
		e.region.Release()
		c.Close()
		progress.FreeRequest(e.request)
		fabric.FreePages(memory)
	})
	return e
}

func span(memory []byte) endpoint.Memory {
	return endpoint.Memory{Addr: uintptr(unsafe.Pointer(&memory[0])), Size: uintptr(len(memory))}
}

func (e *end) post(op flow.Op, memory []byte, region *endpoint.Region) {
	e.request.Connection, e.request.Op, e.request.Count = e.ID(), op, 1
	e.request.Buffers[0] = flow.Buffer{Data: unsafe.Pointer(&memory[0]), Size: uint64(len(memory)), Region: region.ID()}
	e.Engine().Post(e.request)
}

func (r *rig) wait(e *end) wire.Kind {
	r.Helper()
	late := make(chan struct{})
	defer time.AfterFunc(patience, func() { close(late) }).Stop()
	if progress.Wait(late, progress.Pending{Engine: e.Engine(), Request: e.request}) < 0 {
		r.Fatal("a request hangs")
	}
	_, failure := e.request.Result()
	return failure
}

// transfer sends size random bytes and checks them. It calls during once both ends have posted.
func (r *rig) transfer(out, in *end, size int, during func()) {
	r.Helper()
	_, _ = rand.NewChaCha8([32]byte{byte(size), in.memory[0]}).Read(out.memory[:size])
	in.post(flow.Recv, in.memory, in.region)
	out.post(flow.Send, out.memory[:size], out.region)
	if during != nil {
		during()
	}
	if sent, received := r.wait(out), r.wait(in); sent != 0 || received != 0 {
		r.Fatalf("send: %v; receive: %v", out.Err(), in.Err())
	}
	if got := in.memory[:in.request.Buffers[0].Size]; !bytes.Equal(got, out.memory[:size]) {
		r.Fatalf("%d bytes arrived for %d, or wrong ones", len(got), size)
	}
}

func kindOf(err error) wire.Kind {
	if failure, ok := errors.AsType[*wire.Error](err); ok {
		return failure.Kind
	}
	return 0
}
