package topology

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
)

// A machine is a sysfs tree, and the NICs that libfabric would find in it.
type machine struct {
	t    *testing.T
	root string
	nics []*fabric.NIC
}

type files = map[string]string

func newMachine(t *testing.T, product string) *machine {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	m := &machine{t: t, root: root}
	m.write(root, files{"class/dmi/id/product_name": product})
	return m
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) write(dir string, contents files) {
	for name, text := range contents {
		m.must(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		m.must(os.WriteFile(filepath.Join(dir, name), []byte(text+"\n"), 0o644))
	}
}

// pci adds a device or bridge at a path below /sys/devices.
func (m *machine) pci(path string, contents ...files) string {
	dir := filepath.Join(m.root, "devices", path)
	for _, c := range contents {
		m.write(dir, c)
	}
	bus := filepath.Join(m.root, "bus/pci/devices")
	m.must(os.MkdirAll(bus, 0o755))
	m.must(os.Symlink("../../../devices/"+path, filepath.Join(bus, filepath.Base(path))))
	return dir
}

func (m *machine) nic(name, path string, gigabits uint64, contents ...files) {
	m.nics = append(m.nics, &fabric.NIC{Name: name, Provider: "rdma", PCIPath: m.pci(path, contents...), Speed: gigabits * 1e9})
	slices.SortFunc(m.nics, func(a, b *fabric.NIC) int { return strings.Compare(a.Name, b.Name) })
}

func (m *machine) devices(s config.Settings) (*Host, []Device) {
	m.t.Helper()
	h := Detect(m.root)
	devices, err := h.Devices(m.nics, s)
	m.must(err)
	return h, devices
}

var (
	bridge   = files{"class": "0x060400"}
	nvidia   = files{"class": "0x030200", "vendor": "0x10de", "device": "0x2330"}
	amd      = files{"class": "0x038000", "vendor": "0x1002", "device": "0x7408"}
	console  = files{"class": "0x030000", "vendor": "0x1d0f", "device": "0x1111"}
	cassini  = files{"class": "0x020000", "vendor": "0x17db", "device": "0x0501"}
	connectX = files{"class": "0x020700", "vendor": "0x15b3", "device": "0x1021"}
)

func efa(function int) files {
	return files{
		"class": "0x020000", "vendor": "0x1d0f", "device": "0xefa1", "max_link_speed": "Unknown", "max_link_width": "255",
		"infiniband/rdmap/node_guid": fmt.Sprintf("0a1b:2c3d:0001:4f%02x", function),
	}
}

func onNode(node int) files {
	return files{"numa_node": fmt.Sprint(node), "local_cpulist": fmt.Sprintf("%d-%d,%d", 2*node, 2*node+1, 8+node)}
}

func link(speed string, lanes int) files {
	return files{"max_link_speed": speed + " GT/s PCIe", "max_link_width": fmt.Sprint(lanes)}
}

// switchAt adds a root port and a switch on a new root bus. It returns the path
// for a device at each of the switch's ports.
func (m *machine) switchAt(bus int, place files) func(port int) string {
	upstream := fmt.Sprintf("pci0000:%02x/0000:%02x:00.0/0000:%02x:00.0", bus, bus, bus+1)
	m.pci(upstream, bridge, place)
	return func(port int) string {
		return fmt.Sprintf("%s/0000:%02x:%02x.0/0000:%02x:00.0", upstream, bus+2, port, bus+3+port)
	}
}

// p5 has eight switches, each with a GPU and four EFA NICs. functions says
// which function of its card each of the four is.
func p5(t *testing.T, functions [4]int, place func(node int) files) *machine {
	m := newMachine(t, "p5.48xlarge")
	m.pci("pci0000:00/0000:00:03.0", console)
	for gpu := range 8 {
		near := place(gpu / 4)
		port := m.switchAt(0x40+0x10*gpu, near)
		for i, function := range functions {
			m.nic(fmt.Sprintf("%c%d", 'z'-gpu, i), port(i), 100, efa(function), near)
		}
		m.pci(port(4), nvidia, near)
	}
	return m
}

// p4d has two GPUs and a NIC directly on each of four root buses.
func p4d(t *testing.T) *machine {
	m := newMachine(t, "p4d.24xlarge")
	for _, bus := range []string{"10", "20", "90", "a0"} {
		at := fmt.Sprintf("pci0000:%s/0000:%s:", bus, bus)
		m.nic("efa"+bus+"-rdm", at+"1b.0", 100, efa(0), onNode(-1))
		m.pci(at+"1c.0", nvidia, onNode(-1))
		m.pci(at+"1d.0", nvidia, onNode(-1))
	}
	return m
}

// slingshotNode has a GPU and a NIC on separate root ports of each NUMA node.
func slingshotNode(t *testing.T) *machine {
	m := newMachine(t, "HPE_CRAY_EX235A")
	for node := range 4 {
		at := fmt.Sprintf("pci0000:%d0/0000:%d0:", node, node)
		m.nic(fmt.Sprint("cxi", node), fmt.Sprintf("%s01.1/0000:%d1:00.0", at, node), 200, cassini, onNode(node))
		m.pci(fmt.Sprintf("%s03.1/0000:%d2:00.0", at, node), amd, onNode(node))
	}
	return m
}

func namesOfDevices(devices []Device) string {
	var names []string
	for _, d := range devices {
		names = append(names, d.Name)
	}
	return strings.Join(names, " ")
}

// cleanEnvironment empties every variable that this package reads or sets,
// until the test ends, and returns a logger and what it has written.
func cleanEnvironment(t *testing.T) (*slog.Logger, *bytes.Buffer) {
	for _, name := range []string{"NCCL_PROTO", "NCCL_TOPO_FILE", "NCCL_ALLOC_P2P_NET_LL_BUFFERS", "NCCL_NET_SHARED_BUFFERS"} {
		t.Setenv(name, "")
	}
	for _, p := range platforms {
		for _, v := range p.variables {
			t.Setenv(v.name, "")
		}
	}
	logged := new(bytes.Buffer)
	return slog.New(slog.NewTextHandler(logged, nil)), logged
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}
