package wire

import "time"

// The wire versions that this build speaks.
const (
	OldestVersion = 1
	NewestVersion = 1
)

const (
	// MaxRails is the most NICs in one device.
	MaxRails = 8
	// GroupMax is the most buffers in one receive.
	GroupMax = 8
	// MaxMessage is the largest message, in bytes.
	MaxMessage = 1 << 40
	// MaxRequests is the most sends, or receive buffers, pending on one connection.
	MaxRequests = 4096
	// MaxBacklog is the most connect requests pending on one listener.
	MaxBacklog = 1 << 16
	// MaxPeers is the most peers of one domain.
	MaxPeers = 1 << 18
	// MaxPacket is the largest packet, in bytes.
	MaxPacket = 16 << 10
	// MaxEager is the largest message that fits in a frame.
	MaxEager = MaxPacket - headerSize - messageHeaderSize

	// window is how many packets may be unacknowledged on the way to one peer.
	window = 64
	// maxQueued is how many may wait behind those, beyond what pending requests
	// account for. Only a peer that sends without ever reading gets there.
	maxQueued = 1 << 14

	// A peer may send peerCredit bytes ahead of their receives, until the
	// domain has promised creditPool; later peers wait for offers.
	peerCredit = 512 << 10
	creditPool = 64 << 20
	// Each message sent ahead costs its size and messageCost.
	messageCost = 64
	// maxAhead is the most messages that one connection sends ahead.
	maxAhead = 256
)

const (
	busyTick = 20 * time.Millisecond
	idleTick = time.Second
	// longestStep is the most that one tick counts for. More means that this
	// process was not running, which says nothing about its peers.
	longestStep = 250 * time.Millisecond

	// A peer is probed after quietInterval without an answer if this end only
	// waits for it to post, and after doubtInterval if something is on its way.
	// A short peer timeout shortens the first.
	quietInterval = 500 * time.Millisecond
	doubtInterval = 100 * time.Millisecond
	// A rail is down once it has missed so many probes that another answered.
	missesToDown = 4
	// A rail that answers again is held back, twice as long for each recent failure.
	firstHoldBack = 500 * time.Millisecond
	lastHoldBack  = time.Minute
	flapMemory    = 5 * time.Minute

	// drainPatience is how long pieces in flight may make no progress before
	// their endpoint is replaced; fencePatience is the limit when a caller waits.
	drainPatience = 250 * time.Millisecond
	fencePatience = 250 * time.Millisecond
	// stallPatience is how long a transfer to a live peer may make no progress.
	stallPatience = 600 * time.Millisecond
	// replaceInterval keeps a failing endpoint from being replaced in a tight loop.
	replaceInterval = 60 * time.Millisecond

	// slowRequest is how long a request waits on a live peer before it is logged.
	slowRequest = time.Minute
	// idleLinger is how long a peer without connections is remembered.
	idleLinger = 10 * time.Second
)
