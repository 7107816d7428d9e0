package endpoint

import (
	"fmt"
	"log/slog"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/progress"
)

func (n network) pollFrames() (busy bool) {
	for _, r := range n.rails {
		heard, err := r.frames.poll(r)
		if busy = busy || heard; err != nil {
			n.fail(fmt.Errorf("receive frames on %s: %w", r.nic.Name, err))
		}
		if r.scout != nil {
			sent, _ := r.scout.poll(r) // a scout that fails stays silent, and is renewed
			busy = busy || sent
		}
	}
	return busy
}

func (n network) pollData() (busy bool) {
	for _, r := range n.rails {
		if r.data == nil || r.dataFailed {
			continue
		}
		moved, err := r.data.poll(r)
		if busy = busy || moved; err != nil {
			n.journal.record(slog.LevelWarn, fmt.Sprintf("the data endpoint on %s failed and is being replaced: %v", r.nic.Name, err))
			r.dataFailed = true
			n.node.DataFailed(r.index)
		}
	}
	return busy
}

func (n network) arm(fds []int) ([]int, progress.Rest) {
	rest := progress.Block
	arm := func(cq *fabric.CQ) {
		switch {
		case cq.FD() < 0:
			rest = max(rest, progress.Doze)
		case cq.TryWait():
			fds = append(fds, cq.FD())
		default:
			rest = progress.Continue
		}
	}
	for _, r := range n.rails {
		arm(r.frames.lease.CQ)
		if r.scout != nil {
			arm(r.scout.lease.CQ)
		}
		if r.data != nil && !r.dataFailed {
			arm(r.data.lease.CQ)
		}
	}
	return fds, rest
}
