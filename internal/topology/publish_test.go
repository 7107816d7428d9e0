package topology

import (
	"encoding/xml"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/weft/weft/internal/config"
)

type node struct {
	XMLName  xml.Name
	Version  string `xml:"version,attr"`
	Node     string `xml:"numaid,attr"`
	Address  string `xml:"busid,attr"`
	Class    string `xml:"class,attr"`
	Speed    string `xml:"link_speed,attr"`
	Width    string `xml:"link_width,attr"`
	Children []node `xml:",any"`
}

// ncclLine is what NCCL's parser takes: it knows no declaration or tab, and
// reads an attribute after every space in a tag.
var ncclLine = regexp.MustCompile(`^ *(</(system|cpu|pci)>|<(system|cpu|pci)( [a-z_]+="[^"]{1,253}")+/?>)\n$`)

func parseAsNCCL(t *testing.T, text string) node {
	t.Helper()
	for line := range strings.Lines(text) {
		if !ncclLine.MatchString(line) {
			t.Errorf("NCCL would refuse %q", line)
		}
	}
	var system node
	if err := xml.Unmarshal([]byte(text), &system); err != nil || system.XMLName.Local != "system" || system.Version != "1" {
		t.Fatalf("%v in %s", err, text)
	}
	return system
}

// outline prints a branch briefly: addresses without their domain, and links where given.
func (n node) outline() string {
	text := n.Node + strings.TrimPrefix(n.Address, "0000:")
	if n.Width != "" {
		text += "=" + strings.TrimSuffix(n.Speed, " GT/s PCIe") + "x" + n.Width
	}
	var children []string
	for _, c := range n.Children {
		children = append(children, c.outline())
	}
	if children != nil {
		text += "(" + strings.Join(children, " ") + ")"
	}
	return text
}

func (m *machine) publish() node {
	m.t.Helper()
	if exists(siteFile) {
		m.t.Skip("this host has a topology of its own")
	}
	h, devices := m.devices(config.Default())
	m.must(h.Publish(devices))
	runtime.GC() // nothing may close the file
	text, err := os.ReadFile(config.Getenv("NCCL_TOPO_FILE"))
	m.must(err)
	return parseAsNCCL(m.t, string(text))
}

func TestP5LinksCarryTheWholeDevice(t *testing.T) {
	cleanEnvironment(t)
	system := p5(t, [4]int{1, 0, 1, 0}, onNode).publish()
	// 34 lanes of 12 Gbit/s are the fewest that carry 400.
	const want = "1(81:00.0(84:00.0=16.0x34 87:00.0) 91:00.0(94:00.0=16.0x34 97:00.0) " +
		"a1:00.0(a4:00.0=16.0x34 a7:00.0) b1:00.0(b4:00.0=16.0x34 b7:00.0))"
	if len(system.Children) != 2 || system.Children[1].outline() != want {
		t.Errorf("got %s", system.outline())
	}
}

func TestP4dSwitchesAreRestored(t *testing.T) {
	cleanEnvironment(t)
	system := p4d(t).publish()
	const want = "(0(ffff:ff:01.0=8.0x16(10:1b.0 10:1c.0 10:1d.0) ffff:ff:02.0=8.0x16(20:1b.0 20:1c.0 20:1d.0)) " +
		"1(ffff:ff:03.0=8.0x16(90:1b.0 90:1c.0 90:1d.0) ffff:ff:04.0=8.0x16(a0:1b.0 a0:1c.0 a0:1d.0)))"
	if system.outline() != want {
		t.Fatalf("got %s", system.outline())
	}
	if class := system.Children[0].Children[0].Class; class != "0x060400" {
		t.Errorf("NCCL would not take class %q for a switch", class)
	}
}

func TestSwitchesBelowTheCommonOneAreWidened(t *testing.T) {
	cleanEnvironment(t)
	m := newMachine(t, "")
	port := m.switchAt(0x10, onNode(0))
	m.pci(port(0), bridge, link("16.0", 16))
	m.pci(port(0)+"/0000:20:00.0", bridge, link("16.0", 8)) // slower than the NIC in it
	m.nic("a", port(0)+"/0000:20:00.0/0000:21:00.0", 100, connectX, link("32.0", 16))
	m.nic("b", port(1), 100, connectX, link("16.0", 16))
	m.pci(port(2), nvidia)
	if got := m.publish().outline(); got != "(0(11:00.0(13:00.0=16.0x24(21:00.0=16.0x24) 15:00.0)))" {
		t.Errorf("got %s", got)
	}
}

func TestPublishOnlyWhenItHelps(t *testing.T) {
	cleanEnvironment(t)
	for m, own := range map[*machine]string{slingshotNode(t): "", virtualNICs(t, "a"): "", p4d(t): "/site/topology.xml"} {
		t.Setenv("NCCL_TOPO_FILE", own)
		h, devices := m.devices(config.Default())
		if err := h.Publish(devices); err != nil || config.Getenv("NCCL_TOPO_FILE") != own {
			t.Errorf("%q: NCCL_TOPO_FILE became %q: %v", h.Product(), config.Getenv("NCCL_TOPO_FILE"), err)
		}
	}
}

func TestPublishReplacesAnInheritedPathAndOpensOneFile(t *testing.T) {
	cleanEnvironment(t)
	t.Setenv("NCCL_TOPO_FILE", ownFiles+"9999")
	m := p4d(t)
	m.publish()
	first := config.Getenv("NCCL_TOPO_FILE")
	if m.publish(); config.Getenv("NCCL_TOPO_FILE") != first {
		t.Errorf("a second start moved from %s to %s", first, config.Getenv("NCCL_TOPO_FILE"))
	}
}
