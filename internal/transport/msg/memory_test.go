package msg

import (
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"testing"

	"github.com/weft/weft/internal/fabric"
)

// BenchmarkIdlePeer reports what one end holds for each peer with an open connection.
// Give it the number of peers: -benchtime 4096x.
func BenchmarkIdlePeer(b *testing.B) {
	r := newRig(b)
	from, to := r.open(false), r.open(false)
	source, sink := from.region(8, 1), to.region(8, 0)
	addPeer := func() {
		link, _ := connect(from, to)
		must(b, link.Write(source.piece(0, 8), sink.target(), 1))
		must(b, r.await(from, 0).err)
	}
	addPeer() // libfabric fills its pools at the first
	heap, resident := memoryInUse(b)
	for b.Loop() {
		addPeer()
	}
	heapAfter, residentAfter := memoryInUse(b)
	b.ReportMetric((heapAfter-heap)/float64(2*b.N), "heap-B/peer")
	b.ReportMetric((residentAfter-resident)/float64(2*b.N), "resident-B/peer")
}

func memoryInUse(b *testing.B) (heap, resident float64) {
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	text, err := os.ReadFile("/proc/self/statm")
	must(b, err)
	var size, pages int
	_, err = fmt.Sscan(string(text), &size, &pages)
	must(b, err)
	return float64(stats.HeapAlloc), float64(pages * os.Getpagesize())
}

func TestARailsBuffersFitTheLeastLockedMemory(t *testing.T) {
	var b buffers
	b.plan(new(fabric.NIC))
	const queues = 2 << 20
	if size := b.size(); size+queues > fabric.LeastLockedMemory || size < fabric.LeastLockedMemory/2 {
		t.Errorf("a rail pins %d bytes of buffers, and users are told to allow %d", size, fabric.LeastLockedMemory)
	}
}
