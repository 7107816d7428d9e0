package fabric

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/weft/weft/internal/plain"
)

var errNoInterface = errors.New("no interface")

// offer is one of fi_getinfo's answers, which repeat a NIC for each of its
// addresses and configurations.
type offer struct {
	index int
	name  string
	ip    netip.Addr // invalid where addresses are not IP's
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
func (q Query) chooseInterfaces(offers []offer, iface variable) ([]offer, error) {
	present := interfaceNames(offers)
	offers = keep(offers, func(o offer) bool { return o.ip.Is4() || q.IPv6 && !o.ip.IsLinkLocalUnicast() })

	var rule string
	pattern := strings.TrimSpace(q.Interfaces)
	named := keep(offers, func(o offer) bool { return slices.Contains(q.Named, o.name) })
	switch {
	case iface.value != "":
		rule = fmt.Sprintf("%s=%q", iface.name, iface.value)
		offers = keep(offers, func(o offer) bool { return o.name == iface.value })
	case len(named) > 0:
		// The others stay, so that a misspelt name can be answered with the right ones.
		offers = keep(offers, func(o offer) bool { return !o.ip.IsLoopback() || slices.Contains(q.Named, o.name) })
	case pattern != "":
		rule = fmt.Sprintf("NCCL_SOCKET_IFNAME=%q", pattern)
		offers = keep(offers, func(o offer) bool { return matchesIfname(pattern, o.name) })
		if strings.HasPrefix(pattern, "^") {
			offers = loopbackOnlyAlone(offers)
		}
	default:
		exclude := q.Exclude
		if exclude == nil {
			exclude = []string{"docker0"}
		}
		rule = fmt.Sprintf("OFI_NCCL_EXCLUDE_TCP_IF=%q", strings.Join(exclude, ","))
		offers = loopbackOnlyAlone(keep(offers, func(o offer) bool {
			return o.ip.IsLoopback() || !slices.Contains(exclude, o.name)
		}))
	}
	if len(offers) == 0 {
		family := "an IPv4 address (OFI_NCCL_USE_IPV6_TCP=1 allows IPv6)"
		if q.IPv6 {
			family = "an address"
		}
		return nil, fmt.Errorf("%s leaves %w that is up and has %s, of %s", rule, errNoInterface, family, strings.Join(present, ", "))
	}
	return offers, nil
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

func loopbackOnlyAlone(offers []offer) []offer {
	if others := keep(offers, func(o offer) bool { return !o.ip.IsLoopback() }); len(others) > 0 {
		return others
	}
	return offers
}

// eachOnce keeps the first offer of each NIC, sorted by name. Rails must reach
// each other, so it keeps only the best kind of address on offer.
func eachOnce(offers []offer) []offer {
	best := slices.MinFunc(offers, func(a, b offer) int { return cmp.Compare(a.rank(), b.rank()) }).rank()
	offers = keep(offers, func(o offer) bool { return o.rank() == best })
	slices.SortStableFunc(offers, func(a, b offer) int { return compareNames(a.name, b.name) })
	return slices.CompactFunc(offers, func(a, b offer) bool { return a.name == b.name })
}

// rank orders kinds of address, best first.
func (o offer) rank() int {
	switch {
	case o.ip.Is4():
		return 0
	case o.ip.Is6() && !o.ip.IsLinkLocalUnicast():
		return 1
	case !o.ip.IsValid():
		return 2
	default:
		return 3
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
