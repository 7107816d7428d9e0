package fabric

import (
	"encoding/binary"
	"os"
	"testing"
)

func onStrictCXI(t *testing.T) *NIC {
	t.Helper()
	if onStrictFabric(t); os.Getenv("STRICT_PROFILE") != "cxi" {
		t.Skip("needs the cxi profile")
	}
	return must(Discover(Query{DeviceMemory: true}))(t).NICs[0]
}

func TestPreloadedADataEndpointNeverGetsARecentPID(t *testing.T) {
	nic := onStrictCXI(t)
	pidOf := func(n *node) uint16 { return binary.NativeEndian.Uint16(n.ep.Name()[6:]) & pidMask }
	seen := make(map[uint16]bool)
	for range 10 {
		n := newNode(t, nic, Tagged)
		if seen[pidOf(n)] {
			t.Fatalf("PID %d came again", pidOf(n))
		}
		seen[pidOf(n)] = true
		n.close()
	}

	former := newNode(t, nic, Tagged)
	former.close()
	pidsTaken.Add(^uint32(0)) // as if the rotation had come round
	next := newNode(t, nic, Frames)
	av, cq := owned(next.domain.OpenAV())(t), owned(next.domain.OpenCQ(8))(t)
	replacement := owned(next.domain.OpenEndpoint(av, cq, EndpointOptions{Role: Tagged, Replaces: former.ep}))(t)
	if pidOf(&node{ep: replacement}) == pidOf(former) {
		t.Fatalf("the replacement has PID %d too", pidOf(former))
	}

	holder := newNode(t, nic, Tagged)
	pidsTaken.Add(^uint32(0)) // as if another process had got to the next PID first
	if n := newNode(t, nic, Tagged); pidOf(n) == pidOf(holder) {
		t.Fatalf("two endpoints have PID %d", pidOf(n))
	}
}

func TestPreloadedOldCXIMovesGPUMemoryOnlyIfItCopiesNone(t *testing.T) {
	n := newNode(t, onStrictCXI(t), Frames)
	t.Setenv("STRICT_LACKS", "cuda-option")
	for value, want := range map[string]bool{"": false, "0": false, "1": true} {
		t.Setenv("FI_CXI_DISABLE_NON_INJECT_MSG_IDC", value)
		av, cq := owned(n.domain.OpenAV())(t), owned(n.domain.OpenCQ(8))(t)
		ep, err := n.domain.OpenEndpoint(av, cq, EndpointOptions{Role: Tagged, DeviceMemory: true})
		if err == nil {
			owned(ep, err)(t)
		}
		if (err == nil) != want {
			t.Errorf("with the variable at %q: %v", value, err)
		}
	}
}
