// Package topology decides what NCCL is told about the machine: which NICs make
// up each device, where they sit, and the defaults that the platform wants.
//
// Package supervisor calls it in this order: Detect, ApplyDefaults, (libfabric finds the NICs),
// Devices, ReportUnusedRDMA; and under NCCL then CheckGPUDirect, ApplyNCCLDefaults, Publish, Order
// and LimitProtocols. Every step may be repeated by a later start. Read host.go first, and then
// devices.go.
package topology

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Host is what sysfs says about the machine. It is immutable.
type Host struct {
	sysfs    string
	product  string
	platform platform
	gpus     []pciPath // by address
	efa, cxi int       // NICs of each kind, whether or not they can be opened
}

// PCI identifiers, as sysfs prints them.
const (
	classNetwork     = "0x02"
	classDisplay     = "0x03"
	classAccelerator = "0x12"

	vendorAMD    = "0x1002"
	vendorNVIDIA = "0x10de"
	vendorAmazon = "0x1d0f"
	deviceEFA    = "0xefa" // and one more digit, for the generation
)

// slingshotIDs are the vendor and device of each generation of Cassini.
var slingshotIDs = []string{"0x17db:0x0501", "0x1590:0x0371"}

// Detect reads the sysfs tree at the given root, normally /sys. Whatever is
// missing there counts as absent.
func Detect(sysfs string) *Host {
	if resolved, err := filepath.EvalSymlinks(sysfs); err == nil {
		sysfs = resolved // the NICs' paths are resolved too, and are compared with this
	}
	h := &Host{sysfs: sysfs, product: attribute(sysfs, "class/dmi/id/product_name")}
	if h.product == "" {
		h.product = attribute(sysfs, "devices/virtual/dmi/id/product_name")
	}
	h.platform = platformOf(h.product)

	bus := filepath.Join(sysfs, "bus/pci/devices")
	entries, _ := os.ReadDir(bus)
	for _, entry := range entries {
		h.classify(filepath.Join(bus, entry.Name()))
	}
	cxi, _ := os.ReadDir(filepath.Join(sysfs, "class/cxi"))
	h.cxi = max(h.cxi, len(cxi))
	return h
}

// classify notes a PCI device that is a GPU or a fast NIC. Most are neither,
// and cost one read.
func (h *Host) classify(link string) {
	switch class := attribute(link, "class"); {
	case strings.HasPrefix(class, classNetwork):
		if isEFA(link) {
			h.efa++
		} else if slices.Contains(slingshotIDs, pciID(link)) {
			h.cxi++
		}
	case strings.HasPrefix(class, classDisplay), strings.HasPrefix(class, classAccelerator):
		if vendor := attribute(link, "vendor"); vendor != vendorNVIDIA && vendor != vendorAMD {
			return
		}
		if path, err := filepath.EvalSymlinks(link); err == nil {
			h.gpus = append(h.gpus, pciPath(path))
		}
	}
}

func pciID(dir string) string { return attribute(dir, "vendor") + ":" + attribute(dir, "device") }

func isEFA(dir string) bool { return strings.HasPrefix(pciID(dir), vendorAmazon+":"+deviceEFA) }

// Product returns the DMI product name, such as p5.48xlarge, or "".
func (h *Host) Product() string { return h.product }

// GPUs returns how many GPUs sysfs shows. The process may be allowed fewer.
func (h *Host) GPUs() int { return len(h.gpus) }
