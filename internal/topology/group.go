package topology

import (
	"cmp"
	"maps"
	"slices"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
)

// groupByGPU gives each GPU one group of the NICs nearest to it.
//
// Each GPU claims the lowest bridge or root bus above it that has a NIC below.
// Each NIC goes to the lowest claimed one above it, whose NICs are then shared
// out among its GPUs. A NIC on a root bus without a GPU stays alone. So do
// TCP's interfaces, which are often on networks that have nothing in common.
func (h *Host) groupByGPU(nics []*fabric.NIC) [][]*fabric.NIC {
	if len(h.gpus) == 0 || nics[0].TCP() {
		return slices.Collect(slices.Chunk(nics, 1))
	}
	nics = slices.Clone(nics)
	if h.platform.nearGPU && slices.ContainsFunc(nics, h.besideGPU) {
		nics = slices.DeleteFunc(nics, func(nic *fabric.NIC) bool { return !h.besideGPU(nic) })
	}
	slices.SortStableFunc(nics, func(a, b *fabric.NIC) int { return cmp.Compare(a.PCIPath, b.PCIPath) })

	claims := h.claims(nics)
	pools := make(map[pciPath][]*fabric.NIC)
	var alone [][]*fabric.NIC
	for _, nic := range nics {
		above := pathOf(nic).ancestors()
		if i := slices.IndexFunc(above, func(p pciPath) bool { return claims[p] > 0 }); i >= 0 {
			pools[above[i]] = append(pools[above[i]], nic)
		} else {
			alone = append(alone, []*fabric.NIC{nic})
		}
	}
	var groups [][]*fabric.NIC
	for _, bridge := range slices.Sorted(maps.Keys(pools)) {
		groups = append(groups, shareOut(inRailOrder(pools[bridge]), claims[bridge])...)
	}
	return append(groups, alone...)
}

// claims counts the GPUs that claim each bridge or root bus.
func (h *Host) claims(nics []*fabric.NIC) map[pciPath]int {
	claims := make(map[pciPath]int)
	for _, gpu := range h.gpus {
		for _, bridge := range gpu.ancestors() {
			if slices.ContainsFunc(nics, func(nic *fabric.NIC) bool { return bridge.contains(pathOf(nic)) }) {
				claims[bridge]++
				break
			}
		}
	}
	return claims
}

// besideGPU reports whether the NIC's own switch has a GPU below it.
func (h *Host) besideGPU(nic *fabric.NIC) bool {
	above := pathOf(nic).switches()
	return len(above) > 0 && slices.ContainsFunc(h.gpus, above[0].contains)
}

// inRailOrder takes NICs in order of address, and makes the functions of EFA
// cards alternate: 0, 1, 0, 1. A rail then joins equal functions on every
// host, which is where the cards are fastest.
func inRailOrder(nics []*fabric.NIC) []*fabric.NIC {
	type place struct{ round, function int }
	places := make(map[*fabric.NIC]place)
	seen := make(map[int]int)
	for _, nic := range nics {
		function := pathOf(nic).efaFunction()
		places[nic] = place{seen[function], function}
		seen[function]++
	}
	return slices.SortedFunc(slices.Values(nics), func(a, b *fabric.NIC) int {
		return cmp.Or(cmp.Compare(places[a].round, places[b].round), cmp.Compare(places[a].function, places[b].function))
	})
}

// shareOut cuts NICs into one group for each GPU, as evenly as it can. There
// are fewer groups if NICs are short, and more if one would be too large.
func shareOut(nics []*fabric.NIC, gpus int) [][]*fabric.NIC {
	var groups [][]*fabric.NIC
	for left := max(min(gpus, len(nics)), divideUp(len(nics), config.MaxRails)); left > 0; left-- {
		size := divideUp(len(nics), left)
		groups, nics = append(groups, nics[:size:size]), nics[size:]
	}
	return groups
}

func divideUp[T int | uint64](a, b T) T { return (a + b - 1) / b }
