// Package config reads weft's settings from the environment. The plugin, the Go library and the
// command call [Load], and hand the [Settings] to the engine. Read table.go first.
//
// Every setting is one row of one table, from which the parser, the errors,
// `weft env` and docs/settings.md all come. The environment is C's: Go's own
// copy dates from the start of the process, and misses what a host such as
// Python or NCCL has added since.
package config

import "time"

// MaxRails is the most NICs that one device may have.
const MaxRails = 8

// LeastPeerTimeout leaves time to probe a peer, and for an idle one to notice.
const LeastPeerTimeout = 500 * time.Millisecond

// ValidPeerTimeout tells whether weft can keep a timeout. 0 turns it off.
func ValidPeerTimeout(timeout time.Duration) bool { return timeout == 0 || timeout >= LeastPeerTimeout }

// Settings holds the value of every setting. Start from Load or Default: the
// zero value is not the default.
type Settings struct {
	Protocol    Protocol
	Progress    Progress
	Scope       Scope
	PeerTimeout time.Duration // 0: never give up on a peer
	EagerMax    int           // largest send made ahead of its receive; -1: none is

	Rails      [][]string // NIC names, one list for each device; nil: by topology
	ForceRails int        // rails for each device; 0: by topology

	Metrics    string // host:port to serve; empty: off
	InspectDir string // where the socket's folder is made; empty: off
	Rendezvous string // host:port where ranks meet; empty: from the launcher
	Job        string // the name that ranks must share; empty: from the launcher

	Provider          string // FI_PROVIDER, in libfabric's syntax
	ProgressModel     ProgressModel
	TCPInterface      string   // FI_TCP_IFACE
	NetInterface      string   // FI_NET_IFACE
	SocketInterfaces  string   // NCCL_SOCKET_IFNAME, in NCCL's syntax
	ExcludeInterfaces []string // skipped by TCP unless named or alone
	IPv6              bool
	SocketFamily      Family
	CommID            string // NCCL_COMM_ID

	MRCache          bool
	DMABuf           bool
	GPUFlush         bool
	RequireGPUDirect bool // fail where the platform should have GPUDirect and has not
}

// Protocol says how large messages move.
type Protocol uint8

// The protocols.
const (
	ProtocolAuto Protocol = iota
	ProtocolRDMA
	ProtocolSendRecv
)

// Progress says which thread runs a domain's turns.
type Progress uint8

// The progress modes.
const (
	ProgressAuto Progress = iota
	ProgressThread
	ProgressCaller
)

// Scope says who shares a domain.
type Scope uint8

// The scopes. ScopeAuto is the platform's choice, and otherwise ScopeProcess.
const (
	ScopeAuto Scope = iota
	ScopeProcess
	ScopeThread
)

// ProgressModel is the kind of progress to ask of the provider.
type ProgressModel uint8

// The progress models.
const (
	ProgressModelUnspecified ProgressModel = iota
	ProgressModelAuto
	ProgressModelManual
)

// Family is the version of IP that TCP must use.
type Family uint8

// The families.
const (
	FamilyAny Family = iota
	FamilyIPv4
	FamilyIPv6
)

// The words for each value, in the order of its constants.
var (
	protocolWords      = []string{"auto", "rdma", "sendrecv"}
	progressWords      = []string{"auto", "thread", "caller"}
	scopeWords         = []string{"auto", "process", "thread"}
	progressModelWords = []string{"unspec", "auto", "manual"}
	familyWords        = []string{"AF_UNSPEC", "AF_INET", "AF_INET6"}
)

func (p Protocol) String() string      { return word(protocolWords, p) }
func (p Progress) String() string      { return word(progressWords, p) }
func (s Scope) String() string         { return word(scopeWords, s) }
func (m ProgressModel) String() string { return word(progressModelWords, m) }

func word[T ~uint8](words []string, value T) string {
	if int(value) >= len(words) {
		return "invalid"
	}
	return words[value]
}
