// Package networks tests weft on hosts and networks as people have them: with
// container bridges, IPv6, and NICs that share a subnet. Each test lays its own
// out in namespaces.
package networks

import (
	"flag"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/weft/weft/tests/harness"
	"github.com/weft/weft/tests/jobtest"
)

func TestMain(m *testing.M) {
	if os.Getenv(jobtest.ChildVariable) != "" {
		jobtest.Main(m, playRank)
	}
	_ = flag.Set("test.parallel", "6") // the tests mostly wait for the kernel to bring links up
	harness.Main(m)
}

// onEachProvider runs a test on each of libfabric's TCP providers, in parallel with all others.
func onEachProvider(t *testing.T, test func(*testing.T, harness.Setup)) {
	t.Parallel()
	for name, setup := range map[string]func(*testing.T) harness.Setup{
		"default":       func(*testing.T) harness.Setup { return harness.Setup{} },
		"rxm":           func(*testing.T) harness.Setup { return harness.Rxm },
		"libfabric 2.6": func(t *testing.T) harness.Setup { return harness.Libfabric(t, "2.6") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, setup(t))
		})
	}
}

// An outcome is what the ranks of a job printed.
type outcome struct {
	*testing.T
	text string
}

// run runs a job between the first two machines of a cluster; by default, a transfer.
func run(t *testing.T, c *harness.Cluster, job harness.Job) outcome {
	t.Helper()
	if job.Scenario == "" {
		job.Scenario = "across"
	}
	job.Machines, job.Setup = c.Machines, job.Setup.With(harness.Options("verbose=1"))
	return outcome{t, job.Run(t)}
}

func (o outcome) matches(pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(o.text, -1) {
		found = append(found, match[1])
	}
	return found
}

func (o outcome) offers(devices string) outcome {
	o.Helper()
	if got := strings.Join(o.matches(`(?m)^device (\S+)`), " "); got != devices {
		o.Errorf("the devices are %q, want %q:\n%s", got, devices, o.text)
	}
	return o
}

func (o outcome) warnings() []string { return o.matches(`(?m) WARN (.*)$`) }

func (o outcome) isQuiet() {
	o.Helper()
	if warnings := o.warnings(); warnings != nil {
		o.Errorf("unexpected warnings: %q", warnings)
	}
}

// warnsFirst checks that the first warning holds all the parts.
func (o outcome) warnsFirst(parts ...string) {
	o.Helper()
	for _, part := range parts {
		if warnings := o.warnings(); warnings == nil || !strings.Contains(warnings[0], part) {
			o.Errorf("the first warning does not say %q:\n%s", part, o.text)
		}
	}
}
