package fabric

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// This file ranks the addresses that TCP could use. interfaces.go applies the settings.

// placement is what the kernel knows of an offer's address.
type placement struct {
	hostAddress
	order    int  // among the host's addresses
	leadsOut bool // its interface has the default route of its IP version
	nearRoot bool // its subnet contains the address in NCCL_COMM_ID
}

// place adds to each offer what the kernel knows of it.
func place(offers []offer, root string) {
	links, _ := net.Interfaces() // without them, nothing is known
	indexes := make(map[string]int, len(links))
	for _, link := range links {
		indexes[link.Name] = link.Index
	}
	addresses, roots := hostAddresses(), resolve(root)
	// These addresses are reserved for documentation, so asking for their route finds the default
	// one.
	outByFour, outBySix := egress(netip.Addr{}, netip.MustParseAddr("203.0.113.1")), egress(netip.Addr{}, netip.MustParseAddr("2001:db8:ffff::1"))
	for i, o := range offers {
		link := indexes[linkOf(o.name)]
		if at := slices.IndexFunc(addresses, func(a hostAddress) bool { return a.link == link && a.prefix.Addr() == o.ip }); at >= 0 {
			offers[i].placement = placement{
				hostAddress: addresses[at], order: at,
				leadsOut: o.ip.Is4() && link == outByFour || o.ip.Is6() && link == outBySix,
				// A host's own name often resolves to loopback there, but to a real address on
				// other hosts. So loopback never counts as near the root.
				nearRoot: !o.ip.IsLoopback() && slices.ContainsFunc(roots, addresses[at].prefix.Contains),
			}
		}
	}
}

// linkOf drops the label of an alias such as eth0:1.
func linkOf(name string) string {
	link, _, _ := strings.Cut(name, ":")
	return link
}

// resolve returns the addresses of a host:port. It is only a hint, and NCCL reports a wrong one.
func resolve(address string) []netip.Addr {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i := range ips {
		ips[i] = ips[i].Unmap()
	}
	return ips
}

// unready reports whether the address is still being checked for duplicates, or
// has one. No socket can be bound to it.
func (o offer) unready() bool {
	return o.flags&unix.IFA_F_DADFAILED != 0 || o.flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_OPTIMISTIC) == unix.IFA_F_TENTATIVE
}

// helperName matches what containers, hypervisors and management
// controllers add to a host, and what ends there. NCCL knows the first two.
var helperName = regexp.MustCompile(`^(docker|virbr|br-[0-9a-f]{12}$|podman|lxc|lxdbr|incusbr|vmnet|vboxnet|` +
	`kube-|nodelocaldns|cali|dummy|idrac|bmc_|cni-podman)`)

// overlayName matches the interfaces of networks that are laid over another one.
// They reach other hosts, but more slowly than the NIC beneath them.
var overlayName = regexp.MustCompile(`^(cni|cbr|flannel|vxlan\.calico|tunl|cilium_|weave|tailscale)`)

// A standing says how likely an address is to reach the job's other hosts, best
// first. The first three are NCCL's order. NCCL counts link-local addresses and
// most helpers among them, and then fails to connect.
type standing int

const (
	infiniBand standing = iota
	nearRoot
	ordinary
	overlay
	linkLocal
	loopback
	helper
)

func (o offer) standing() standing {
	switch {
	case helperName.MatchString(o.name) && !o.leadsOut && !o.nearRoot:
		return helper
	case overlayName.MatchString(o.name) && !o.leadsOut && !o.nearRoot:
		if o.ip.IsGlobalUnicast() {
			return overlay
		}
		return helper
	case o.ip.Is6() && o.ip.IsLinkLocalUnicast() && strings.HasPrefix(o.name, "veth"):
		return helper // the host's end of a container's link
	case o.ip.IsLinkLocalUnicast():
		return linkLocal
	case strings.HasPrefix(o.name, "ib"):
		return infiniBand
	case o.nearRoot:
		return nearRoot
	case o.ip.IsLoopback():
		return loopback
	}
	return ordinary
}

// best keeps the offers of the lowest rank.
func best[T cmp.Ordered](offers []offer, rank func(offer) T) []offer {
	if len(offers) == 0 {
		return nil
	}
	lowest := rank(slices.MinFunc(offers, func(a, b offer) int { return cmp.Compare(rank(a), rank(b)) }))
	return keep(offers, func(o offer) bool { return rank(o) == lowest })
}

// oneVersion keeps one kind of address, since any device may have to reach any other. That is IPv4,
// unless no IPv4 address has the default route and an interface with only IPv6 does.
func oneVersion(offers []offer) []offer {
	four := keep(offers, func(o offer) bool { return o.rank() == 0 })
	sixAlone := func(o offer) bool {
		return o.leadsOut && o.rank() == 1 && !slices.ContainsFunc(four, func(other offer) bool { return other.name == o.name })
	}
	if slices.ContainsFunc(offers, sixAlone) && !slices.ContainsFunc(four, func(o offer) bool { return o.leadsOut }) {
		offers = keep(offers, func(o offer) bool { return o.ip.Is6() })
	}
	return best(offers, offer.rank)
}

// compareAddresses puts first the address that an interface is to use: its
// primary one, unless that is expiring or is a service's, with no subnet.
func compareAddresses(a, b offer) int {
	doubt := func(o offer) int {
		if o.prefix.IsSingleIP() || o.flags&(unix.IFA_F_DEPRECATED|unix.IFA_F_TEMPORARY) != 0 {
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(doubt(a), doubt(b)), cmp.Compare(a.order, b.order))
}
