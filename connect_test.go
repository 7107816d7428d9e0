package weft_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/tests/jobtest"
)

func TestOneLineSaysWhatWasChosenAndWhy(t *testing.T) {
	var log strings.Builder
	rt, err := weft.Open(t.Context(), weft.WithProvider("shm"), weft.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	if err == nil {
		err = rt.Close()
	}
	if err != nil || strings.Count(log.String(), "provider shm (as named), protocol ") != 1 {
		t.Errorf("%v:\n%s", err, &log)
	}
}

func TestSharedMemoryUnlessEitherEndChooses(t *testing.T) {
	r := newRig(t)
	for name, c := range map[string]struct {
		rt     *weft.Runtime
		opts   []weft.ConnOption
		shared bool
	}{
		"no choice":    {r.client, nil, true},
		"same runtime": {r.server, nil, true},
		"device":       {r.client, []weft.ConnOption{weft.OnDevice(0)}, false},
		"provider":     {r.open(weft.WithProvider(r.server.Devices()[0].Provider)), nil, false},
	} {
		client, err := c.rt.Dial(r.ctx, r.listener.Addr().String(), c.opts...)
		r.must(err)
		server, err := r.listener.Accept(r.ctx)
		if r.must(err); (server.Device().Provider == "memory") != c.shared {
			t.Errorf("%s: got %+v", name, server.Device())
		}
		r.works(client, server, large)
	}
}

func TestDeadPeerIsNamed(t *testing.T) {
	r := newRig(t, weft.WithPeerTimeout(time.Second))
	echo := jobtest.Start(t, nil, r.listener.Addr().String())
	conn, err := r.listener.Accept(r.ctx)
	r.must(err)
	r.works(conn, conn, 10)
	echo.Kill()
	_, err = conn.Recv(r.ctx, 1, nil)
	r.is(err, weft.ErrPeerLost)
	if peer, ok := errors.AsType[*weft.PeerError](err); !ok || !strings.Contains(peer.Peer, fmt.Sprint(echo.Process.Pid)) {
		t.Fatalf("%v does not name process %d", err, echo.Process.Pid)
	}
}

func TestTimeoutThatCannotBeKeptIsRefused(t *testing.T) {
	for _, timeout := range []time.Duration{-time.Second, 499 * time.Millisecond} {
		if _, err := weft.Open(t.Context(), weft.WithPeerTimeout(timeout)); err == nil || !strings.Contains(err.Error(), "at least 500ms") {
			t.Errorf("%v: got %v", timeout, err)
		}
	}
}

func TestDifferentProvidersAreAnErrorAtOnce(t *testing.T) {
	r := newRig(t, weft.WithProvider("tcp"))
	_, err := r.open(weft.WithProvider("shm")).Dial(r.ctx, r.listener.Addr().String())
	if err == nil || !strings.Contains(err.Error(), "FI_PROVIDER") {
		t.Fatalf("got %v", err)
	}
}

func TestForeignClientsHoldNobodyUp(t *testing.T) {
	r := newRig(t)
	for _, says := range []string{"", "GET / HTTP/1.1\r\n\r\n"} {
		stream, err := net.Dial("tcp", r.listener.Addr().String())
		r.must(err)
		defer stream.Close()
		_, err = io.WriteString(stream, says)
		r.must(err)
	}
	client, server := r.connect()
	r.must(r.listener.Close())
	_, err := r.listener.Accept(r.ctx)
	r.is(err, weft.ErrClosed)
	r.works(client, server, 10)
}

func TestDiallingASilentServerEndsWithTheContext(t *testing.T) {
	r := newRig(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	defer silent.Close()
	_, err = r.client.Dial(briefly(r, 50*time.Millisecond), silent.Addr().String())
	r.is(err, context.DeadlineExceeded)
}

func TestConnectOverAnyStream(t *testing.T) {
	r := newRig(t)
	near, far := net.Pipe()
	accepted := make(chan *weft.Conn)
	go func() {
		conn, err := r.server.Connect(r.ctx, far)
		if err != nil {
			t.Error(err)
		}
		accepted <- conn
	}()
	client, err := r.client.Connect(r.ctx, near)
	r.must(err)
	r.works(client, <-accepted, 10)
}

func TestBadChoicesAreNamed(t *testing.T) {
	r := newRig(t)
	if _, err := weft.Open(r.ctx, weft.WithProvider("nonesuch")); err == nil || !strings.Contains(err.Error(), "nonesuch") {
		t.Errorf("provider: %v", err)
	}
	if _, err := r.server.Listen(r.ctx, "127.0.0.1:0", weft.OnDevice(99)); err == nil || !strings.Contains(err.Error(), "no device 99") {
		t.Errorf("device: %v", err)
	}
}
