package fabric

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func TestCandidates(t *testing.T) {
	for setting, want := range map[string]string{
		"":                "efa-direct efa cxi opx verbs net tcp psm3 shm",
		"efa":             "efa-direct efa",
		" TCP ":           "net tcp",
		"net":             "net tcp",
		"tcp;ofi_rxm":     "tcp",
		"net;ofi_rxm":     "net",
		"verbs":           "verbs",
		"verbs;ofi_rxm":   "verbs",
		"verbs,ofi_rxm":   "verbs",
		"ofi_rxm":         "verbs tcp",
		"shm,cxi":         "cxi shm",
		"udp;ofi_rxd":     "udp;ofi_rxd",
		"^efa,tcp,psm3":   "cxi opx verbs net shm",
		"^ofi_rxm,cxi,no": "efa-direct efa opx verbs net tcp psm3 shm",
	} {
		var names []string
		for _, p := range candidates(setting) {
			names = append(names, p.name)
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%q allows %q, want %q", setting, got, want)
		}
	}
}

func TestHiddenProviders(t *testing.T) {
	net := provider{name: "net"}
	for filter, want := range map[string]bool{"": false, "NET,shm": false, "^efa": false, "tcp": true, "^net": true} {
		if net.hiddenBy(filter) != want {
			t.Errorf("under %q, hidden is not %v", filter, want)
		}
	}
}

// offers reads "name=address" pairs. A ! after one gives it the default route, and a ? the subnet of NCCL's root.
func offers(list string) []offer {
	var all []offer
	for i, item := range strings.Fields(list) {
		name, address, _ := strings.Cut(item, "=")
		known := placement{order: i, leadsOut: strings.HasSuffix(address, "!"), nearRoot: strings.HasSuffix(address, "?")}
		all = append(all, offer{index: i, name: name, ip: netip.MustParseAddr(strings.TrimRight(address, "!?")), placement: known})
	}
	return all
}

