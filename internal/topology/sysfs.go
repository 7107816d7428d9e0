package topology

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/fabric"
)

// attribute returns the text of a sysfs file, or "". It costs three system
// calls, where os.ReadFile makes twice as many, and Detect reads hundreds.
func attribute(dir, name string) string {
	fd, err := unix.Open(dir+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer func() { _ = unix.Close(fd) }()
	var page [4096]byte // sysfs returns at most a page, all at once
	n, err := unix.Read(fd, page[:])
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(page[:n]))
}

// A pciPath is the sysfs directory of a PCI device, a bridge or a root bus:
// /sys/devices/pci0000:44/0000:44:00.0/0000:45:00.0.
type pciPath string

func (p pciPath) address() string { return filepath.Base(string(p)) }
func (p pciPath) parent() pciPath { return pciPath(filepath.Dir(string(p))) }

func (p pciPath) read(name string) string { return attribute(string(p), name) }

// isDevice is true for a device or bridge, and false from the root bus upwards.
func (p pciPath) isDevice() bool {
	matched, _ := filepath.Match("????:??:??.?", p.address())
	return matched
}

// contains reports whether device is somewhere below p.
func (p pciPath) contains(device pciPath) bool {
	return strings.HasPrefix(string(device), string(p)+"/")
}

// ancestors lists the bridges above a device, nearest first, and then its root bus.
func (p pciPath) ancestors() []pciPath {
	var above []pciPath
	for ; p.isDevice(); p = p.parent() {
		above = append(above, p.parent())
	}
	return above
}

// switches lists the switches above a device as NCCL counts them, nearest
// first: each is two bridges, and is named after the upper one.
func (p pciPath) switches() []pciPath {
	var above []pciPath
	for p.parent().isDevice() && p.parent().parent().isDevice() {
		p = p.parent().parent()
		above = append(above, p)
	}
	return above
}

const unknownNode = -1

func (p pciPath) numaNode() int {
	node, err := strconv.Atoi(p.read("numa_node"))
	if err != nil {
		return unknownNode
	}
	return node
}

// localCPUs lists the CPUs of the device's NUMA node, or nil if it has none.
func (p pciPath) localCPUs() []int {
	const mostCPUs = 1 << 16
	if p == "" || p.numaNode() == unknownNode {
		return nil
	}
	var cpus []int
	for span := range strings.SplitSeq(p.read("local_cpulist"), ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.Atoi(from)
		last, errLast := strconv.Atoi(to)
		if errFirst != nil || errLast != nil || last >= mostCPUs {
			return nil
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

// laneRates is what NCCL reckons that one lane carries, in bit/s, by GT/s.
var laneRates = map[float64]uint64{2.5: 1.5e9, 5: 3e9, 8: 6e9, 16: 12e9, 32: 24e9, 64: 48e9}

// linkRate returns the bit/s of a device's PCI link, as NCCL reckons it: the
// lesser of the device and its port. It is 0 where a hypervisor does not say.
func (p pciPath) linkRate() uint64 {
	lane, lanes := p.maxLink()
	if portLane, portLanes := p.parent().maxLink(); portLane*portLanes > 0 {
		lane, lanes = min(lane, portLane), min(lanes, portLanes)
	}
	return lane * lanes
}

func (p pciPath) maxLink() (laneRate, lanes uint64) {
	const widest = 32 // an unknown width reads 255
	number, _, _ := strings.Cut(p.read("max_link_speed"), " ")
	transfers, _ := strconv.ParseFloat(number, 64)
	lanes, err := strconv.ParseUint(p.read("max_link_width"), 10, 64)
	if err != nil || lanes > widest {
		return 0, 0
	}
	return laneRates[transfers], lanes
}

// efaFunction says which of its card's functions an EFA NIC is. The hypervisor
// orders their addresses differently on each host, but the last byte of the
// GUID tells. For any other NIC it is 0.
func (p pciPath) efaFunction() int {
	if !isEFA(string(p)) {
		return 0
	}
	names, _ := os.ReadDir(string(p) + "/infiniband")
	if len(names) == 0 {
		return 0
	}
	guid, _ := strconv.ParseUint(strings.ReplaceAll(p.read("infiniband/"+names[0].Name()+"/node_guid"), ":", ""), 16, 64)
	return int(guid & 0xff)
}

// Model returns the same text for NICs that are the same product under the same provider.
func Model(nic *fabric.NIC) string { return nic.Provider + " " + pciID(nic.PCIPath) }
