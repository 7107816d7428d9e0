package topology

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
)

var alternating = [4]int{0, 1, 0, 1}

func TestP5HasADeviceForEachGPU(t *testing.T) {
	// However the hypervisor numbers them, rails alternate between functions.
	for functions, order := range map[[4]int]string{alternating: "X0+X1+X2+X3", {1, 0, 1, 0}: "X1+X0+X3+X2", {1, 1, 0, 0}: "X2+X0+X3+X1"} {
		h, devices := p5(t, functions, onNode).devices(config.Default())
		if len(devices) != 8 || h.GPUs() != 8 {
			t.Fatalf("%d GPUs, devices %s", h.GPUs(), namesOfDevices(devices))
		}
		for i, d := range devices {
			name, node := strings.ReplaceAll(order, "X", string(rune('z'-i))), i/4
			if d.Name != name || d.Speed != 400e9 || d.PCIPath != d.NICs[0].PCIPath || !slices.Equal(d.Members, []int{i}) ||
				!slices.Equal(d.CPUs, []int{2 * node, 2*node + 1, 8 + node}) {
				t.Errorf("device %d is %+v, want %s", i, d, name)
			}
		}
	}
}

func TestGrouping(t *testing.T) {
	oneSwitch := func(product string, gpus, nics int) *machine {
		m := newMachine(t, product)
		port := m.switchAt(0x10, onNode(0))
		for i := range nics {
			m.nic(string(rune('a'+i)), port(i), 200, efa(i%2))
		}
		for i := range gpus {
			m.pci(port(nics+i), nvidia)
		}
		return m
	}
	withFarNICs := func(m *machine) *machine {
		m.nic("far0", "pci0000:00/0000:00:05.0", 100, connectX)
		m.nic("far1", "pci0000:00/0000:00:06.0", 100, connectX)
		return m
	}
	for _, c := range []struct {
		name string
		*machine
		want string
	}{
		{"p4d", p4d(t), "efa10-rdm efa20-rdm efa90-rdm efaa0-rdm"},
		{"Slingshot", slingshotNode(t), "cxi0 cxi1 cxi2 cxi3"},
		{"two GPUs on a switch", oneSwitch("", 2, 4), "a+b c+d"},
		{"uneven", oneSwitch("", 2, 3), "a+b c"},
		{"more GPUs than NICs", oneSwitch("", 3, 2), "a b"},
		{"more NICs than rails", oneSwitch("", 1, 10), "a+b+c+d+e f+g+h+i+j"},
		{"no GPU", oneSwitch("", 0, 2), "a b"},
		{"NICs far from any GPU", withFarNICs(oneSwitch("", 1, 2)), "a+b far0 far1"},
		{"GB200 skips those", withFarNICs(oneSwitch("p6e-gb200.36xlarge", 1, 2)), "a+b"},
	} {
		if _, devices := c.devices(config.Default()); namesOfDevices(devices) != c.want {
			t.Errorf("%s: got %s, want %s", c.name, namesOfDevices(devices), c.want)
		}
	}
}

func TestContainerWithoutNUMADataOrAllItsNICs(t *testing.T) {
	m := p5(t, alternating, func(int) files { return nil })
	m.nics = slices.DeleteFunc(m.nics, func(nic *fabric.NIC) bool { return nic.Name < "y" })
	h, devices := m.devices(config.Default())
	if namesOfDevices(devices) != "z0+z1+z2+z3 y0+y1+y2+y3" || devices[0].CPUs != nil {
		t.Errorf("got %+v", devices)
	}
	if system := parseAsNCCL(t, h.describe(devices)); len(system.Children) != 1 || system.Children[0].Node != "-1" {
		t.Errorf("want one unknown NUMA node, as NCCL would have it; got %+v", system.Children)
	}
}

func virtualNICs(t *testing.T, names ...string) *machine {
	m := &machine{t: t, root: t.TempDir() + "/no-sysfs"}
	for _, name := range names {
		m.nics = append(m.nics, &fabric.NIC{Name: name, Provider: "veth", Speed: 10e9})
	}
	return m
}