func TestChoiceOfInterfaces(t *testing.T) {
	const host = "eth10=fd00::a eth10=10.0.0.10 eth2=10.0.0.2 eth2=10.0.1.2 ib0=10.1.0.1 docker0=172.17.0.1 lo=::1 lo=127.0.0.1"
	const helpers = "docker_gwbridge=172.18.0.1 virbr0=192.168.122.1 br-0123456789ab=172.19.0.1 cni-podman0=10.88.0.1 flannel.1=fe80::8 veth1f=fe80::9 "
	const sixOnly = "eth0=fe80::1 eth0=fd00::1 lo=127.0.0.1"
	for name, c := range map[string]struct {
		host    string
		query   Query
		iface   string
		want    string
		wantErr string
	}{
		"InfiniBand first":        {host: host, want: "ib0=10.1.0.1"},
		"each once, in order":     {host: host, query: Query{Exclude: []string{"ib0"}}, want: "eth2=10.0.0.2 eth10=10.0.0.10"},
		"idle InfiniBand":         {host: "ib0=fe80::1 eth0=10.0.0.1", want: "eth0=10.0.0.1"},
		"the root's subnet":       {host: "eth0=10.0.0.1! eth1=10.0.1.1 eth1=10.0.2.1?", want: "eth1=10.0.2.1"},
		"loopback alone":          {host: helpers + "lo=127.0.0.1", query: Query{Exclude: []string{"lo"}}, want: "lo=127.0.0.1"},
		"helpers":                 {host: helpers + "usb0=169.254.3.1 eth0=169.254.0.9 eth0=10.0.0.1 br-ex=10.0.1.1", want: "br-ex=10.0.1.1 eth0=10.0.0.1"},
		"an overlay alone":        {host: helpers + "tailscale0=100.64.0.1 eth0=fe80::1 lo=127.0.0.1", want: "tailscale0=100.64.0.1"},
		"an overlay not excluded": {host: helpers + "weave=10.32.0.1 eth0=fe80::1", query: Query{Interfaces: "^lo"}, want: "weave=10.32.0.1"},
		"a NIC before overlays":   {host: "cni0=10.244.0.1 cbr0=10.245.0.1 " + sixOnly, want: "eth0=fd00::1"},
		"a helper that leads out": {host: "virbr0=10.0.0.1! lo=127.0.0.1", want: "virbr0=10.0.0.1"},
		"helpers not excluded":    {host: helpers + sixOnly, query: Query{Interfaces: "^docker0,lo"}, want: "eth0=fd00::1"},
		"a named helper":          {host: helpers + sixOnly, query: Query{Interfaces: "virbr"}, want: "virbr0=192.168.122.1"},
		"aliases":                 {host: "eth0:1=10.0.0.9 eth0=10.0.0.1 eth1:a=10.0.1.1", want: "eth0=10.0.0.1 eth1:a=10.0.1.1"},
		"link-local alone":        {host: helpers + "eth0=fe80::1 lo=127.0.0.1", want: "eth0=fe80::1"},
		"prefix":                  {host: host, query: Query{Interfaces: "eth"}, want: "eth2=10.0.0.2 eth10=10.0.0.10"},
		"named loopback":          {host: host, query: Query{Interfaces: "ib,lo"}, want: "ib0=10.1.0.1 lo=127.0.0.1"},
		"exact":                   {host: host, query: Query{Interfaces: "=eth1,ib0"}, want: "ib0=10.1.0.1"},
		"excluded prefix":         {host: host, query: Query{Interfaces: "^docker,eth"}, want: "ib0=10.1.0.1"},
		"excluded exactly":        {host: host, query: Query{Interfaces: "^=docker0,eth,eth2,ib0"}, want: "eth10=10.0.0.10"},
		"libfabric's goes first":  {host: host, query: Query{Interfaces: "eth"}, iface: "lo", want: "lo=127.0.0.1"},
		"a rail":                  {host: "eth0=10.0.0.1 lo=127.0.0.1", query: Query{Named: []string{"lo"}}, want: "eth0=10.0.0.1 lo=127.0.0.1"},
		"IPv6 unasked":            {host: helpers + "usb0=169.254.3.1 " + sixOnly, want: "eth0=fd00::1"},
		"IPv6 leads out":          {host: "aux0=10.0.0.1 eth0=fd00::1!", want: "eth0=fd00::1"},
		"both lead out":           {host: "eth1=10.0.0.1! eth0=fd00::1!", want: "eth1=10.0.0.1"},
		"both on one NIC":         {host: "eth0=fd00::1! eth0=10.0.0.1", want: "eth0=10.0.0.1"},
		"IPv6 asked for":          {host: host, query: Query{NoIPv4: true}, want: "eth10=fd00::a"},
		"a rail with IPv6":        {host: "docker0=172.17.0.1 " + sixOnly, query: Query{Named: []string{"eth0"}}, want: "docker0=172.17.0.1 eth0=fd00::1"},
		"IPv4 preferred":          {host: host, query: Query{Interfaces: "eth10"}, want: "eth10=10.0.0.10"},
		"IPv6 not allowed":        {host: sixOnly, query: Query{NoIPv6: true, Interfaces: "eth"}, wantErr: "OFI_NCCL_USE_IPV6_TCP"},
		"no such interface":       {host: host, iface: "eth3", wantErr: `FI_TCP_IFACE="eth3"`},
		"no such prefix":          {host: host, query: Query{Interfaces: "en"}, wantErr: "docker0, eth2, eth10, ib0, lo"},
	} {
		t.Run(name, func(t *testing.T) {
			chosen, err := c.query.chooseInterfaces(offers(c.host), variable{"FI_TCP_IFACE", c.iface})
			if c.wantErr != "" {
				if err == nil || !strings.Contains(err.Error(), c.wantErr) {
					t.Fatalf("got %v, want an error with %q", err, c.wantErr)
				}
				return
			}
			var got []string
			for _, o := range eachOnce(must(chosen, err)(t)) {
				got = append(got, o.name+"="+o.ip.String())
			}
			if strings.Join(got, " ") != c.want {
				t.Fatalf("got %v, want %s", got, c.want)
			}
		})
	}
}

