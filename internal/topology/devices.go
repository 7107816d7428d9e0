package topology

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
)

// A Device is what NCCL is offered: one NIC, or several as rails.
type Device struct {
	Name    string        // the same from run to run; unique, but for a fused group of one
	PCIPath string        // of the first NIC; empty for a virtual one
	Speed   uint64        // bit/s, of all the NICs together
	NICs    []*fabric.NIC // one for each rail; a NIC may carry several
	Members []int         // the devices that were fused, or just this one's own index
	CPUs    []int         // near the first NIC; empty if unknown
}

// ErrBadFusion is wrapped by every error of Fuse.
var ErrBadFusion = errors.New("cannot fuse devices")

// Devices makes devices of one provider's NICs: as WEFT_RAILS says, or else by
// their distance to the GPUs.
func (h *Host) Devices(nics []*fabric.NIC, s config.Settings) ([]Device, error) {
	if len(nics) == 0 {
		return nil, errors.New("there is no NIC")
	}
	if err := h.checkFastNICs(nics, s); err != nil {
		return nil, err
	}
	h.correctSpeeds(nics)
	groups, err := namedGroups(nics, s.Rails)
	if err != nil {
		return nil, err
	}
	if groups == nil {
		groups = h.groupByGPU(nics)
	}
	devices := make([]Device, 0, len(groups))
	for i, group := range groups {
		rails, err := forceRails(group, s.ForceRails)
		if err != nil {
			return nil, err
		}
		d := Device{
			Name:    uniqueName(nameOf(rails), devices),
			PCIPath: rails[0].PCIPath,
			NICs:    rails,
			Members: []int{i},
			CPUs:    pathOf(rails[0]).localCPUs(),
		}
		for _, nic := range distinct(rails) {
			d.Speed += nic.Speed
		}
		devices = append(devices, d)
	}
	return devices, nil
}

// namedGroups finds the NICs that WEFT_RAILS names.
func namedGroups(nics []*fabric.NIC, rails [][]string) ([][]*fabric.NIC, error) {
	var groups [][]*fabric.NIC
	for _, names := range rails {
		var group []*fabric.NIC
		for _, name := range names {
			nic := findNIC(nics, name)
			if nic == nil {
				return nil, fmt.Errorf("WEFT_RAILS names %.100q, which is not a usable NIC; provider %s has %s",
					name, nics[0].Provider, strings.Join(namesOf(nics), ", "))
			}
			group = append(group, nic)
		}
		groups = append(groups, group)
	}
	return groups, nil
}

// findNIC prefers the exact name. It also takes another letter case, and the
// kernel's name for an EFA NIC, which lacks libfabric's suffix.
func findNIC(nics []*fabric.NIC, name string) *fabric.NIC {
	i := slices.IndexFunc(nics, func(nic *fabric.NIC) bool { return nic.Name == name })
	if i < 0 {
		i = slices.IndexFunc(nics, func(nic *fabric.NIC) bool {
			return strings.EqualFold(nic.Name, name) || strings.EqualFold(nic.Name, name+"-rdm")
		})
	}
	if i < 0 {
		return nil
	}
	return nics[i]
}

// forceRails drops the last NICs of a group, or goes round them again, so that
// the first rails are always on different NICs.
func forceRails(group []*fabric.NIC, rails int) ([]*fabric.NIC, error) {
	switch {
	case rails == 0:
		return group, nil
	case rails <= len(group):
		return group[:rails:rails], nil
	case rails%len(group) != 0:
		return nil, fmt.Errorf("OFI_NCCL_FORCE_NUM_RAILS=%d: device %s has %d NICs; use at most that, or a multiple of it",
			rails, nameOf(group), len(group))
	}
	return slices.Repeat(group, rails/len(group)), nil
}

// Fuse returns a new device, to be appended to devices, with the rails of all
// the members in their order. It has at most config.MaxRails rails.
func Fuse(devices []Device, members []int) (Device, error) {
	if len(members) == 0 || len(members) > config.MaxRails {
		return Device{}, fmt.Errorf("%w: a device has 1 to %d members, not %d", ErrBadFusion, config.MaxRails, len(members))
	}
	fused := Device{Members: slices.Clone(members)}
	names := make([]string, len(members))
	for i, index := range members {
		switch {
		case index < 0 || index >= len(devices):
			return Device{}, fmt.Errorf("%w: device %d does not exist; there are %d", ErrBadFusion, index, len(devices))
		case slices.Contains(members[:i], index):
			return Device{}, fmt.Errorf("%w: device %d is named twice", ErrBadFusion, index)
		case !slices.Equal(devices[index].Members, []int{index}):
			return Device{}, fmt.Errorf("%w: device %d is itself fused", ErrBadFusion, index)
		}
		names[i] = devices[index].Name
		fused.Speed += devices[index].Speed
		fused.NICs = append(fused.NICs, devices[index].NICs...)
	}
	name := strings.Join(names, "+")
	if len(fused.NICs) > config.MaxRails {
		return Device{}, fmt.Errorf("%w: %s would have %d rails, and the most is %d", ErrBadFusion, name, len(fused.NICs), config.MaxRails)
	}
	first := devices[members[0]]
	fused.Name, fused.PCIPath, fused.CPUs = first.Name, first.PCIPath, first.CPUs
	// A group of one keeps its member's name. NCCL 2.24 to 2.26 ask for such a group in place of
	// each NIC, and would count the NIC twice if it had a new name.
	if len(members) > 1 {
		fused.Name = uniqueName(name, devices)
	}
	return fused, nil
}

// uniqueName numbers a name that is taken, since NCCL merges equal ones. It
// also keeps within NCCL's limit for a value in its topology.
func uniqueName(base string, devices []Device) string {
	const longest = 240
	base = base[:min(len(base), longest)]
	name := base
	for n := 2; slices.ContainsFunc(devices, func(d Device) bool { return d.Name == name }); n++ {
		name = fmt.Sprintf("%s#%d", base, n)
	}
	return name
}

func nameOf(rails []*fabric.NIC) string { return strings.Join(namesOf(distinct(rails)), "+") }

func namesOf(nics []*fabric.NIC) []string {
	names := make([]string, len(nics))
	for i, nic := range nics {
		names[i] = nic.Name
	}
	return names
}

// distinct returns the NICs under some rails, each once.
func distinct(rails []*fabric.NIC) []*fabric.NIC {
	var nics []*fabric.NIC
	for _, nic := range rails {
		if !slices.Contains(nics, nic) {
			nics = append(nics, nic)
		}
	}
	return nics
}

func pathOf(nic *fabric.NIC) pciPath { return pciPath(nic.PCIPath) }
