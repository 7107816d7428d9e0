package collective

import (
	"errors"
	"log/slog"
	"net"
	"runtime"
	"testing"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/job/rendezvous"
)

// Rank 1 agrees to a link, and then drops its stream without a word.
func TestALinkCutShortIsPutDownToItsCause(t *testing.T) {
	for name, c := range map[string]struct {
		connects bool    // before it drops the stream
		fate     *answer // nil: it is dead
		rank     int
		kind     error
	}{
		"died while connecting":   {false, nil, 1, weft.ErrPeerLost},
		"left while connecting":   {false, &answer{Verdict: verdictGone}, 1, weft.ErrPeerClosed},
		"failed while connecting": {false, &answer{Verdict: verdictGone, Fault: &fault{Rank: 2, Lost: true}}, 2, weft.ErrPeerLost},
		"died once connected":     {true, nil, 1, weft.ErrPeerLost},
		"left once connected":     {true, &answer{Verdict: verdictGone}, 1, weft.ErrPeerClosed},
		"failed once connected":   {true, &answer{Verdict: verdictGone, Fault: &fault{Rank: 2, Lost: true}}, 2, weft.ErrPeerLost},
	} {
		t.Run(name, func(t *testing.T) {
			rt := must(weft.Open(t.Context(), weft.WithLogger(slog.New(slog.DiscardHandler))))
			defer rt.Close()
			listener := must(net.Listen("tcp", "127.0.0.1:0"))
			defer listener.Close()
			other := rendezvous.Member{Address: record.Text(listener.Addr().String())}
			g := newMesh(rt, nil, options{}).start(rendezvous.Table{Members: []rendezvous.Member{{}, other, {}}}, nil, 0)
			defer g.Close()

			reply := func(a answer) net.Conn {
				stream, err := listener.Accept()
				if err != nil {
					return nil
				}
				_, _ = record.Read[question](stream, record.Small)
				_ = record.Write(stream, a)
				return stream
			}
			go func() {
				stream := reply(answer{Verdict: verdictYes})
				if c.connects {
					_ = must(rt.Connect(t.Context(), stream)).Close()
				}
				if c.fate == nil {
					_ = listener.Close()
				}
				_ = stream.Close()
				for c.fate != nil && stream != nil {
					_ = stream.Close()
					stream = reply(*c.fate)
				}
			}()

			err := Recv(t.Context(), g, 1, make([]int, 1))
			if failed, ok := errors.AsType[*RankError](err); !ok || failed.Rank != c.rank || !errors.Is(err, c.kind) {
				t.Errorf("got %v, want rank %d and %v", err, c.rank, c.kind)
			}
		})
	}
}

func TestRankThatLeavesWhileConnectingIsNotCalledDead(t *testing.T) {
	rt := must(weft.Open(t.Context(), weft.WithLogger(slog.New(slog.DiscardHandler))))
	defer rt.Close()
	for round := range 4 {
		var table rendezvous.Table
		var listeners []net.Listener
		for range 2 {
			l := must(net.Listen("tcp", "127.0.0.1:0"))
			listeners, table.Members = append(listeners, l), append(table.Members, rendezvous.Member{Address: record.Text(l.Addr().String())})
		}
		stays, leaves := newMesh(rt, nil, options{}).start(table, listeners[0], 0), newMesh(rt, nil, options{}).start(table, listeners[1], 1)
		result := make(chan error)
		go func() { result <- Recv(t.Context(), stays, 1, make([]int, 1)) }()
		for leaves.links[0].Load() == nil {
			runtime.Gosched()
		}
		_ = leaves.Close()
		if err := <-result; !errors.Is(err, weft.ErrPeerClosed) {
			t.Errorf("round %d: got %v", round, err)
		}
		_ = stays.Close()
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
