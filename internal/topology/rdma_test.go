package topology

import (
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
		{active, "uverbs0", "ib0", plenty, []*fabric.NIC{{Name: "mlx5_0", Provider: "verbs"}}, "", "^$"},
	} {
		m, s := newMachine(t, "generic"), config.Default()
		nic, deviceFiles := filepath.Join(m.root, "class/infiniband/mlx5_0"), t.TempDir()
		m.write(nic, files{"ports/1/state": c.state, "device/infiniband_verbs/uverbs0/dev": "", "ports/1/gid_attrs/ndevs/0": c.link})
		m.write(deviceFiles, files{c.file: ""})
		s.Provider = c.provider
		log, logged := cleanEnvironment(t)
		Detect(m.root).reportUnusedRDMA(c.nics, s, surroundings{deviceFiles, func(link string) bool { return link == "ib0" }, c.locked}, log)
		if !regexp.MustCompile(c.want).MatchString(logged.String()) || strings.Count(logged.String(), "\n") > 1 {
			t.Errorf("want %s; logged %q", c.want, logged)
		}
	}
}
