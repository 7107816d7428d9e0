package topology

import (
	"log/slog"
	"path"
	"slices"
	"strings"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
)

// A platform is a kind of machine, and the defaults that suit it.
type platform struct {
	products  []string        // patterns for the DMI product name
	protocol  config.Protocol // over EFA only
	scope     config.Scope
	latency   float32 // microseconds, for NCCL's tuning
	gpuDirect bool    // expected to work
	nearGPU   bool    // use only the NICs that share a switch with a GPU
	hidden    []slot  // the layout that the hypervisor hides
	variables []variable

	// orderedWrites means that EFA's writes keep each 128 bytes whole, though the NIC declines to promise it.
	orderedWrites bool
	// efaSpeed is each EFA NIC's, in bit/s, where older drivers misreport it.
	efaSpeed uint64
}

type variable struct{ name, value string }

// A slot says where some devices really are.
type slot struct {
	addresses string // a pattern
	node      int
	switched  bool // they share a PCI switch
}

var (
	efaForkSafety = []variable{{"FI_EFA_FORK_SAFE", "1"}}
	efaBuffers    = slices.Concat(efaForkSafety, []variable{
		{"NCCL_BUFFSIZE", "8388608"},
		{"NCCL_P2P_NET_CHUNKSIZE", "524288"},
	})
	efaHopper = slices.Concat(efaBuffers, []variable{
		{"NCCL_NVLS_CHUNKSIZE", "524288"},
		{"NCCL_NVLSTREE_MAX_CHUNKSIZE", "524288"},
		{"NCCL_NET_FORCE_FLUSH", "0"}, // before 2.19, NCCL flushes even where there is no need
	})
	efaTwoGPUsPerSwitch = slices.Concat(efaHopper, []variable{{"NCCL_NETDEVS_POLICY", "max:1"}})

	slingshot = []variable{
		{"FI_MR_CACHE_MONITOR", "userfaultfd"},
		{"FI_CXI_DISABLE_HOST_REGISTER", "1"}, // its CUDA calls can deadlock with NCCL's kernels
		{"NCCL_CROSS_NIC", "1"},
		{"NCCL_NET_GDR_LEVEL", "PHB"}, // no switch joins a GPU and its NIC
	}

	p4dLayout = []slot{{"0000:10:*", 0, true}, {"0000:20:*", 0, true}, {"0000:90:*", 1, true}, {"0000:a0:*", 1, true}}
	g5Layout  = []slot{{"0000:00:1[6-9].0", 0, false}, {"0000:00:1[5a-d].0", 1, false}}
)

const (
	rdma     = config.ProtocolRDMA
	sendRecv = config.ProtocolSendRecv
	process  = config.ScopeProcess
)

// platforms is searched in order. The EC2 rows follow aws-ofi-nccl's choices.
var platforms = []platform{
	{products: []string{"p3dn.24xlarge"}, protocol: sendRecv, scope: process, latency: 150, variables: efaForkSafety},
	{products: []string{"p4d.24xlarge", "p4de.24xlarge"}, protocol: sendRecv, scope: process, latency: 75, gpuDirect: true, hidden: p4dLayout, variables: efaBuffers},
	{products: []string{"p5.4xlarge"}, protocol: sendRecv, scope: process, latency: 75, variables: efaForkSafety},
	{products: []string{"p5.*", "p5e.*"}, protocol: rdma, scope: process, latency: 75, gpuDirect: true, variables: efaHopper},
	{products: []string{"p5en.*"}, protocol: rdma, scope: process, latency: 35, gpuDirect: true, variables: efaTwoGPUsPerSwitch, orderedWrites: true, efaSpeed: 200e9},
	{products: []string{"p6-b200.*"}, protocol: rdma, scope: process, latency: 35, gpuDirect: true, variables: efaTwoGPUsPerSwitch},
	{products: []string{"p6e-gb200.*"}, protocol: rdma, scope: process, latency: 35, gpuDirect: true, nearGPU: true, variables: efaHopper},
	{products: []string{"p[5-9]*.*"}, protocol: rdma, scope: process, latency: 35, gpuDirect: true, variables: efaHopper},
	{products: []string{"g5.48xlarge"}, protocol: sendRecv, scope: process, latency: 75, hidden: g5Layout, variables: efaForkSafety},
	{products: []string{"g7e.8xlarge"}, protocol: sendRecv, scope: process, latency: 35, variables: efaBuffers},
	{products: []string{"g7e.12xlarge", "g7e.24xlarge", "g7e.48xlarge"}, protocol: rdma, scope: process, latency: 35, gpuDirect: true, variables: efaBuffers},
	{products: []string{"HPE?CRAY?EX2[35][0-9][AaNn]"}, scope: process, gpuDirect: true, variables: slingshot},
}

// unlistedEFALatency serves EC2 instances that are not in the table.
const unlistedEFALatency = 75

func platformOf(product string) platform {
	for _, p := range platforms {
		if slices.ContainsFunc(p.products, func(pattern string) bool { return matches(pattern, product) }) {
			return p
		}
	}
	return platform{}
}

func matches(pattern, name string) bool {
	matched, _ := path.Match(pattern, name)
	return matched
}

// ApplyDefaults fills in the settings left on auto and sets the platform's
// libfabric variables. Call it before libfabric first runs.
func (h *Host) ApplyDefaults(s *config.Settings, log *slog.Logger) {
	overEFA := h.efa > 0 && (s.Provider == "" || namesProvider(s.Provider, "efa", "efa-direct"))
	if s.Protocol == config.ProtocolAuto && h.platform.protocol != config.ProtocolAuto && overEFA {
		s.Protocol = h.platform.protocol
		h.logDefault(log, "WEFT_PROTOCOL", s.Protocol.String())
	}
	if s.Scope == config.ScopeAuto && h.platform.scope != config.ScopeAuto {
		s.Scope = h.platform.scope
		h.logDefault(log, "WEFT_DOMAIN_SCOPE", s.Scope.String())
	}
	h.setVariables("FI_", log)
}

// ApplyNCCLDefaults sets the platform's NCCL variables, where they are unset.
func (h *Host) ApplyNCCLDefaults(log *slog.Logger) { h.setVariables("NCCL_", log) }

func (h *Host) setVariables(prefix string, log *slog.Logger) {
	for _, v := range h.platform.variables {
		if strings.HasPrefix(v.name, prefix) && config.Getenv(v.name) == "" {
			config.Publish(v.name, v.value)
			h.logDefault(log, v.name, v.value)
		}
	}
}

func (h *Host) logDefault(log *slog.Logger, name, value string) {
	log.Info("set "+name+"="+value+", the platform's default", "platform", h.product)
}

// correctSpeeds replaces what the driver says of the NICs, where the platform knows better.
func (h *Host) correctSpeeds(nics []*fabric.NIC) {
	for _, nic := range nics {
		if h.platform.efaSpeed != 0 && strings.HasPrefix(nic.Provider, "efa") {
			nic.Speed = h.platform.efaSpeed
		}
	}
}

// LatencyMicros returns the latency to report to NCCL, or 0 if none is known.
func (h *Host) LatencyMicros() float32 {
	if h.platform.latency == 0 && h.efa > 0 {
		return unlistedEFALatency
	}
	return h.platform.latency
}
