package fabric

// #include "calls.h"
import "C"

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"unsafe"
)

// unknownSpeed is what NCCL itself assumes of a link that does not say.
const unknownSpeed = 10_000_000_000

// locate finds a NIC's place on the PCI bus and its speed, from libfabric where
// it knows them and otherwise from sysfs.
func locate(n *NIC) (pciPath string, speed uint64) {
	if nic := n.info.nic; nic != nil {
		if bus := nic.bus_attr; bus != nil && bus.bus_type == C.FI_BUS_PCI {
			at := (*C.struct_fi_pci_attr)(unsafe.Pointer(&bus.attr))
			pciPath = pciDevice(fmt.Sprintf("/sys/bus/pci/devices/%04x:%02x:%02x.%x",
				at.domain_id, at.bus_id, at.device_id, at.function_id))
		}
		if nic.link_attr != nil {
			speed = uint64(nic.link_attr.speed)
		}
	}
	class := "/sys/class/infiniband"
	if n.TCP() {
		class = "/sys/class/net"
		speed = interfaceSpeed(filepath.Join(class, n.Name))
	}
	if pciPath == "" {
		pciPath = pciDevice(filepath.Join(class, n.Name, "device"))
	}
	if speed == 0 {
		speed = unknownSpeed
	}
	return pciPath, speed
}

var throughLastPCIAddress = regexp.MustCompile(`^.*/[[:xdigit:]]{4,}:[[:xdigit:]]{2}:[[:xdigit:]]{2}\.[0-7]`)

// pciDevice follows a sysfs link to the nearest PCI device, such as the one
// above a virtio NIC. It returns "" if there is none.
func pciDevice(link string) string {
	path, err := filepath.EvalSymlinks(link)
	if err != nil {
		return ""
	}
	return throughLastPCIAddress.FindString(path)
}

// interfaceSpeed returns bit/s, or 0 where the driver does not say.
func interfaceSpeed(dir string) uint64 {
	text, err := os.ReadFile(filepath.Join(dir, "speed"))
	if err != nil {
		return 0
	}
	megabits, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 31) // unknown is -1
	if err != nil {
		return 0
	}
	return megabits * 1_000_000
}
