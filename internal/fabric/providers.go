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

	pins      bool // registration pins pages for a NIC
	sockets   bool // NICs are the kernel's network interfaces
	connected bool // it keeps a connection to each peer
	dials     bool // weft makes the connections itself, on FI_EP_MSG
	xnet      bool // it is the code that 1.17 calls net, and later releases tcp
	classes   bool // it has a traffic class for low latency
}

// providers is in order of preference. psm3 also answers for plain Ethernet,
// and shm reaches no other host, so both come after TCP.
var providers = []provider{
	{name: "efa-direct", stack: "efa", fabric: "efa-direct", since: v2_1, pins: true, classes: true},
	{name: "efa", pins: true, classes: true},
	{name: "cxi", pins: true, classes: true},
	{name: "opx", pins: true},
	{name: "verbs;ofi_rxm", pins: true, connected: true},
	{name: "tcp", since: v1_18, sockets: true, connected: true, xnet: true},
	{name: "net", sockets: true, connected: true, xnet: true},
	{name: "tcp;ofi_rxm", sockets: true, connected: true},
	{name: "psm3", pins: true},
	{name: "shm"},
}

// dialled returns the provider that has p's connections without hiding them.
func (p provider) dialled() provider {
	if p.connected && (p.sockets || p.core() == "verbs") {
		p.name, p.dials = p.core(), true
	}
	return p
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
		if !exclude && p.xnet {
			named = slices.Contains(names, "tcp") || slices.Contains(names, "net")
		}
		if named != exclude {
			allowed = append(allowed, p)
		}
	}
	if exclude {
		return allowed
	}
	for _, name := range names {
		if !slices.ContainsFunc(providers, func(p provider) bool { return p.answersTo(name) }) {
			allowed = append(allowed, unknownProvider(name))
		}
	}
	return allowed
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
	p := provider{name: name, pins: true, connected: true}
	p.sockets = slices.Contains([]string{"tcp", "net", "udp", "sockets"}, p.core())
	return p
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
}