func TestNamedAndForcedRails(t *testing.T) {
	m := virtualNICs(t, "a", "b", "c", "d-rdm")
	for _, c := range []struct {
		rails [][]string
		force int
		want  string
	}{
		{[][]string{{"c", "A"}, {"d"}}, 0, "c+a[c a]20 d-rdm[d-rdm]10"},
		{[][]string{{"a", "a"}, {"a"}}, 0, "a[a a]10 a#2[a]10"},
		{[][]string{{"a", "b", "c"}}, 2, "a+b[a b]20"},
		{[][]string{{"a", "b"}}, 4, "a+b[a b a b]20"},
		{nil, 2, "a[a a]10 b[b b]10 c[c c]10 d-rdm[d-rdm d-rdm]10"},
	} {
		_, devices := m.devices(config.Settings{Rails: c.rails, ForceRails: c.force})
		var got []string
		for _, d := range devices {
			got = append(got, fmt.Sprintf("%s%v%d", d.Name, namesOf(d.NICs), d.Speed/1e9))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%v, forcing %d: got %s, want %s", c.rails, c.force, got, c.want)
		}
	}
	_, err := Detect(m.root).Devices(m.nics, config.Settings{Rails: [][]string{{"a", "e"}}})
	expectError(t, err, `WEFT_RAILS names "e"`, "a, b, c, d-rdm")
	_, err = Detect(m.root).Devices(m.nics, config.Settings{Rails: [][]string{{"a", "b"}}, ForceRails: 3})
	expectError(t, err, "OFI_NCCL_FORCE_NUM_RAILS=3", "multiple")
}

func TestFuse(t *testing.T) {
	_, devices := virtualNICs(t, strings.Split("abcdefghi", "")...).devices(config.Default())
	for _, c := range []struct {
		members []int
		name    string
	}{{[]int{2, 0}, "c+a"}, {[]int{2, 0}, "c+a#2"}, {[]int{1}, "b"}, {[]int{0, 1, 2, 3, 4, 5, 6, 7}, "a+b+c+d+e+f+g+h"}} {
		d, err := Fuse(devices, c.members)
		if err != nil || d.Name != c.name || d.Speed != uint64(len(c.members))*10e9 || len(d.NICs) != len(c.members) ||
			d.NICs[0] != devices[c.members[0]].NICs[0] || !slices.Equal(d.Members, c.members) {
			t.Fatalf("%v: got %+v, %v", c.members, d, err)
		}
		devices = append(devices, d)
	}
	for _, members := range [][]int{nil, {-1}, {0, 99}, {3, 3}, {0, 9}, {11}, {0, 1, 2, 3, 4, 5, 6, 7, 8}} {
		if _, err := Fuse(devices, members); !errors.Is(err, ErrBadFusion) {
			t.Errorf("%v: got %v", members, err)
		}
	}
	_, wide := virtualNICs(t, "a", "b").devices(config.Settings{ForceRails: 5})
	_, err := Fuse(wide, []int{0, 1})
	expectError(t, err, "10 rails")
}

func TestOnlyTCPOpened(t *testing.T) {
	t.Setenv("FI_TCP_IFACE", "lo")
	t.Setenv("FI_NET_IFACE", "lo")
	found, err := fabric.Discover(fabric.Query{Provider: "tcp"})
	if err != nil {
		t.Fatal(err)
	}
	byClass := newMachine(t, "")
	byClass.write(byClass.root, files{"class/cxi/cxi0/dev": "235:0"})
	for m, cure := range map[*machine]string{p4d(t): "/dev/infiniband", slingshotNode(t): "VNI", byClass: "/dev/cxi"} {
		for _, provider := range []string{"", "^tcp"} {
			_, err := Detect(m.root).Devices(found.NICs, config.Settings{Provider: provider})
			expectError(t, err, "only TCP", cure, "FI_PROVIDER=tcp")
		}
		for _, provider := range []string{"TCP", "net", "tcp;ofi_rxm", "efa,tcp"} {
			if _, err := Detect(m.root).Devices(found.NICs, config.Settings{Provider: provider}); err != nil {
				t.Errorf("FI_PROVIDER=%s: %v", provider, err)
			}
		}
	}
	if _, err := Detect(newMachine(t, "").root).Devices(found.NICs, config.Default()); err != nil {
		t.Errorf("a host with nothing better: %v", err)
	}
}

func BenchmarkDetect(b *testing.B) {
	for b.Loop() {
		Detect("/sys")
	}
}
