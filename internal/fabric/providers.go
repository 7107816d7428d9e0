package fabric

import (
	"slices"
	"strings"
)

// provider is one way of running over libfabric, with what fi_getinfo does not
// say about it.
type provider struct {
	name   string  // as weft reports it
	stack  string  // libfabric's name for it, where that differs
	fabric string  // the fabric's name, where the provider has several
	since  version // the first API that has it
	before version // the first that no longer has it, if any

	pins    bool // registration pins pages for a NIC
	sockets bool // NICs are the kernel's network interfaces
	dials   bool // weft makes its connections, on FI_EP_MSG
	classes bool // it has a traffic class for low latency
	// delivers says that it is known to end a piece only once that is in the peer's memory.
	// Any provider accepts FI_DELIVERY_COMPLETE, and not every one obeys it.
	delivers bool
	lengths  bool // the completion of a peer's write says how long that was
}

// providers is in order of preference. psm3 also answers for plain Ethernet,
// and shm reaches no other host, so both come after TCP.
var providers = []provider{
	{name: "efa-direct", stack: "efa", fabric: "efa-direct", since: v2_1, pins: true, classes: true, delivers: true, lengths: true},
	{name: "efa", pins: true, classes: true, delivers: true, lengths: true},
	{name: "cxi", pins: true, classes: true, delivers: true},
	{name: "opx", pins: true},
	{name: "verbs", pins: true, dials: true, delivers: true, lengths: true},
	{name: "net", before: v1_18, sockets: true, dials: true, delivers: true},
	{name: "tcp", sockets: true, dials: true, delivers: true},
	{name: "psm3", pins: true},
	{name: "shm"},
}

func (p provider) libfabricName() string {
	if p.stack != "" {
		return p.stack
	}
	return p.name
}

// core is the provider at the bottom of the stack.
func (p provider) core() string {
	core, _, _ := strings.Cut(p.libfabricName(), ";")
	return core
}

// answersTo reports whether one name in FI_PROVIDER means p.
func (p provider) answersTo(name string) bool {
	_, layer, _ := strings.Cut(p.name, ";")
	return name == p.name || name == p.core() || name == layer
}

// replacesLayer reports whether a name in FI_PROVIDER asks for ofi_rxm over p,
// whose work weft does itself.
func (p provider) replacesLayer(name string) bool {
	return p.dials && (name == p.name+";ofi_rxm" || name == "ofi_rxm" && p.name != "net")
}

// candidates returns the providers that a setting in FI_PROVIDER's syntax
// allows, best first: names between commas, after ^ to exclude them.
func candidates(setting string) []provider {
	setting, exclude := strings.CutPrefix(strings.ToLower(strings.TrimSpace(setting)), "^")
	names := splitList(setting)
	if len(names) == 0 {
		return providers
	}
	if cores := slices.DeleteFunc(slices.Clone(names), isLayer); !exclude && len(cores) > 0 {
		names = cores // "verbs,ofi_rxm" does not ask for every stack with ofi_rxm
	}
	var allowed []provider
	for _, p := range providers {
		named := slices.ContainsFunc(names, p.answersTo)
		if !exclude {
			// Release 1.18 renamed net to tcp, so either name allows both.
			renamed := p.sockets && (slices.Contains(names, "tcp") || slices.Contains(names, "net"))
			named = named || renamed || slices.ContainsFunc(names, p.replacesLayer)
		}
		if named != exclude {
			allowed = append(allowed, p)
		}
	}
	if exclude {
		return allowed
	}
	for _, name := range names {
		if !slices.ContainsFunc(providers, func(p provider) bool { return p.answersTo(name) || p.replacesLayer(name) }) {
			allowed = append(allowed, unknownProvider(name))
		}
	}
	return allowed
}

// getinfoFlags returns the flags that make libfabric answer for p under this value of FI_PROVIDER.
// A value that names only ofi_rxm's stack hides the provider beneath it, unless the caller passes
// the flag that ofi_rxm itself uses.
func (p provider) getinfoFlags(filter string) uint64 {
	const includeHidden = 1 << 60
	if slices.ContainsFunc(splitList(strings.ToLower(filter)), p.replacesLayer) && !strings.HasPrefix(filter, "^") {
		return includeHidden
	}
	return 0
}

// hiddenBy reports whether libfabric itself withholds p, under this value of FI_PROVIDER.
func (p provider) hiddenBy(filter string) bool {
	filter, exclude := strings.CutPrefix(strings.ToLower(filter), "^")
	return filter != "" && exclude == slices.ContainsFunc(splitList(filter), p.answersTo)
}

func isLayer(name string) bool {
	return strings.HasPrefix(name, "ofi_") && !strings.Contains(name, ";")
}

// unknownProvider makes the safest assumptions about a provider that was asked for by name.
func unknownProvider(name string) provider {
	p := provider{name: name, pins: true}
	p.sockets = slices.Contains([]string{"tcp", "net", "udp", "sockets"}, p.core())
	return p
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
}
