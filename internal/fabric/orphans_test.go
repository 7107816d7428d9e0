package fabric

import (
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func openDescriptors(t *testing.T) int {
	t.Helper()
	return len(must(os.ReadDir("/proc/self/fd"))(t))
}

func TestClosingAnEndpointThatIsBeingDialled(t *testing.T) {
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		if !nic.TCP() {
			t.Skip("only TCP accepts sockets")
		}
		n := newNode(t, nic, Frames)
		neighbour := owned(n.domain.OpenCQ(8))(t)
		owned(n.domain.OpenEndpoint(owned(n.domain.OpenAV())(t), neighbour, EndpointOptions{}))(t)
		n.peer = &node{cq: neighbour}

		// The endpoint accepts a dialler that has yet to introduce itself.
		dialler := owned(new(net.Dialer).DialContext(t.Context(), "tcp", nic.FormatAddress(n.ep.Name())))(t)
		before := openDescriptors(t)
		n.until("the socket to be accepted", func() bool { return openDescriptors(t) > before })
		if err := n.ep.Close(); err != nil {
			t.Fatal(err)
		}

		if err := dialler.SetReadDeadline(time.Now().Add(patience)); err != nil {
			t.Fatal(err)
		}
		if _, err := dialler.Read(make([]byte, 1)); err != io.EOF { //nolint:errorlint // Read returns EOF bare
			t.Fatalf("the accepted socket outlived its endpoint: %v", err)
		}
		must(dialler.Write(make([]byte, 64)))(t)
		must(neighbour.Read())(t) // would follow the orphan into freed memory
	})
}

func TestClosingInTheMiddleOfADialLeaksNoDescriptor(t *testing.T) {
	onEachProvider(t, func(t *testing.T, nic *NIC) {
		newNode(t, nic, Frames).close() // what libfabric keeps for good is open after this
		before := openDescriptors(t)
		for polls := range 6 {
			a, b := newPair(t, nic, Frames)
			_ = a.ep.Inject([]byte{1}, a.to) // starts the dial, whatever it returns
			for range polls {
				must(b.cq.Read())(t)
			}
			b.close()
			a.close()
		}
		if after := openDescriptors(t); after != before {
			t.Fatalf("%d descriptors became %d", before, after)
		}
	})
}
