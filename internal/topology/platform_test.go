package topology

import (
	"errors"
	"strings"
	"testing"

	"github.com/weft/weft/internal/config"
)

func TestPlatformsByProductName(t *testing.T) {
	for _, c := range []struct {
		product   string
		protocol  config.Protocol
		latency   float32
		gpuDirect bool
		variable  string
	}{
		{"p3dn.24xlarge", sendRecv, 150, false, "FI_EFA_FORK_SAFE"},
		{"p4de.24xlarge", sendRecv, 75, true, "NCCL_BUFFSIZE"},
		{"p5.4xlarge", sendRecv, 75, false, "FI_EFA_FORK_SAFE"},
		{"p5e.48xlarge", rdma, 75, true, "NCCL_NVLS_CHUNKSIZE"},
		{"p5en.48xlarge", rdma, 35, true, "NCCL_NETDEVS_POLICY"},
		{"p6-b300.48xlarge", rdma, 35, true, "NCCL_NET_FORCE_FLUSH"},
		{"g7e.48xlarge", rdma, 35, true, "NCCL_P2P_NET_CHUNKSIZE"},
		{"HPE_CRAY_EX235A", config.ProtocolAuto, 0, true, "FI_MR_CACHE_MONITOR"},
		{"c5n.18xlarge", config.ProtocolAuto, 75, false, ""},
		{"P520", config.ProtocolAuto, 0, false, ""},
	} {
		log, logged := cleanEnvironment(t)
		m := newMachine(t, c.product)
		if strings.HasSuffix(c.product, "xlarge") {
			m.pci("pci0000:00/0000:00:06.0", efa(0))
		}
		h, s := Detect(m.root), config.Default()
		h.ApplyDefaults(&s, log)
		h.ApplyNCCLDefaults(log)
		if s.Protocol != c.protocol || h.LatencyMicros() != c.latency || h.ExpectsGPUDirect() != c.gpuDirect {
			t.Errorf("%s: %v, %v µs, GPUDirect %v", c.product, s.Protocol, h.LatencyMicros(), h.ExpectsGPUDirect())
		}
		set := c.variable != "" && config.Getenv(c.variable) != "" && strings.Contains(logged.String(), c.variable+"=")
		if !set && (c.variable != "" || logged.Len() > 0) {
			t.Errorf("%s: want %q set; logged %s", c.product, c.variable, logged)
		}
	}
}

func TestP5enHasItsTrueSpeedWhateverTheDriverSays(t *testing.T) {
	for _, c := range []struct {
		product, provider string
		want              uint64
	}{
		{"p5en.48xlarge", "efa-direct", 400e9},
		{"p5en.48xlarge", "efa", 400e9},
		{"p5en.48xlarge", "verbs", 200e9},
		{"p5.48xlarge", "efa", 200e9},
	} {
		m := newMachine(t, c.product)
		port := m.switchAt(0x10, onNode(0))
		m.pci(port(2), nvidia)
		for i, name := range []string{"a", "b"} {
			m.nic(name, port(i), 100, efa(i))
			m.nics[i].Provider = c.provider
		}
		if _, devices := m.devices(config.Default()); len(devices) != 1 || devices[0].Speed != c.want {
			t.Errorf("%+v: got %+v", c, devices)
		}
	}
}

func TestDefaultsYieldToTheUser(t *testing.T) {
	log, logged := cleanEnvironment(t)
	t.Setenv("NCCL_BUFFSIZE", "1024")
	t.Setenv("FI_EFA_FORK_SAFE", "0")
	h, s := Detect(p4d(t).root), config.Settings{Protocol: rdma, Scope: config.ScopeThread}
	h.ApplyDefaults(&s, log)
	if s.Protocol != rdma || s.Scope != config.ScopeThread || logged.Len() > 0 {
		t.Errorf("got %+v; logged %s", s, logged)
	}
	h.ApplyNCCLDefaults(log)
	if config.Getenv("NCCL_BUFFSIZE") != "1024" || config.Getenv("FI_EFA_FORK_SAFE") != "0" || config.Getenv("NCCL_P2P_NET_CHUNKSIZE") != "524288" {
		t.Errorf("logged %s", logged)
	}
	s = config.Settings{Provider: "tcp"}
	if h.ApplyDefaults(&s, log); s.Protocol != config.ProtocolAuto || s.Scope != config.ScopeProcess {
		t.Errorf("over TCP: %+v", s)
	}
}

