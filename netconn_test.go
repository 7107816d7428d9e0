package weft_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/weft/weft"
)

func (r rig) streams() (client, server net.Conn) {
	a, b := r.connect()
	client, server = weft.NetConn(a), weft.NetConn(b)
	r.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

func TestNetConnBehavesAsPackageNetAsks(t *testing.T) {
	for name, provider := range map[string]string{"memory": "", "tcp": "tcp"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // it mostly waits, for deadlines
			r := newRig(t, weft.WithProvider(provider))
			nettest.TestConn(t, func() (_, _ net.Conn, stop func(), _ error) {
				client, server := r.streams()
				return client, server, func() { _, _ = client.Close(), server.Close() }, nil
			})
		})
	}
}

func TestWritesThatTimeOutLoseAndRepeatNothing(t *testing.T) {
	r := newRig(t)
	client, server := r.streams()
	data := randomBytes(4 << 20)
	r.must(client.SetWriteDeadline(time.Now().Add(50 * time.Millisecond)))
	n, err := client.Write(data)
	r.is(err, os.ErrDeadlineExceeded)
	r.must(client.SetWriteDeadline(time.Time{}))
	go func() {
		defer client.Close()
		if _, err := client.Write(data[n:]); err != nil {
			t.Error(err)
		}
	}()
	if got, err := io.ReadAll(server); err != nil || !bytes.Equal(got, data) {
		t.Fatalf("read %d bytes of %d: %v", len(got), len(data), err)
	}
}

func TestAStreamCutShortDoesNotEndCleanly(t *testing.T) {
	t.Parallel() // it mostly waits, for Close to give up
	r := newRig(t)
	client, server := r.streams()
	r.must(client.SetWriteDeadline(time.Now().Add(time.Second)))
	n, err := client.Write(randomBytes(4 << 20))
	r.is(err, os.ErrDeadlineExceeded)
	r.must(client.Close())
	got, err := io.ReadAll(server)
	if len(got) != n {
		r.is(err, io.ErrUnexpectedEOF)
	}

	// So does one whose connection is closed from under it.
	a, b := r.connect()
	server = weft.NetConn(b)
	defer server.Close()
	r.must(a.Close())
	_, err = io.ReadAll(server)
	r.is(err, io.ErrUnexpectedEOF)
}

func TestWhatWasWrittenOutlivesTheWriter(t *testing.T) {
	onEachProvider(t, func(r rig) {
		client, server := r.streams()
		data := randomBytes(300 << 10)
		for _, part := range [][]byte{data[:290<<10], data[290<<10 : 295<<10], data[295<<10 : 299<<10], data[299<<10:]} {
			_, err := client.Write(part)
			r.must(err)
		}
		r.must(client.Close())
		r.must(r.client.Close())
		if got, err := io.ReadAll(server); err != nil || !bytes.Equal(got, data) {
			r.Fatalf("read %d bytes of %d: %v", len(got), len(data), err)
		}
		_, err := client.Read(data)
		r.is(err, net.ErrClosed)
	})
}

func TestHTTPRunsOverWeft(t *testing.T) {
	r := newRig(t)
	server := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		fmt.Fprintf(w, "%v %s", request.Context().Value(http.LocalAddrContextKey), body)
	})}
	served := make(chan error)
	go func() { served <- server.Serve(weft.NetListener(r.listener)) }()
	client := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
		conn, err := r.client.Dial(ctx, address)
		if err != nil {
			return nil, err
		}
		return weft.NetConn(conn), nil
	}}}
	defer client.CloseIdleConnections()
	for _, size := range []int{0, 10, 3 << 20} {
		address, body := r.listener.Addr().String(), randomBytes(size)
		response, err := client.Post("http://"+address, "", bytes.NewReader(body))
		r.must(err)
		got, err := io.ReadAll(response.Body)
		r.must(err)
		if r.must(response.Body.Close()); string(got) != address+" "+string(body) {
			t.Errorf("a body of %d bytes came back changed", size)
		}
	}
	r.must(server.Shutdown(r.ctx))
	r.is(<-served, http.ErrServerClosed)
	_, err := weft.NetListener(r.listener).Accept()
	r.is(err, net.ErrClosed)
}
