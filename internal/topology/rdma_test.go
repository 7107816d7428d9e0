package topology

import (
	"errors"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/fabric"
)

func TestAnUnusedRDMANICIsExplained(t *testing.T) {
	found, err := fabric.Discover(fabric.Query{Provider: "tcp", Named: []string{"lo"}})
	if err != nil {
		t.Fatal(err)
	}
	defer found.Close()
	tcp, verbs := found.NICs, []*fabric.NIC{{Name: "mlx5_1", Provider: "verbs"}}

	const active, plenty = "4: ACTIVE", 1 << 30
	for _, c := range []struct {
		state, file, link string
		locked            uint64
		nics              []*fabric.NIC
		provider          string
		want              string
	}{
		{"1: DOWN", "uverbs0", "ib0", plenty, tcp, "", "WARN.*over TCP.*port is down"},
		{"2: INIT", "uverbs0", "ib0", plenty, tcp, "", "WARN.*opensm"},
		{active, "uverbs7", "ib0", plenty, tcp, "", "WARN.*cannot open its file"},
		{active, "uverbs0", "", plenty, tcp, "", "WARN.*ib_ipoib"},
		{active, "uverbs0", "bare0", plenty, tcp, "", "WARN.*bare0 has no IP address"},
		{active, "uverbs0", "ib0", 8 << 20, tcp, "", "WARN.*8388608 bytes.*16 MiB.*ulimit -l"},
		{active, "uverbs0", "ib0", plenty, tcp, "verbs,tcp", "WARN.*fi_info -p verbs"},
		{active, "uverbs0", "bare0", plenty, verbs, "", "WARN.*mlx5_0 is left out"},
		{"1: DOWN", "uverbs0", "ib0", plenty, verbs, "", "INFO.*mlx5_0 is left out"},
		{"1: DOWN", "uverbs0", "ib0", plenty, tcp, "tcp", "^$"},
		{"1: DOWN", "uverbs0", "ib0", plenty, tcp, "^verbs", "^$"},
		{"1: DOWN", "uverbs0", "ib0", plenty, tcp, "^efa", "WARN.*over TCP.*port is down"},
		{active, "uverbs0", "ib0", plenty, []*fabric.NIC{{Name: "mlx5_0", Provider: "verbs"}}, "", "^$"},
	} {
		m, s := newMachine(t, "generic"), config.Default()
		nic, deviceFiles := filepath.Join(m.root, "class/infiniband/mlx5_0"), t.TempDir()
		m.write(nic, files{"ports/1/state": c.state, "device/infiniband_verbs/uverbs0/dev": "", "ports/1/gid_attrs/ndevs/0": c.link})
		m.write(deviceFiles, files{c.file: ""})
		s.Provider, s.TCPInterface = c.provider, "eth0" // which does not ask for TCP
		log, logged := cleanEnvironment(t)
		Detect(m.root).reportUnusedRDMA(c.nics, s, surroundings{deviceFiles, func(link string) bool { return link == "ib0" }, c.locked}, log)
		if !regexp.MustCompile(c.want).MatchString(logged.String()) || strings.Count(logged.String(), "\n") > 1 {
			t.Errorf("want %s; logged %q", c.want, logged)
		}
	}
}

func TestARefusalSaysWhyTheRDMANICThatWasAskedForIsMissing(t *testing.T) {
	m, failure := newMachine(t, "generic"), errors.New("not found")
	m.write(filepath.Join(m.root, "class/infiniband/mlx5_0"), files{"ports/1/state": "1: DOWN"})
	other := []*fabric.NIC{{Name: "mlx5_1", Provider: "verbs"}}
	for _, c := range []struct {
		settings  config.Settings
		found     []*fabric.NIC
		explained bool
	}{
		{config.Settings{Provider: "verbs;ofi_rxm"}, nil, true},
		{config.Settings{Provider: "efa"}, nil, false},
		{config.Settings{Rails: [][]string{{"mlx5_0", "mlx5_1"}}}, other, true},
		{config.Settings{Rails: [][]string{{"mlx5_7"}}}, other, false},
	} {
		err := Detect(m.root).ExplainMissingRDMA(failure, c.found, c.settings)
		if !errors.Is(err, failure) || strings.Contains(err.Error(), "mlx5_0 cannot be used: its port is down") != c.explained {
			t.Errorf("with %q and rails %v: %v", c.settings.Provider, c.settings.Rails, err)
		}
	}
}
