package tests

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/tests/harness"
)

const (
	shimFile = "libnccl-net-weft.so"
	coreFile = "libweft-core.so"
)

func expectIn(t *testing.T, output string, wanted ...string) {
	t.Helper()
	for _, part := range wanted {
		if !strings.Contains(output, part) {
			t.Errorf("no %q in:\n%s", part, output)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryABIVersion(t *testing.T) {
	versions := make(map[string]harness.Setup)
	for version := 6; version <= 12; version++ {
		versions[fmt.Sprint("v", version)] = harness.Options(fmt.Sprint("abi=", version))
	}
	each(t, versions, func(t *testing.T, version harness.Setup) {
		run(t, version.With(brief), "properties", "groups", "bad_arguments")
	})
}

func TestOnlyTheTablesAreExported(t *testing.T) {
	want := map[string][]string{
		coreFile: {"weft_core"},
		shimFile: {"ncclGinPlugin_v11", "ncclGinPlugin_v13", "ncclRmaPlugin_v13", "ncclRmaPlugin_v14"},
	}
	for version := 6; version <= 12; version++ {
		want[shimFile] = append(want[shimFile], fmt.Sprint("ncclNetPlugin_v", version))
	}
	for file, names := range want {
		library, err := elf.Open(harness.Built(file))
		must(t, err)
		symbols, err := library.DynamicSymbols()
		must(t, err)
		must(t, library.Close())
		var exported []string
		for _, symbol := range symbols {
			if symbol.Section != elf.SHN_UNDEF && elf.ST_BIND(symbol.Info) != elf.STB_LOCAL {
				exported = append(exported, symbol.Name)
			}
		}
		slices.Sort(exported)
		slices.Sort(names)
		if !slices.Equal(exported, names) {
			t.Errorf("%s exports %v, want %v", file, exported, names)
		}
	}
}

func TestAnswersToTheNamesInJobScripts(t *testing.T) {
	for setting, name := range map[string]string{
		"": "weft", "WEFT": "weft", "Socket": "weft", "Libfabric": "Libfabric", "ofi": "OFI", "AWS Libfabric": "AWS Libfabric",
	} {
		expectIn(t, harness.Job{Scenario: "name", Setup: harness.Env("NCCL_NET=" + setting)}.Run(t), "name "+name+"\n")
	}
}

func TestShimFindsItsCore(t *testing.T) {
	shim, err := os.ReadFile(harness.Built(shimFile))
	must(t, err)

	t.Run("through a link", func(t *testing.T) {
		link := filepath.Join(t.TempDir(), "libnccl-net.so")
		must(t, os.Symlink(harness.Built(shimFile), link))
		harness.Job{Scenario: "to_self", Plugin: link}.Run(t)
	})
	t.Run("missing", func(t *testing.T) {
		alone := filepath.Join(t.TempDir(), shimFile)
		must(t, os.WriteFile(alone, shim, 0o700))
		harness.Job{Scenario: "bad_core", Setup: harness.Options("cause=cannot load the core"), Plugin: alone}.Run(t)
	})
	t.Run("from another build", func(t *testing.T) {
		id, err := os.ReadFile(harness.Built("build-id"))
		must(t, err)
		id = bytes.TrimSpace(id)
		dir := t.TempDir()
		other := bytes.ReplaceAll(shim, id, bytes.Repeat([]byte("x"), len(id)))
		must(t, os.WriteFile(filepath.Join(dir, shimFile), other, 0o700))
		must(t, os.Symlink(harness.Built(coreFile), filepath.Join(dir, coreFile)))
		harness.Job{Scenario: "bad_core", Setup: harness.Options("cause=another build"), Plugin: filepath.Join(dir, shimFile)}.Run(t)
	})
}

func TestDemo(t *testing.T) {
	expectIn(t, harness.Job{Scenario: "demo"}.Run(t), "ncclRemoteError", "fabric lo", "Ledger: empty. Actors: 0. Goroutines: 0.")
}
