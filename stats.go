package weft

import "github.com/weft/weft/internal/stats"

// Stats are a runtime's counters since Open, over all its devices and shared
// memory. They are among those that WEFT_METRICS serves.
type Stats struct {
	// Messages whose sends and receives have finished, those of collectives included.
	// Ranks that all share a host do much of their work without messages.
	MessagesSent, MessagesReceived uint64
	// Bytes that the fabric has carried, with weft's own headers and heartbeats.
	BytesSent, BytesReceived uint64

	Resent    uint64 // packets that were sent again
	Failovers uint64 // times that a peer's traffic left a failed rail
	Timeouts  uint64 // peers and stalled transfers that were given up
}

// Stats returns the runtime's counters. It asks each device's thread, so it is
// for now and then, and not for each message. After Close they stay as they were.
func (rt *Runtime) Stats() Stats {
	var totals stats.Totals
	for _, device := range rt.engine.Snapshot(false).Devices {
		totals.Add(device.Totals)
	}
	s := Stats{MessagesSent: totals.MessagesSent, MessagesReceived: totals.MessagesReceived,
		Resent: totals.Resent, Failovers: totals.Failovers, Timeouts: totals.Timeouts}
	for _, rail := range totals.Rails {
		s.BytesSent += rail.BytesSent
		s.BytesReceived += rail.BytesReceived
	}
	return s
}
