package msg

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/weft/weft/internal/fabric"
)

// BenchmarkIdlePeer reports what one end holds for each peer with all three connections open.
// Give it the number of peers: -benchtime 4096x. The figure for the whole host, which takes
// in the kernel's share, means something only where nothing else runs.
func BenchmarkIdlePeer(b *testing.B) {
	r := newRig(b)
	near, far := r.open(false), r.open(false)
	here, there := near.region(8, 1), far.region(8, 2)
	addPeer := func() {
		out, back := connect(near, far)
		must(b, out.Write(here.piece(0, 8), there.target(), 1))
		must(b, back.Write(there.piece(0, 8), here.target(), 1))
		r.deliver(out, far, "hello")
		must(b, errors.Join(r.await(near, 0).err, r.await(far, 0).err))
		// The ends forget each other's address, so that the next links share no path with these.
		clear(near.rail.paths)
		clear(far.rail.paths)
		far.packets = nil
	}
	addPeer() // libfabric fills its pools at the first
	before := memoryInUse(b)
	for b.Loop() {
		addPeer()
	}
	for kind, bytes := range memoryInUse(b) {
		b.ReportMetric((bytes-before[kind])/float64(2*b.N), kind+"-B/peer")
	}
	if got, want := len(near.rail.conns), 3*(b.N+1); got != want {
		b.Errorf("%d connections are open, not %d", got, want)
	}
}

func memoryInUse(b *testing.B) map[string]float64 {
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return map[string]float64{
		"heap":     float64(stats.HeapAlloc),
		"resident": bytesIn(b, "/proc/self/status", "VmRSS:"),
		"host":     -bytesIn(b, "/proc/meminfo", "MemAvailable:"),
	}
}

func bytesIn(b *testing.B, file, field string) float64 {
	text, err := os.ReadFile(file)
	must(b, err)
	_, rest, _ := strings.Cut(string(text), field)
	var kibibytes float64
	_, err = fmt.Sscan(rest, &kibibytes)
	must(b, err)
	return kibibytes * 1024
}

func TestARailsBuffersFitTheLeastLockedMemory(t *testing.T) {
	var b buffers
	b.plan(new(fabric.NIC))
	const queues = 2 << 20
	if size := b.size(); size+queues > fabric.LeastLockedMemory || size < fabric.LeastLockedMemory/2 {
		t.Errorf("a rail pins %d bytes of buffers, and users are told to allow %d", size, fabric.LeastLockedMemory)
	}
}
