package fabric

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/weft/weft/internal/base/plain"
)

var errNoInterface = errors.New("no interface")

// offer is one of fi_getinfo's answers, which repeat a NIC for each of its
// addresses and configurations.
type offer struct {
	index     int
	name      string
	ip        netip.Addr // invalid where addresses are not IP's
	placement            // under TCP
	caveat    string
}

// variable is an environment variable, with its value.
type variable struct{ name, value string }

var ifaceVariables = []string{"FI_TCP_IFACE", "FI_NET_IFACE"}

// ifaceVariable returns libfabric's own choice of interface. weft picks between
// tcp and net by the library's version, so either's variable counts for both.
func ifaceVariable(p provider) variable {
	names := slices.Clone(ifaceVariables)
	if p.core() == "net" {
		slices.Reverse(names)
	}
	for _, name := range names {
		if value := plain.Value(getenv(name)); value != "" {
			return variable{name, value}
		}
	}
	return variable{}
}

// chooseInterfaces keeps the offers on the interfaces that TCP is to use.
// What a setting names is used whatever its standing.
func (q Query) chooseInterfaces(offers []offer, iface variable) ([]offer, error) {
	all := offers
	offers = keep(offers, func(o offer) bool { return !o.unready() && (o.ip.Is4() && !q.NoIPv4 || o.ip.Is6() && !q.NoIPv6) })

	var rule string
	pattern := strings.TrimSpace(q.Interfaces)
	isNamed := func(o offer) bool { return slices.Contains(q.Named, o.name) }
	switch {
	case iface.value != "":
		rule = fmt.Sprintf("%s=%q", iface.name, iface.value)
		offers = keep(offers, func(o offer) bool { return o.name == iface.value })
	case slices.ContainsFunc(offers, isNamed):
		// The interfaces that are not named stay too, so that the error for a misspelt name can
		// list the right ones. A rail talks only to the same rail of a peer, so the rails need not
		// share an IP version.
		return keep(offers, func(o offer) bool { return !o.ip.IsLoopback() || isNamed(o) }), nil
	case pattern != "":
		rule = fmt.Sprintf("NCCL_SOCKET_IFNAME=%q", pattern)
		offers = keep(offers, func(o offer) bool { return matchesIfname(pattern, o.name) })
		if strings.HasPrefix(pattern, "^") {
			offers = best(offers, func(o offer) standing { return max(o.standing(), ordinary) })
		}
	default:
		rule = fmt.Sprintf("OFI_NCCL_EXCLUDE_TCP_IF=%q", strings.Join(q.Exclude, ","))
		offers = keep(offers, func(o offer) bool { return o.ip.IsLoopback() || !slices.Contains(q.Exclude, o.name) })
		offers = best(offers, offer.standing)
		for i, o := range offers {
			if lost := eachOnce(best(all, offer.standing))[0]; o.standing() > max(lost.standing(), ordinary) && lost.standing() <= overlay && !slices.Contains(q.Exclude, lost.name) {
				offers[i].caveat = fmt.Sprintf("%s may reach no other host, but %s lacks %s", o.name, lost.name, q.wantedAddress())
			}
		}
	}
	if len(offers) == 0 {
		return nil, fmt.Errorf("%s leaves %w that is up and has %s, of %s", rule, errNoInterface, q.wantedAddress(), strings.Join(interfaceNames(all), ", "))
	}
	return withoutAliases(oneVersion(offers)), nil
}

func (q Query) wantedAddress() string {
	switch {
	case q.NoIPv4:
		return "an IPv6 address, which NCCL_SOCKET_FAMILY asks for"
	case q.NoIPv6:
		return "an IPv4 address, which NCCL_SOCKET_FAMILY or OFI_NCCL_USE_IPV6_TCP asks for"
	}
	return "a usable address"
}

// withoutAliases drops eth0:1 where eth0 is there too, as they are one NIC.
func withoutAliases(offers []offer) []offer {
	names := interfaceNames(offers)
	return keep(offers, func(o offer) bool { return o.name == linkOf(o.name) || !slices.Contains(names, linkOf(o.name)) })
}

// matchesIfname applies NCCL's syntax: prefixes between commas, after = for
// whole names, and after ^ to exclude them.
func matchesIfname(pattern, name string) bool {
	pattern, exclude := strings.CutPrefix(pattern, "^")
	pattern, exact := strings.CutPrefix(pattern, "=")
	return exclude != slices.ContainsFunc(splitList(pattern), func(item string) bool {
		item, _, _ = strings.Cut(item, ":") // NCCL allows a port
		return name == item || !exact && strings.HasPrefix(name, item)
	})
}

// eachOnce keeps the best offer of each NIC, sorted by name.
func eachOnce(offers []offer) []offer {
	slices.SortStableFunc(offers, func(a, b offer) int { return cmp.Or(compareNames(a.name, b.name), compareAddresses(a, b)) })
	return slices.CompactFunc(offers, func(a, b offer) bool { return a.name == b.name })
}

// rank orders kinds of address, best first.
func (o offer) rank() int {
	switch local := o.ip.IsLinkLocalUnicast(); {
	case o.ip.Is4() && !local:
		return 0
	case o.ip.Is6() && !local:
		return 1
	case !o.ip.IsValid():
		return 2
	case o.ip.Is4():
		return 3
	default:
		return 4
	}
}

// compareNames sorts eth2 before eth10.
func compareNames(a, b string) int {
	stemA, stemB := strings.TrimRight(a, "0123456789"), strings.TrimRight(b, "0123456789")
	return cmp.Or(cmp.Compare(stemA, stemB), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

func interfaceNames(offers []offer) []string {
	var names []string
	for _, o := range offers {
		names = append(names, o.name)
	}
	slices.SortFunc(names, compareNames)
	return slices.Compact(names)
}

func keep(offers []offer, wanted func(offer) bool) []offer {
	return slices.DeleteFunc(slices.Clone(offers), func(o offer) bool { return !wanted(o) })
}
