package rendezvous

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/weft/weft/internal/base/record"
)

func TestOnlyACallWithTheSecretIsAnswered(t *testing.T) {
	type greeting struct {
		Credential
		Text string
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var answering sync.WaitGroup
	answering.Go(func() {
		Answer(ctx, listener, "ours", func(stream net.Conn, g greeting) bool {
			_ = record.Write(stream, g.Text) // the caller checks
			return false
		})
	})
	// A stranger that says nothing holds up neither the calls nor the end.
	silent, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()

	member := Member{Address: record.Text(listener.Addr().String())}
	for secret, want := range map[string]error{"ours": nil, "theirs": io.EOF, "": io.EOF} {
		stream, err := member.Call(ctx, 0, greeting{Credential{secret}, "hello"})
		if err != nil {
			t.Fatal(err)
		}
		if echo, err := record.Read[string](stream, record.Small); !errors.Is(err, want) || err == nil && echo != "hello" {
			t.Errorf("with the secret %q: got %q, %v", secret, echo, err)
		}
		_ = stream.Close()
	}
	stop()
	_ = listener.Close()
	answering.Wait()
}
