package main

import (
	"fmt"

	"github.com/weft/weft/supervisor"
)

// fusions are the fused devices that NCCL knows by their indices. It may remember
// them for longer than a runtime lasts, so they are made again in the next one.
//
// The releases that speak v9 and v10 remember them for good. Later ones forget them with their last
// communicator, unless NCCL_NET_PLUGIN_REF_COUNT is set, and the shim may stay loaded either way.
// The plugin can tell only by the order of calls: an NCCL that has forgotten them counts the
// devices straight after init, and takes all of them for physical ones.
type fusions struct {
	groups         [][]int // the members of each, in the order of their indices
	made           int     // how many of them the present runtime has
	outlivesUnload bool
	inDoubt        bool // the first context has been opened, and no call has followed
}

// counted notes that NCCL is asking how many devices there are. Straight after init, that shows
// that NCCL has forgotten the fused devices, so the plugin forgets them too.
func (f *fusions) counted() {
	if f.inDoubt {
		*f = fusions{}
	}
}

func (f *fusions) restore(rt *supervisor.Runtime) error {
	for f.inDoubt = false; f.made < len(f.groups); f.made++ {
		if _, err := rt.Fuse(f.groups[f.made]); err != nil {
			return fmt.Errorf("fuse devices %v again: %w", f.groups[f.made], err)
		}
	}
	return nil
}

func (p *plugin) fuse(members []int, outlivesUnload bool) (int, error) {
	p.lifecycle.Lock()
	defer p.lifecycle.Unlock()
	if err := p.ready(); err != nil {
		return 0, err
	}
	known := len(p.runtime.Devices())
	index, err := p.runtime.Fuse(members)
	if f := &p.fused; err == nil && index >= known {
		f.groups, f.outlivesUnload = append(f.groups, members), outlivesUnload
		f.made++
	}
	return index, err
}