func TestMissingGPUDirect(t *testing.T) {
	h, cause := Detect(p4d(t).root), errors.New("no FI_HMEM")
	expectError(t, h.CheckGPUDirect(cause, config.Default()), "p4d.24xlarge", "no FI_HMEM", "OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK=1")
	for name, err := range map[string]error{
		"it works":     h.CheckGPUDirect(nil, config.Default()),
		"waived":       h.CheckGPUDirect(cause, config.Settings{}),
		"TCP chosen":   h.CheckGPUDirect(cause, config.Settings{RequireGPUDirect: true, Provider: "tcp"}),
		"not expected": Detect(newMachine(t, "g5.48xlarge").root).CheckGPUDirect(cause, config.Default()),
	} {
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestNCCLKeepsTheProtocolsThatAreSafe(t *testing.T) {
	for _, c := range []struct {
		product string
		Delivery
		want string
	}{
		{"p5.48xlarge", Delivery{"efa-direct", rdma, true, true}, ""},
		{"p5.48xlarge", Delivery{"efa-direct", rdma, true, false}, "simple"},
		{"p5.48xlarge", Delivery{"efa-direct", rdma, false, true}, "simple"},
		{"p5en.48xlarge", Delivery{"efa-direct", rdma, true, false}, ""},
		{"p5en.48xlarge", Delivery{"efa", rdma, true, false}, ""},
		{"p5en.48xlarge", Delivery{"efa", sendRecv, true, false}, "simple"},
		{"p5en.48xlarge", Delivery{"efa", rdma, false, false}, "simple"},
		{"p5en.48xlarge", Delivery{"tcp", rdma, false, false}, "simple"},
		{"p6-b200.48xlarge", Delivery{"efa", rdma, true, false}, "simple"},
		{"", Delivery{"verbs", rdma, true, false}, ""},
		{"", Delivery{"verbs;ofi_rxm", rdma, true, false}, ""},
		{"", Delivery{"verbs;ofi_rxm", sendRecv, true, false}, "simple"},
		{"", Delivery{"verbs", rdma, false, false}, "simple"},
		{"", Delivery{"cxi", sendRecv, true, false}, "^LL128"},
		{"", Delivery{"cxi", rdma, false, false}, "simple"},
		{"", Delivery{"opx", rdma, true, false}, "simple"},
	} {
		log, logged := cleanEnvironment(t)
		order, reason := (&Host{product: c.product, platform: platformOf(c.product)}).Order(c.Delivery)
		for range 2 { // a second start finds its own value
			LimitProtocols(order, reason, log)
		}
		if got := config.Getenv("NCCL_PROTO"); got != c.want || strings.Contains(logged.String(), "WARN") {
			t.Errorf("%+v: NCCL_PROTO=%q; logged %s", c, got, logged)
		}
	}
}

func TestOnlyLL128IsUnsafeWhere8BytesStayWhole(t *testing.T) {
	for value, warnings := range map[string]int{"LL": 0, "simple,ll": 0, "^LL128": 0, "LL128": 1, "^LL": 1} {
		log, logged := cleanEnvironment(t)
		t.Setenv("NCCL_PROTO", value)
		t.Setenv("NCCL_NET_SHARED_BUFFERS", "0")
		if LimitProtocols(Whole8, "", log); strings.Count(logged.String(), "level=WARN") != warnings {
			t.Errorf("NCCL_PROTO=%s: logged %q", value, logged)
		}
	}
}

func TestUnsafeChoicesAreKeptWithAWarning(t *testing.T) {
	for _, c := range []struct {
		name         string
		safe, unsafe []string
	}{
		{
			"NCCL_PROTO",
			[]string{"Simple", "^LL,ll128", "simple;allreduce:^LL,LL128", "LL;broadcast:simple;reduce:simple;allgather:simple;reducescatter:simple;AllReduce:simple"},
			[]string{"LL", "simple,LL128", "^LL128", "^LL", "^simple", "^", ";", "allreduce:simple", "simple;allgather:LL"},
		},
		{"NCCL_ALLOC_P2P_NET_LL_BUFFERS", []string{"0", "true", "2"}, []string{"1", " 1", "0x1"}},
		{"NCCL_NET_SHARED_BUFFERS", []string{"1", "-2"}, []string{"0", "true"}},
	} {
		for warnings, values := range [][]string{c.safe, c.unsafe} {
			for _, value := range values {
				log, logged := cleanEnvironment(t)
				t.Setenv(c.name, value)
				LimitProtocols(Whole128, "", log)
				LimitProtocols(Unordered, "", log)
				if strings.Count(logged.String(), "level=WARN") != warnings || config.Getenv(c.name) != value {
					t.Errorf("%s=%q: logged %q", c.name, value, logged)
				}
			}
		}
	}
}
