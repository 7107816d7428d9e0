package topology

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weft/weft/internal/fabric"
)

// An element is a tag in NCCL's topology file. NCCL fills in from sysfs every
// attribute that is left out, and drops the branches that it does not use.
type element struct {
	tag        string
	identity   string // the attributes that tell it from its siblings
	attributes string
	children   []*element
}

// child returns the child with the given identity, which it adds if need be.
func (e *element) child(tag, identity string) *element {
	i := slices.IndexFunc(e.children, func(c *element) bool { return c.identity == identity })
	if i < 0 {
		i = len(e.children)
		e.children = append(e.children, &element{tag: tag, identity: identity})
	}
	return e.children[i]
}

func (e *element) cpu(node int) *element { return e.child("cpu", fmt.Sprintf(`numaid="%d"`, node)) }

func (e *element) pci(address string) *element { return e.child("pci", `busid="`+address+`"`) }

// write prints the subset of XML that NCCL parses: no declaration, no tabs,
// and no space that is not followed by an attribute.
func (e *element) write(out *strings.Builder, indent string) {
	out.WriteString(indent + "<" + strings.TrimSpace(e.tag+" "+e.identity+" "+e.attributes))
	if len(e.children) == 0 {
		out.WriteString("/>\n")
		return
	}
	out.WriteString(">\n")
	// NCCL keeps its own lists in this order, and searches them in it.
	slices.SortFunc(e.children, func(a, b *element) int { return cmp.Compare(a.identity, b.identity) })
	for _, c := range e.children {
		c.write(out, indent+"  ")
	}
	out.WriteString(indent + "</" + e.tag + ">\n")
}

// hiddenSwitch describes a switch that sysfs cannot: PCIe 3 x16, as on a p4d.
const hiddenSwitch = `class="0x060400" vendor="0xffff" device="0xffff" subsystem_vendor="0xffff" subsystem_device="0xffff" ` +
	`link_speed="8.0 GT/s PCIe" link_width="16"`

// needsDescribing reports whether NCCL would misread this host from sysfs.
func (h *Host) needsDescribing(devices []Device) bool {
	grouped := func(d Device) bool { return pciPath(d.PCIPath).isDevice() && len(distinct(d.NICs)) > 1 }
	return len(h.gpus) > 0 && (h.platform.hidden != nil || slices.ContainsFunc(devices, grouped))
}

// describe returns the topology file: every GPU, and the first NIC of every
// device, which stands for them all.
func (h *Host) describe(devices []Device) string {
	system := &element{tag: "system", identity: `version="1"`}
	for _, gpu := range h.gpus {
		h.place(system, gpu)
	}
	for _, d := range devices {
		first := pciPath(d.PCIPath)
		if !first.isDevice() {
			continue
		}
		elements := h.place(system, first)
		if len(distinct(d.NICs)) > 1 {
			widen(elements, d)
		}
	}
	var out strings.Builder
	system.write(&out, "")
	return out.String()
}

// place adds a device, and returns its element and those of the switches above it.
func (h *Host) place(system *element, device pciPath) map[pciPath]*element {
	chain := append([]pciPath{device}, device.switches()...)
	parent := h.root(system, chain[len(chain)-1])
	elements := make(map[pciPath]*element)
	for _, p := range slices.Backward(chain) {
		parent = parent.pci(p.address())
		elements[p] = parent
	}
	return elements
}

// root returns what a device or switch at the top of sysfs really hangs from.
func (h *Host) root(system *element, top pciPath) *element {
	for i, s := range h.platform.hidden {
		if !matches(s.addresses, top.address()) {
			continue
		}
		if !s.switched {
			return system.cpu(s.node)
		}
		invented := system.cpu(s.node).pci(fmt.Sprintf("ffff:ff:%02x.0", i+1))
		invented.attributes = hiddenSwitch
		return invented
	}
	return system.cpu(top.numaNode())
}

// widen gives the first NIC's link the capacity of all the device's links, and
// likewise each switch above it that only some of the NICs are behind.
func widen(elements map[pciPath]*element, d Device) {
	const speed, transfers = "16.0 GT/s PCIe", 16
	var rate uint64
	var counted []pciPath // two ports of one function share a link
	for _, nic := range distinct(d.NICs) {
		if p := pathOf(nic); p == "" || p.linkRate() == 0 {
			rate += nic.Speed
		} else if !slices.Contains(counted, p) {
			rate, counted = rate+p.linkRate(), append(counted, p)
		}
	}
	for p, e := range elements {
		shared := !slices.ContainsFunc(d.NICs, func(nic *fabric.NIC) bool { return !p.contains(pathOf(nic)) })
		if !shared && rate > p.linkRate() {
			// NCCL only multiplies the two, so any width will do.
			e.attributes = fmt.Sprintf(`link_speed="%s" link_width="%d"`, speed, divideUp(rate, laneRates[transfers]))
		}
	}
}
