package nccl

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft/tests/harness"
)

// A Host is a made-up GPU server, as NCCL and weft see it in /sys. Each GPU
// shares a PCI switch with some NICs of 100 Gbit/s, which carry TCP.
type Host struct {
	Product    string // the name by which weft knows a platform, such as "p5.48xlarge"
	GPUs       int    // up to 8
	NICsPerGPU int    // up to 4; they are named n00, n01 and so on, by GPU and then by NIC
	OneCard    bool   // a GPU's NICs are the ports of one card, which NCCL fuses
	Virtual    bool   // the NICs are on no PCI bus, like a container's
	Unusable   string // "EFA" or "Slingshot" adds such a NIC, which libfabric cannot open
}

// Build returns what a job needs to have every rank see such a host.
func (h Host) Build(t testing.TB) ([]*harness.Machine, harness.Setup) {
	t.Helper()
	machine, sys := harness.NewMachine(t), sysfs{t, t.TempDir()}
	sys.write("class/dmi/id/product_name", cmp.Or(h.Product, "generic"))
	sys.write("devices/system/node/node0/cpumap", "3")
	sys.write("devices/system/cpu/online", "0-1")

	var names []string
	for gpu := range h.GPUs {
		// The stand-in GPU says that it is on bus 0x47, 0x57 and so on.
		address := func(bus, device, function int) string {
			return fmt.Sprintf("0000:%02x:%02x.%d", 0x40+0x10*gpu+bus, device, function)
		}
		rootPort := sys.addPCI("devices/pci"+busOf(address(0, 0, 0)), address(0, 0, 0), bridge)
		pciSwitch := sys.addPCI(rootPort, address(1, 0, 0), bridge)
		sys.addPCI(sys.addPCI(pciSwitch, address(2, 4, 0), bridge), address(7, 0, 0), h100)
		for nic := range h.NICsPerGPU {
			card, port := nic, 0
			if h.OneCard {
				card, port = 0, nic
			}
			name := fmt.Sprintf("n%d%d", gpu, nic)
			sys.write(path.Join("class/net", name, "speed"), "100000")
			if !h.Virtual {
				slot := sys.addPCI(pciSwitch, address(2, card, 0), bridge)
				sys.link(path.Join("class/net", name, "device"), sys.addPCI(slot, address(3+card, 0, port), ethernet))
			}
			addDeadEnd(t, machine, name, fmt.Sprintf("198.18.%d.%d/32", 1+gpu, 1+nic))
			names = append(names, name)
		}
	}
	if h.Unusable != "" {
		sys.addPCI("devices/pci0000:00", "0000:00:09.0", fastNICs[h.Unusable])
	}
	return []*harness.Machine{machine}, harness.Options("sys=" + sys.root).With(harness.Env(
		"NCCL_SOCKET_IFNAME="+strings.Join(names, ","), "STANDIN_SM=9", fmt.Sprint("STANDIN_GPUS=", h.GPUs)))
}

// addDeadEnd adds an interface that leads nowhere. The ranks share it, and so reach each other.
func addDeadEnd(t testing.TB, m *harness.Machine, name, address string) {
	m.IP("link add %[1]s type veth peer name x%[1]s\naddress add %s dev %[1]s\nlink set x%[1]s up\nlink set %[1]s up", name, address)
	harness.Eventually(t, name+" is up", func() bool {
		return bytes.Contains(m.Output(exec.Command(harness.Tool("ip"), "link", "show", name)), []byte("state UP"))
	})
}

type pciKind struct{ class, vendor, device, speed, lanes string }

var (
	bridge   = pciKind{"0x060400", "0x1d0f", "0x0200", "32.0 GT/s PCIe", "16"}
	h100     = pciKind{"0x030200", "0x10de", "0x2330", "32.0 GT/s PCIe", "16"}
	ethernet = pciKind{"0x020000", "0x1d0f", "0xec20", "16.0 GT/s PCIe", "8"}
	fastNICs = map[string]pciKind{
		"EFA":       {"0x020000", "0x1d0f", "0xefa1", "16.0 GT/s PCIe", "8"},
		"Slingshot": {"0x020000", "0x17db", "0x0501", "16.0 GT/s PCIe", "16"},
	}
)

// sysfs is a folder that ranks will mount on /sys.
type sysfs struct {
	t    testing.TB
	root string
}

func busOf(address string) string { return address[:strings.LastIndex(address, ":")] }

// addPCI returns the device's folder.
func (s sysfs) addPCI(parent, address string, kind pciKind) string {
	folder, bus := path.Join(parent, address), path.Join(parent, "pci_bus", busOf(address))
	for name, value := range map[string]string{
		"class": kind.class, "vendor": kind.vendor, "device": kind.device,
		"subsystem_vendor": kind.vendor, "subsystem_device": kind.device,
		"max_link_speed": kind.speed, "max_link_width": kind.lanes, "numa_node": "0", "local_cpulist": "0-1",
	} {
		s.write(path.Join(folder, name), value)
	}
	s.write(path.Join(bus, "cpuaffinity"), "3")
	s.link(path.Join(folder, "subsystem"), "bus/pci")
	s.link(path.Join("bus/pci/devices", address), folder)
	s.link(path.Join("class/pci_bus", busOf(address)), bus)
	return folder
}

func (s sysfs) write(name, line string) {
	s.must(os.WriteFile(s.place(name), []byte(line+"\n"), 0o644))
}

// link keeps a link that is there already, since the ports of a bridge share their bus.
func (s sysfs) link(name, target string) {
	if err := os.Symlink(path.Join("/sys", target), s.place(name)); !os.IsExist(err) {
		s.must(err)
	}
}

// place makes the folder for a file, and returns the file's path.
func (s sysfs) place(name string) string {
	file := filepath.Join(s.root, name)
	s.must(os.MkdirAll(filepath.Dir(file), 0o755))
	return file
}

func (s sysfs) must(err error) {
	if err != nil {
		s.t.Fatalf("make up a /sys: %v", err)
	}
}
