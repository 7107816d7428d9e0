package fabric

// #include "calls.h"
import "C"

import (
	"math"
	"math/bits"
	"net/netip"
	"time"
)

const (
	// OpenTries is how often a NIC is tried before a failure to open it counts, since it may only
	// be busy.
	OpenTries = 3
	// RetryPause is the least time between those tries.
	RetryPause = 50 * time.Millisecond
)

// NIC describes one network interface under one provider. It keeps nothing open, and can be opened
// until its Discovery is closed.
type NIC struct {
	Name     string // libfabric's domain name: "eth0", "mlx5_0", "rdmap16s27-rdm"
	Provider string // "tcp", "net", "shm", "verbs", "efa", "efa-direct", "cxi"...
	PCIPath  string // under /sys/devices; empty for a virtual interface
	Speed    uint64 // bit/s
	Traits   Traits
	Caveat   string // why this may be the wrong choice; usually empty

	provider provider
	info     *C.struct_fi_info // nil once freed
	format   C.uint32_t        // of its addresses
	iface    Iface             // the device memory that the query was about
	gpu      GPU               // nil unless the query gave one
	subnet   netip.Prefix      // TCP's address, and the length of its subnet
	pin      pin
}

// Traits is what a NIC can do, and what it asks of its user.
type Traits struct {
	Write  bool // fi_writedata with at least 4 bytes of data, not emulated
	Read   bool
	Tagged bool

	MaxMessage uint64 // the largest send, tagged or not
	MaxFrame   uint64 // the largest send from a Frames endpoint
	MaxWrite   uint64 // the largest write or read
	InjectSize int
	CQDataSize int // bytes
	TagBits    int
	KeySize    int // bytes
	TxDepth    int
	RxDepth    int

	LocalMR          bool // every buffer needs a descriptor
	EndpointMR       bool // a region serves one endpoint, and closes before it
	ProviderKeys     bool // the key given to Register is ignored
	VirtualAddresses bool // see MR.Remote
	RxCQData         bool // a peer's write consumes a posted receive
	DeviceMemory     bool // FI_HMEM; only a registration proves it for a given GPU
	DMABuf           bool

	Pins           bool // registering is slow, and safe beside data calls on another thread
	Dials          bool // it is reached through a Hub and its connections, in place of endpoints
	SlowPrepare    bool // Hub.Prepare waits while the peer's address is resolved
	KnownPeersOnly bool // writes and reads are refused unless an AV of the domain has some address on their NIC
	UnguardedCQ    bool // peers' writes can overrun a CQ, and their completions are then lost
	EndsAtDelivery bool // a piece's completion shows that it is in the peer's memory
	WriteLengths   bool // the completion of a peer's write has its length
	Mediated       bool // this package keeps state for operations, so none may bypass Endpoint and CQ.Read
}

// TCP reports whether the NIC is reached through the kernel's sockets.
func (n *NIC) TCP() bool { return n.provider.sockets }

// api returns the version that the NIC was found under, which is the library's own up to 2.6.
func (n *NIC) api() version { return version(n.info.fabric_attr.api_version) }

// newNIC describes the NIC behind one of fi_getinfo's answers, which it copies.
func newNIC(p provider, answer *C.struct_fi_info, q Query) (*NIC, error) {
	info := C.fi_dupinfo(answer)
	if info == nil {
		return nil, check("fi_dupinfo", -C.FI_ENOMEM)
	}
	// fi_getinfo's answer points at any matching fabric and domain that happen to be open, and
	// those may close before this NIC is opened.
	info.fabric_attr.fabric, info.domain_attr.domain = nil, nil
	if !p.pins {
		info.domain_attr.threading = C.FI_THREAD_DOMAIN // spares the provider its locks
	} else if p.name == "efa-direct" {
		// Each endpoint and its CQ are used by one thread at a time, while others register memory.
		info.domain_attr.threading = C.FI_THREAD_COMPLETION
	}
	n := &NIC{
		Name:     C.GoString(info.domain_attr.name),
		Provider: p.name,
		Traits:   traitsOf(p, info),
		provider: p,
		info:     info,
		format:   info.addr_format,
		iface:    q.Iface,
		gpu:      q.GPU,
	}
	n.PCIPath, n.Speed = locate(n)
	return n, nil
}

func free(nics ...*NIC) {
	for _, n := range nics {
		C.fi_freeinfo(n.info) // takes nil
		n.info = nil
		n.unpin()
	}
}

func traitsOf(p provider, info *C.struct_fi_info) Traits {
	can := func(caps C.uint64_t) bool { return info.caps&caps == caps }
	needs := func(mode C.int) bool { return info.domain_attr.mr_mode&mode != 0 }
	size := func(n C.size_t) int { return int(min(n, math.MaxInt32)) }
	t := Traits{
		Write:  can(C.FI_RMA|C.FI_WRITE|C.FI_REMOTE_WRITE) && info.domain_attr.cq_data_size >= 4,
		Read:   can(C.FI_RMA | C.FI_READ | C.FI_REMOTE_READ),
		Tagged: can(C.FI_TAGGED),

		MaxMessage: uint64(info.ep_attr.max_msg_size),
		MaxFrame:   uint64(info.ep_attr.max_msg_size),
		MaxWrite:   uint64(info.ep_attr.max_msg_size),
		InjectSize: size(info.tx_attr.inject_size),
		CQDataSize: size(info.domain_attr.cq_data_size),
		KeySize:    size(info.domain_attr.mr_key_size),
		TxDepth:    size(info.tx_attr.size),
		RxDepth:    size(info.rx_attr.size),

		LocalMR:          needs(C.FI_MR_LOCAL),
		EndpointMR:       needs(C.FI_MR_ENDPOINT),
		ProviderKeys:     needs(C.FI_MR_PROV_KEY),
		VirtualAddresses: needs(C.FI_MR_VIRT_ADDR),
		RxCQData:         (info.mode|info.rx_attr.mode)&C.FI_RX_CQ_DATA != 0,
		DeviceMemory:     can(C.FI_HMEM),
		DMABuf:           can(C.FI_HMEM) && p.pins && version(info.fabric_attr.api_version) >= v1_20,

		Pins:        p.pins,
		Dials:       p.dials,
		SlowPrepare: p.name == "verbs" && version(info.fabric_attr.api_version) < v1_22,
		Mediated:    p.name == "efa",

		EndsAtDelivery: p.delivers,
		WriteLengths:   p.lengths,
	}
	if t.Tagged {
		t.TagBits = tagBits(uint64(info.ep_attr.mem_tag_format))
	}
	if p.name == "cxi" {
		// cxi reports its completion data for messages, whether or not writes carry it.
		t.Write = t.Write && t.ProviderKeys && switchedOn("FI_CXI_ENABLE_WRITEDATA")
	}
	return t
}

// tagBits reads a mem_tag_format, whose leading zeros are the bits that are ignored.
func tagBits(format uint64) int {
	if format == 0 {
		return 64
	}
	return bits.Len64(format)
}
