package fabric

import "time"

const (
	settleQuiet = 2 * time.Millisecond // long enough for a peer to answer what was sent last
	settleLimit = 100 * time.Millisecond
)

// settle reads and drops completions until there is a lull, just before a close.
//
// ofi_rxm frees a queue pair and then handles what had arrived unread on
// it, which posts a receive to the freed one and crashes. Nothing can stop a
// peer from sending, so this only narrows the window to the close itself.
func (e *Endpoint) settle() {
	start := time.Now()
	for last := start; ; {
		now := time.Now()
		completions, err := e.cq.Read()
		if len(completions) > 0 {
			last = time.Now()
		}
		if err != nil || now.Sub(last) > settleQuiet || now.Sub(start) > settleLimit {
			return
		}
	}
}
