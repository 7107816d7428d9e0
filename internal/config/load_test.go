package config

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

type env = map[string]string

func TestDefaults(t *testing.T) {
	want := Settings{
		PeerTimeout: 10 * time.Second, EagerMax: 8192, ExcludeInterfaces: []string{"lo", "docker0"},
		IPv6: true, MRCache: true, DMABuf: true, GPUFlush: true, RequireGPUDirect: true, InspectDir: "/tmp",
	}
	blank := env{}
	for _, row := range table {
		blank[row.name] = " \t"
	}
	got, warnings, err := load(blank)
	if !reflect.DeepEqual(got, want) || warnings != nil || err != nil {
		t.Errorf("got %+v, %q, %v; want %+v", got, warnings, err, want)
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	on := []string{"1", "true", " YES ", "On", "2"}
	for _, c := range []struct {
		name  string
		texts []string
		want  func(*Settings)
	}{
		{"WEFT_PROTOCOL", []string{"rdma", " RDMA "}, func(s *Settings) { s.Protocol = ProtocolRDMA }},
		{"OFI_NCCL_PROTOCOL", []string{"SENDRECV"}, func(s *Settings) { s.Protocol = ProtocolSendRecv }},
		{"WEFT_PROGRESS", []string{"Caller"}, func(s *Settings) { s.Progress = ProgressCaller }},
		{"WEFT_DOMAIN_SCOPE", []string{"thread\n"}, func(s *Settings) { s.Scope = ScopeThread }},
		{"WEFT_PEER_TIMEOUT", []string{"90", "90s", "90 S", "1.5m", "1.5 min", "90sec", "90 seconds", "1.5 minutes", "1m30s", "90000ms"}, func(s *Settings) { s.PeerTimeout = 90 * time.Second }},
		{"WEFT_PEER_TIMEOUT", []string{"0.5"}, func(s *Settings) { s.PeerTimeout = time.Second / 2 }},
		{"WEFT_PEER_TIMEOUT", []string{"0", "0s", "OFF"}, func(s *Settings) { s.PeerTimeout = 0 }},
		{"WEFT_RAILS", []string{"a,B;c", " a , B ; c ;", `["a", "B"]; ["c"]`}, func(s *Settings) { s.Rails = [][]string{{"a", "B"}, {"c"}} }},
		{"WEFT_METRICS", []string{"9400", ":9400"}, func(s *Settings) { s.Metrics = "127.0.0.1:9400" }},
		{"WEFT_METRICS", []string{"[::1]:9400"}, func(s *Settings) { s.Metrics = "[::1]:9400" }},
		{"WEFT_METRICS", []string{"off", "0"}, func(*Settings) {}},
		{"WEFT_RENDEZVOUS", []string{"a:1,[::1]:2", "a:1, [::1]:2,", `"tcp://a:1", "[::1]:2"`}, func(s *Settings) { s.Rendezvous = "a:1,[::1]:2" }},
		{"WEFT_RENDEZVOUS", []string{"node1:29400", "node1 : 29400", "tcp://node1:29400"}, func(s *Settings) { s.Rendezvous = "node1:29400" }},
		{"FI_PROVIDER", []string{" tcp;ofi_rxm "}, func(s *Settings) { s.Provider = "tcp;ofi_rxm" }},
		{"WEFT_JOB", []string{"run #3"}, func(s *Settings) { s.Job = "run #3" }},
		{"WEFT_INSPECT_DIR", []string{"/run/my job"}, func(s *Settings) { s.InspectDir = "/run/my job" }},
		{"NCCL_SOCKET_IFNAME", []string{"eth,ib", "eth, ib,", "['eth', 'ib']"}, func(s *Settings) { s.SocketInterfaces = "eth,ib" }},
		{"FI_TCP_IFACE", []string{"eth0"}, func(s *Settings) { s.TCPInterface = "eth0" }},
		{"FI_NET_IFACE", []string{"eth0"}, func(s *Settings) { s.NetInterface = "eth0" }},
		{"NCCL_SOCKET_IFNAME", []string{"^=lo"}, func(s *Settings) { s.SocketInterfaces = "^=lo" }},
		{"OFI_NCCL_FORCE_NUM_RAILS", []string{"4"}, func(s *Settings) { s.ForceRails = 4 }},
		{"OFI_NCCL_EAGER_MAX_SIZE", []string{"65536", "64K", "64kib", "64 KiB", "64KB"}, func(s *Settings) { s.EagerMax = 65536 }},
		{"OFI_NCCL_EAGER_MAX_SIZE", []string{"-1", "off"}, func(s *Settings) { s.EagerMax = -1 }},
		{"OFI_NCCL_MR_CACHE_DISABLE", on, func(s *Settings) { s.MRCache = false }},
		{"OFI_NCCL_MR_CACHE_DISABLE", []string{"0", "False", "no", "OFF"}, func(*Settings) {}},
		{"OFI_NCCL_DISABLE_DMABUF", on, func(s *Settings) { s.DMABuf = false }},
		{"OFI_NCCL_DISABLE_GDR_REQUIRED_CHECK", on, func(s *Settings) { s.RequireGPUDirect = false }},
		{"OFI_NCCL_GDR_FLUSH_DISABLE", on, func(s *Settings) { s.GPUFlush = false }},
		{"OFI_NCCL_USE_IPV6_TCP", []string{"0", "no"}, func(s *Settings) { s.IPv6 = false }},
		{"NCCL_SOCKET_FAMILY", []string{"AF_INET6", "af_inet6"}, func(s *Settings) { s.SocketFamily = FamilyIPv6 }},
		{"NCCL_SOCKET_FAMILY", []string{"AF_INET4"}, func(*Settings) {}},
		{"OFI_NCCL_EXCLUDE_TCP_IF", []string{"br0, br1"}, func(s *Settings) { s.ExcludeInterfaces = []string{"br0", "br1"} }},
		{"OFI_NCCL_PROGRESS_MODEL", []string{"MANUAL"}, func(s *Settings) { s.ProgressModel = ProgressModelManual }},
	} {
		want := Default()
		c.want(&want)
		texts := c.texts
		for _, pasted := range []string{`"%s"`, "'%s'", "“%s”", "%s\r", "\u00a0%s\u200b", "%s  # as the guide says"} {
			texts = append(texts, fmt.Sprintf(pasted, c.texts[0]))
		}
		for _, text := range texts {
			got, warnings, err := load(env{c.name: text})
			if !reflect.DeepEqual(got, want) || warnings != nil || err != nil {
				t.Errorf("%s=%q: got %+v, %q, %v", c.name, text, got, warnings, err)
			}
		}
	}
}

func TestWrongValuesListTheRightOnes(t *testing.T) {
	for _, c := range []struct {
		name, cure string
		texts      []string
	}{
		{"WEFT_PROTOCOL", "use auto, rdma or sendrecv", []string{"rmda", "\x1b[2J"}},
		{"WEFT_PEER_TIMEOUT", "10s", []string{"-1", "499ms", "soon", "1 0", "NaN", "1e99", "99999999999h"}},
		{"WEFT_RAILS", "eth0,eth1", []string{";", "a,b,c,d,e,f,g,h,i"}},
		{"WEFT_METRICS", "host:port", []string{"localhost", "70000", "a:b:c", "on"}},
		{"WEFT_RENDEZVOUS", "host:port", []string{"node1", ":29400", "node1:0", "node1,node2:29400"}},
		{"OFI_NCCL_FORCE_NUM_RAILS", "0 to 8", []string{"9", "-1", "two"}},
		{"OFI_NCCL_EAGER_MAX_SIZE", "8KiB", []string{"-2", "8Q", "K", "8 8", "9999999999999G"}},
		{"OFI_NCCL_DISABLE_DMABUF", "yes or on", []string{"maybe"}},
	} {
		for _, text := range c.texts {
			got, _, err := load(env{c.name: text})
			if err == nil || !strings.HasPrefix(err.Error(), c.name+"=") || !strings.Contains(err.Error(), c.cure) || strings.Contains(err.Error(), "\x1b") {
				t.Errorf("%s=%q: error %q", c.name, text, err)
			}
			if !reflect.DeepEqual(got, Default()) {
				t.Errorf("%s=%q changed the settings to %+v", c.name, text, got)
			}
		}
	}
	if _, _, err := load(env{"WEFT_PROTOCOL": "x", "WEFT_PROGRESS": "y"}); err == nil || strings.Count(err.Error(), "WEFT_") != 2 {
		t.Errorf("two wrong values gave %v", err)
	}
}

func TestOwnProtocolSettingWins(t *testing.T) {
	for own, want := range map[string]struct {
		protocol Protocol
		warnings int
	}{"rdma": {ProtocolRDMA, 1}, "sendrecv": {ProtocolSendRecv, 0}, "auto": {ProtocolSendRecv, 0}} {
		s, warnings, err := load(env{"WEFT_PROTOCOL": own, "OFI_NCCL_PROTOCOL": "SENDRECV"})
		if s.Protocol != want.protocol || len(warnings) != want.warnings || err != nil {
			t.Errorf("WEFT_PROTOCOL=%s: %v, %q, %v", own, s.Protocol, warnings, err)
		}
	}
}

func TestUnknownNames(t *testing.T) {
	for name, want := range map[string]string{
		"WEFT_PROTCOOL":     "did you mean WEFT_PROTOCOL?",
		"export WEFT_RAILS": "in nccl.conf, write WEFT_RAILS=value",
		"\ufeffNCCL_DEBUG":  "in nccl.conf, write NCCL_DEBUG=value",
		"FI_PROVIDER ":      "in nccl.conf, write FI_PROVIDER=value",
		"weft_rails":        "did you mean WEFT_RAILS?",
		"WEFT_TIMEOUT":      "did you mean WEFT_PEER_TIMEOUT?",
		"WEFT_PROVIDER":     "did you mean FI_PROVIDER?",
		"OFI_NCCL_PROTOKOL": "did you mean OFI_NCCL_PROTOCOL?",
		"WEFT_COLOUR":       "`weft env` lists",
		"WEFT_\x1b[2J":      `WEFT_\x1b[2J is not`,
		"WEFT_TEST_SEED":    "",
		"WEFTY":             "",
	} {
		_, warnings, err := load(env{name: "1"})
		got := strings.Join(warnings, "\n")
		if !strings.Contains(got, want) || len(warnings) != min(len(want), 1) || err != nil {
			t.Errorf("%q: got %q, %v; want %q", name, warnings, err, want)
		}
	}
	_, warnings, _ := load(env{"OFI_NCCL_ABORT_ON_ERROR": "1", "OFI_NCCL_NIC_DUP_CONNS": "2"})
	if len(warnings) != 1 || !strings.HasSuffix(warnings[0], "OFI_NCCL_ABORT_ON_ERROR, OFI_NCCL_NIC_DUP_CONNS") {
		t.Errorf("settings that weft lacks gave %q", warnings)
	}
}

func TestDescribeGivesOrigins(t *testing.T) {
	typed := env{"WEFT_PROGRESS": "AUTO", "OFI_NCCL_DISABLE_DMABUF": "yes", "WEFT_PEER_TIMEOUT": "wrong"}
	s, _, _ := load(typed)
	s.Scope = ScopeProcess
	got := env{}
	for _, e := range describe(s, typed) {
		got[e.Name] = e.Value + " " + e.Origin
	}
	for name, want := range (env{
		"WEFT_PROGRESS": "auto environment", "OFI_NCCL_DISABLE_DMABUF": "1 environment",
		"WEFT_PEER_TIMEOUT": "10s default", "WEFT_DOMAIN_SCOPE": "process platform", "WEFT_RAILS": " default",
	}) {
		if got[name] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
	}
}

func TestLoadSeesWhatGoDoesNot(t *testing.T) {
	t.Setenv("WEFT_PROGRESS", "thread")
	Publish("WEFT_PROGRESS", "caller")
	if s, _, err := Load(); s.Progress != ProgressCaller || err != nil || os.Getenv("WEFT_PROGRESS") != "thread" {
		t.Errorf("got %v, %v", s.Progress, err)
	}
}

func TestPublishLosesNothing(t *testing.T) {
	before := entries()
	names := []string{"WEFT_TEST_A", "WEFT_TEST_B", "WEFT_TEST_C", "WEFT_TEST_D"}
	var group sync.WaitGroup
	for _, name := range names {
		t.Cleanup(func() { _ = os.Unsetenv(name) })
		group.Go(func() {
			for _, value := range []string{"first", "second=2"} {
				Publish(name, value)
				if got := Getenv(name); got != value {
					t.Errorf("%s is %q, want %q", name, got, value)
				}
			}
		})
	}
	group.Wait()
	after := entries()
	if len(after) != len(before)+len(names) || !slices.Equal(after[:len(before)], before) {
		t.Errorf("%d variables became %d", len(before), len(after))
	}
	if Publish(names[0], "second=2"); !slices.Equal(entries(), after) {
		t.Error("publishing the same value made a new copy")
	}
}
