package wire

import "time"

// The wire versions that this build speaks.
const (
	OldestVersion = 2
	NewestVersion = 2
)

const (
	// MaxPeers is the most peers of one domain.
	MaxPeers = 1 << 18
	// MaxPacket is the largest packet, and MaxFrame the largest frame that may span several, in bytes.
	MaxPacket = 32 << 10
	MaxFrame  = 16<<10 - HeaderSize

	// maxUnacked is how many packets may be unacknowledged on the way to one peer.
	maxUnacked = 64
	// maxQueued is how many may wait behind those, beyond what pending requests
	// account for. Only a peer that sends without ever reading gets there.
	maxQueued = 1 << 14
)

const (
	// BusyTick is the time between ticks while a peer is waited on, and IdleTick
	// while only housekeeping is left.
	BusyTick = 20 * time.Millisecond
	IdleTick = time.Second
	// longestStep is the most that one tick counts for. More means that this
	// process was not running, which says nothing about its peers.
	longestStep = 250 * time.Millisecond

	// A peer is probed after quietInterval without an answer if this end only
	// waits for it to post, and after doubtInterval if something is on its way.
	// A short peer timeout shortens the first.
	quietInterval = 500 * time.Millisecond
	doubtInterval = 100 * time.Millisecond
	// renewAfter is how long a path is silent before its link tries a fresh connection.
	renewAfter = 1200 * time.Millisecond
	// answerPatience is how long an idle node keeps trying to send an answer that the network
	// refuses. A peer that is alive asks again.
	answerPatience = time.Second

	// A rail is down once it has missed so many probes that another answered.
	missesToDown = 4
	// A rail that answers again stays out of use for a probation, which doubles with each recent
	// failure within flapMemory. The first is longer for a rail that lost data while heartbeats
	// got through: they cannot show that it has been mended, and trying it costs a stall.
	firstProbation     = 500 * time.Millisecond
	firstDataProbation = 4 * time.Second
	longestProbation   = time.Minute
	flapMemory         = 5 * time.Minute
	// mendingPatience is how long after the last traffic a rail that is down is still probed.
	mendingPatience = 2 * time.Minute

	// A rail is blamed for a packet that it has lost so often, for so long, while
	// heartbeats got through.
	lossesToBlame = 3
	blameAfter    = 1500 * time.Millisecond

	// idleLinger is how long a peer without connections is remembered.
	idleLinger = 10 * time.Second
)

// WithMargin returns when to give a peer up, so that the fence which follows
// still ends within the timeout.
func WithMargin(timeout time.Duration) time.Duration {
	return timeout - min(timeout/4, 500*time.Millisecond)
}
