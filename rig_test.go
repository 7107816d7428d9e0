package weft_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/tests/jobtest"
)

func TestMain(m *testing.M) { jobtest.Main(m, echoProcess) }

var quiet = weft.WithLogger(slog.New(slog.DiscardHandler))

// echoProcess dials an address, and returns every message until the peer closes.
func echoProcess() {
	ctx := context.Background()
	rt, err := weft.Open(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer rt.Close()
	if os.Args[1] == "put" {
		putProcess(ctx, rt)
		return
	}
	if len(os.Args) > 2 {
		askOnce(ctx, rt)
		return
	}
	conn, err := rt.Dial(ctx, os.Args[1])
	for errors.Is(err, syscall.ECONNREFUSED) {
		time.Sleep(10 * time.Millisecond)
		conn, err = rt.Dial(ctx, os.Args[1])
	}
	if err == nil {
		fmt.Println("connected over", conn.Device().Provider)
	}
	for err == nil {
		var m weft.Message
		if m, err = conn.RecvMessage(ctx, weft.AnyTag); err == nil {
			err = conn.Send(ctx, m.Tag, m.Data)
		}
	}
	if !errors.Is(err, weft.ErrPeerClosed) {
		log.Fatal(err)
	}
}

// askOnce listens for an echoProcess, and has it return one message.
func askOnce(ctx context.Context, rt *weft.Runtime) {
	listener, err := rt.Listen(ctx, os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	conn, err := listener.Accept(ctx)
	if err != nil {
		log.Fatal(err)
	}
	data := randomBytes(large)
	sent := conn.StartSend(1, data)
	m, err := conn.RecvMessage(ctx, 1)
	if _, sendErr := sent.Wait(ctx); err != nil || sendErr != nil || string(m.Data) != string(data) {
		log.Fatal("the message did not come back whole: ", err, sendErr)
	}
}

// A rig is two runtimes, one of which listens.
type rig struct {
	*testing.T
	ctx            context.Context
	client, server *weft.Runtime
	listener       *weft.Listener
}

func newRig(t *testing.T, opts ...weft.Option) rig {
	ctx, cancel := context.WithTimeout(t.Context(), jobtest.Patience)
	t.Cleanup(cancel)
	r := rig{T: t, ctx: ctx}
	r.client, r.server = r.open(opts...), r.open(opts...)
	var err error
	r.listener, err = r.server.Listen(ctx, "127.0.0.1:0", connOptions()...)
	r.must(err)
	return r
}

// onEachProvider runs a test over the shared memory that weft chooses, over libfabric's, and over TCP.
func onEachProvider(t *testing.T, test func(rig), opts ...weft.Option) {
	for _, provider := range []string{"", "shm", "tcp"} {
		t.Run(cmp.Or(provider, "memory"), func(t *testing.T) { test(newRig(t, append(opts, weft.WithProvider(provider))...)) })
	}
}

// within shortens the rig's patience.
func (r rig) within(limit time.Duration) rig {
	ctx, cancel := context.WithTimeout(r.ctx, limit)
	r.Cleanup(cancel)
	r.ctx = ctx
	return r
}

func (r rig) open(opts ...weft.Option) *weft.Runtime {
	rt, err := weft.Open(r.ctx, append([]weft.Option{quiet}, opts...)...)
	r.must(err)
	r.Cleanup(func() { r.must(rt.Close()) })
	return rt
}

func (r rig) connect() (client, server *weft.Conn) {
	r.Helper()
	client, err := r.client.Dial(r.ctx, r.listener.Addr().String(), connOptions()...)
	r.must(err)
	server, err = r.listener.Accept(r.ctx)
	r.must(err)
	return client, server
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) wait(request *weft.Request) int {
	r.Helper()
	n, err := request.Wait(r.ctx)
	r.must(err)
	return n
}

func (r rig) is(err, want error) {
	r.Helper()
	if !errors.Is(err, want) {
		r.Fatalf("got %v, want %v", err, want)
	}
}

// works checks that a message of some size gets from one end to the other.
func (r rig) works(from, to *weft.Conn, size int) {
	r.Helper()
	data := randomBytes(size)
	sent := from.StartSend(77, data)
	m, err := to.RecvMessage(r.ctx, 77)
	r.must(err)
	if n := r.wait(sent); n != size || string(m.Data) != string(data) {
		r.Fatalf("a message of %d bytes arrived changed, with %d", size, len(m.Data))
	}
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}
