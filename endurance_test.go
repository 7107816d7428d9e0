package weft_test

import (
	"cmp"
	"encoding/binary"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/tests/jobtest"
)

// The peer timeout is longer than the rig's patience, so only the kernel's word can end the wait.
func TestKilledPeerIsReportedWithoutWaitingForTheTimeout(t *testing.T) {
	for _, provider := range []string{"", "net"} {
		t.Run(cmp.Or(provider, "memory"), func(t *testing.T) {
			r := newRig(t, weft.WithPeerTimeout(10*jobtest.Patience), weft.WithProvider(provider)).within(10 * time.Second)
			echo := jobtest.Start(t, []string{"FI_PROVIDER=" + provider}, r.listener.Addr().String())
			conn, err := r.listener.Accept(r.ctx)
			r.must(err)
			r.works(conn, conn, 10)
			echo.Kill()
			_, err = conn.Recv(r.ctx, 1, nil)
			r.is(err, weft.ErrPeerLost)
		})
	}
}

// Matching must not keep either end so busy that the other calls it dead.
func TestManyPendingTags(t *testing.T) {
	const pending, other = 2000, 1 << 20
	onEachProvider(t, func(r rig) {
		r = r.within(20 * time.Second)
		out, in := r.connect()
		numbered := func(i int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(i)) }
		var sends, receives []*weft.Request
		var buffers [pending][2]byte
		for i := range pending {
			r.must(r.ctx.Err())
			receives = append(receives, in.StartRecv(uint64(i), buffers[i][:]))
			sends = append(sends, out.StartSend(other, numbered(i)))
		}
		for i := pending - 1; i >= 0; i-- {
			r.must(r.ctx.Err())
			sends = append(sends, out.StartSend(uint64(i), numbered(i)))
		}
		for i, receive := range receives {
			r.wait(receive)
			m, err := in.RecvMessage(r.ctx, other)
			r.must(err)
			if want := string(numbered(i)); string(buffers[i][:]) != want || string(m.Data) != want {
				r.Fatalf("number %d arrived as %v under its own tag, and as %v under the common one", i, buffers[i], m.Data)
			}
		}
		for _, send := range sends {
			r.wait(send)
		}
	}, weft.WithPeerTimeout(2*time.Second))
}
