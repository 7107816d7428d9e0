package wire

import (
	"testing"
	"time"
)

func TestComplaintOfLostPacketsCountsOnlyWhileItIsRepeated(t *testing.T) {
	p := &Peer{node: &Node{now: 10 * time.Second}}
	p.theirsLost, p.theirsSince, p.theirsSaidAt = true, time.Second, 9800*time.Millisecond
	if stuck := p.theirsStuck(); stuck != 9*time.Second {
		t.Errorf("a fresh complaint counts for %v", stuck)
	}
	if p.theirsSaidAt = 2 * time.Second; p.theirsStuck() != 0 {
		t.Errorf("one that is 8 s old counts for %v", p.theirsStuck())
	}
}