func TestTheBestTCPIsChosen(t *testing.T) {
	onOrdinaryLibfabric(t)
	t.Setenv("FI_NET_IFACE", "") // the variable of tcp serves net too
	want := "tcp"
	if v := loadedVersion(); v < v1_18 && slices.Contains(must(loadedProviders(v))(t), "net") {
		want = "net"
	}
	for _, q := range []Query{
		{}, {Need: NeedWrite}, {Need: NeedTagged}, {DeviceMemory: true}, {Progress: ProgressManual}, {Progress: ProgressAuto},
	} {
		q.Provider = "^efa,cxi,opx,verbs"
		found := must(Discover(q))(t)
		if nic := found.NICs[0]; len(found.NICs) != 1 || nic.Name != "lo" || nic.Provider != want || nic.Speed == 0 || nic.Traits.DeviceMemory {
			t.Errorf("%+v found %d NICs, first %+v; want lo under %s", q, len(found.NICs), nic, want)
		}
	}
	if state := Ledger(); !state.Empty() {
		t.Fatal(state)
	}
}

func TestNoProviderSaysWhy(t *testing.T) {
	onOrdinaryLibfabric(t)
	t.Setenv("FI_TCP_IFACE", "nosuch0")
	for provider, want := range map[string]string{
		"carrier-pigeon":  `(carrier-pigeon: not in this libfabric, or it found no device): correct or unset FI_PROVIDER="carrier-pigeon"`,
		"tcp;ofi_rxm,shm": `tcp: FI_TCP_IFACE="nosuch0" leaves no interface`,
	} {
		found, err := Discover(Query{Provider: provider})
		if !errors.Is(err, ErrNoProvider) || !strings.Contains(err.Error(), want) || len(found.PassedOver) != 1 {
			t.Errorf("got %+v, %v; want %s", found, err, want)
		}
	}
}

func TestTidyFilter(t *testing.T) {
	for typed, want := range map[string]string{"": "^none", " ": "^none", " tcp , shm": "tcp,shm", " ^ efa": "^efa", "tcp;ofi_rxm": "tcp;ofi_rxm"} {
		if got := tidyFilter(typed); got != want {
			t.Errorf("%q became %q, want %q", typed, got, want)
		}
	}
}

func TestNegotiation(t *testing.T) {
	for library, want := range map[version]version{v1_15 - 1: 0, v1_15: v1_15, v1_22: v1_22, v2_6: v2_6, v2_6 + 1: v2_6} {
		if got, err := negotiate(library); got != want || (err != nil) != (want == 0) {
			t.Errorf("with %s: got %s, %v; want %s", library, got, err, want)
		}
	}
}

func TestDefaults(t *testing.T) {
	for _, c := range []struct {
		provider        string
		api             version
		kernel, drivers string
		want            string
	}{
		{"", v1_18, "6.1.0-18-amd64", "ib_uverbs cxi_user", "FI_CXI_DISABLE_NON_INJECT_MSG_IDC FI_EFA_INTER_MIN_READ_MESSAGE_SIZE"},
		{"efa", v2_6, "5.10.0", "ib_uverbs efa", "RDMAV_FORK_SAFE FI_EFA_FORK_SAFE"},
		{"cxi", v2_6, "5.3.18", "cxi_user", "CXI_FORK_SAFE CXI_FORK_SAFE_HP"},
		{"efa", v1_15, "5.13.0", "efa", "FI_EFA_USE_DEVICE_RDMA FI_EFA_ENABLE_SHM_TRANSFER"},
		{"", v2_6, "6.1.0", "", "FI_TCP_MAX_RX_SIZE"},
		{"tcp;ofi_rxm", v2_6, "6.1.0", "", "FI_TCP_MAX_RX_SIZE"},
		{"shm", v2_6, "6.1.0", "", "FI_SHM_DISABLE_CMA"},
		{"^shm,efa", v1_18, "6.1.0", "", ""},
		{"efa", v2_5, "6.1.0", "efa", ""},
	} {
		var names []string
		for _, v := range defaults(c.provider, c.api, c.kernel, func(d string) bool { return slices.Contains(strings.Fields(c.drivers), d) }) {
			names = append(names, v.name)
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestAUsersVariableIsLeftAlone(t *testing.T) {
	onOrdinaryLibfabric(t)
	for value, want := range map[string]bool{"": true, "512": false} {
		t.Setenv("FI_TCP_MAX_RX_SIZE", value)
		var published []string
		Query{Provider: "tcp;ofi_rxm", Publish: func(name, _ string) { published = append(published, name) }}.publishDefaults(v2_6)
		if slices.Contains(published, "FI_TCP_MAX_RX_SIZE") != want {
			t.Errorf("with %q set, published %v", value, published)
		}
	}
}
