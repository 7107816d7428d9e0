package harness

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// A Setup is the conditions that a scenario runs under. The zero value is weft's defaults.
type Setup struct {
	Env     []string // NAME=VALUE; the last of a name counts
	Options []string // for the host; see tests/host/host.h
	Folder  string   // of the host and the plugin, below the build folder
}

// Env is a setup of variables.
func Env(variables ...string) Setup { return Setup{Env: variables} }

// Options is a setup of the host's options.
func Options(options ...string) Setup { return Setup{Options: options} }

// With adds other setups to this one. Their LD_PRELOAD and LD_LIBRARY_PATH go in front of its own.
func (s Setup) With(others ...Setup) Setup {
	for _, other := range others {
		s.Env = slices.Clone(s.Env)
		for _, variable := range other.Env {
			if name, _, _ := strings.Cut(variable, "="); name == "LD_PRELOAD" || name == "LD_LIBRARY_PATH" {
				if i := slices.IndexFunc(s.Env, func(v string) bool { return strings.HasPrefix(v, name+"=") }); i >= 0 {
					s.Env[i] = variable + ":" + s.Env[i][len(name)+1:]
					continue
				}
			}
			s.Env = append(s.Env, variable)
		}
		s.Options = slices.Concat(s.Options, other.Options)
		s.Folder += other.Folder
	}
	return s
}

// Rails makes one device of a machine's first veth rails.
func Rails(count int) Setup { return railsNamed(count, Rail) }

func railsNamed(count int, name func(int) string) Setup {
	var names []string
	for n := range count {
		names = append(names, name(n))
	}
	return Env("WEFT_RAILS=" + strings.Join(names, ","))
}

// The commonest setups.
var (
	RDMA        = Env("WEFT_PROTOCOL=rdma")
	SendRecv    = Env("WEFT_PROTOCOL=sendrecv")
	ThreadScope = Env("WEFT_DOMAIN_SCOPE=thread").With(Options("own_domains=1"))
	Rxm         = Env("FI_PROVIDER=tcp;ofi_rxm")
	Shm         = Env("FI_PROVIDER=shm").With(Options("shared_locks=1"))

	// Sanitized builds the host and the shim with AddressSanitizer, which also
	// watches what the core and libfabric allocate, free and copy.
	Sanitized = Setup{Folder: "asan"}
)

// Faults puts the strict fabric's fault injection between the plugin and the real provider.
func Faults() Setup { return Env("LD_PRELOAD=" + Built("libstrict.so")) }

// Strict runs the plugin on the strict fabric, with a profile such as "efa", "efa-direct" or "cxi".
func Strict(profile string) Setup { return Faults().With(Env("STRICT_PROFILE=" + profile)) }

// GPU puts every buffer in memory that the CPU cannot read. Add it to Strict.
var GPU = Env("STRICT_GPU=1").With(Options("gpu=1"))

// GDRCopy gives that GPU a stand-in for GDRCopy, which one-sided transfers need.
func GDRCopy() Setup { return Env("LD_PRELOAD=" + Built("libstrict-gdrcopy.so")) }

// Libfabric runs the plugin on another version of libfabric, such as "2.6". It
// skips the test unless a variable such as WEFT_TEST_LIBFABRIC_2_6 names its prefix.
func Libfabric(t testing.TB, version string) Setup {
	variable := "WEFT_TEST_LIBFABRIC_" + strings.ReplaceAll(version, ".", "_")
	prefix := os.Getenv(variable)
	if prefix == "" {
		t.Skipf("%s is not set; scripts/with-libfabrics sets it", variable)
	}
	return Env("LD_LIBRARY_PATH=" + prefix + "/lib")
}
