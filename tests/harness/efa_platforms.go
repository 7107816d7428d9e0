package harness

import (
	"flag"
	"strings"
	"testing"
)

var whole = flag.Bool("whole", false, "run every case on every EFA platform, and not a slice of them")

// Whole tells whether every case of a matrix is to run.
func Whole() bool { return *whole }

// InSlice tells whether to run a case of a matrix: all with -whole, and otherwise one in so many. Number
// a case by the sum of its row and its column, so that the slice is spread over both.
func InSlice(number, oneIn int) bool { return *whole || number%oneIn == 0 }

// An EFAPlatform is a way to run on libfabric's own EFA provider, with the fabric and the
// protocol that weft must then use.
type EFAPlatform struct {
	Model, Libfabric, Fabric, Protocol string

	Setting string // one of weft's variables, where the platform is not its default
}

// EFAPlatforms are the ones that weft is tested on. efa-direct came with libfabric 2.1, and needs
// a NIC that can write, which p4d's cannot.
var EFAPlatforms = []EFAPlatform{
	{"p5en", "2.6", "efa-direct", "rdma", ""},
	{"p5en", "2.6", "efa-direct", "rdma", "OFI_NCCL_EAGER_MAX_SIZE=-1"},
	{"p5", "2.6", "efa-direct", "rdma", ""},
	{"p5en", "2.6", "efa", "rdma", ""},
	{"p5en", "2.6", "efa", "sendrecv", "WEFT_PROTOCOL=sendrecv"},
	{"p5", "2.6", "efa", "rdma", ""},
	{"p4d", "2.6", "efa", "sendrecv", ""},
	{"p5en", "1.22", "efa", "rdma", ""},
	{"p5", "1.22", "efa", "rdma", ""},
	{"p4d", "1.22", "efa", "sendrecv", ""},
}

func (p EFAPlatform) String() string {
	return strings.TrimSuffix(strings.Join([]string{p.Model, p.Libfabric, p.Fabric, p.Setting}, ","), ",")
}

// Start starts the platform's NICs, as [NewEFA] does.
func (p EFAPlatform) Start(t testing.TB, nics int) *EFA {
	t.Helper()
	config := EFAConfig{Model: p.Model, NICs: nics, Libfabric: p.Libfabric, Fabric: p.Fabric}
	if p.Model == "p4d" || p.Libfabric == "1.22" {
		config.Fabric = "" // weft must find out by itself that efa-direct will not do
	}
	e := NewEFA(t, config)
	e.base = e.base.With(Env(strings.Fields(p.Setting)...))
	return e
}
