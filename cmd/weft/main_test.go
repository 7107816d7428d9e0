package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/weft/weft/tests/jobtest"
)

// A child is the command, unless it is told to be a rank for the command to inspect.
func TestMain(m *testing.M) {
	jobtest.Main(m, func() {
		switch role := os.Getenv(roleVariable); role {
		case "":
			main()
		case "host": // in a network namespace, where it may leave loopback
			must(0, errors.Join(os.Unsetenv("FI_TCP_IFACE"), os.Unsetenv("FI_NET_IFACE")))
			main()
		default:
			playRank(role)
		}
	})
}

// command runs the command to its end, and returns what it printed, which must hold the texts.
func command(t *testing.T, env []string, line string, status exitStatus, texts ...string) string {
	t.Helper()
	p := jobtest.Start(t, env, strings.Fields(line)...)
	p.Exits(int(status))
	for _, text := range texts {
		if !strings.Contains(p.Output(), text) {
			t.Errorf("weft %s printed no %q:\n%s", line, text, p.Output())
		}
	}
	return p.Output()
}

// decode reads the line of JSON among a command's output.
func decode[T any](t *testing.T, output string) (report T) {
	t.Helper()
	for line := range strings.Lines(output) {
		if json.Unmarshal([]byte(line), &report) == nil {
			return report
		}
	}
	t.Fatalf("no JSON in:\n%s", output)
	return report
}

func TestMistakesInTheCommandLine(t *testing.T) {
	for line, text := range map[string]string{
		"bnech":                           "Did you mean",
		"help bnech":                      `no command "bnech"`,
		"help bench nothing":              `no command "bench nothing"`,
		"completion":                      "name a shell",
		"completion csh":                  "unknown command",
		"bench allreduce --sizes=":        "--sizes is empty",
		"env --jsno":                      "unknown flag",
		"devices 0":                       "unknown command",
		"bench --sizes 8,2G":              `"2G" is not a size`,
		"bench --sizes=-1":                `"-1" is not a size`,
		"bench --matrix --timeout 100ms":  "at least 500ms",
		"bench --time 0":                  "must be positive",
		"bench --device 99":               "there is no device 99",
		"bench --listen=":                 "need a host:port",
		"bench --matrix --connect a:1":    "none of the others",
		"bench --matrix":                  "two ranks or more",
		"bench --matrix --tolerance NaN":  "above 1",
		"bench --matrix --sizes 1K,2K":    "one size",
		"bench --tolerance 3":             "need --matrix",
		"inspect --all 12":                "takes no PID",
		"inspect 0":                       "is not a process",
		"inspect --older-than yesterday ": "must be a duration",
	} {
		command(t, nil, line, statusUsage, text, "--help")
	}
}

func TestHelp(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if !cmd.Hidden && (cmd.Short == "" || cmd.Example == "") {
			t.Errorf("%s lacks a summary or an example", cmd.CommandPath())
		}
		for _, sub := range cmd.Commands() {
			if cmd.Name() != "completion" { // cobra gives each shell its instructions
				visit(sub)
			}
		}
	}
	visit(newRootCommand())
	command(t, nil, "help bench allreduce", 0, "--in-place")
	command(t, nil, "completion bash", 0, "__start_weft")
}

func TestEnv(t *testing.T) {
	env := []string{"WEFT_PROTOCOL= SendRecv", "WEFT_JOB=\x1b[2J\u009b\n%s", "WEFT_PROGRES=thread"}
	table := command(t, env, "env", 0, `\x1b[2J\u009b\n%s`, "did you mean WEFT_PROGRESS?")
	asJSON := command(t, env, "env --json", 0, `{"name":"WEFT_PROTOCOL","value":"sendrecv","origin":"environment"`)
	if strings.ContainsAny(table+asJSON, "\x1b\u009b") {
		t.Errorf("a control character got through: %q", table+asJSON)
	}
	command(t, []string{"WEFT_PROTOCOL=pigeon"}, "env", statusFailed, "WEFT_PEER_TIMEOUT", "use auto, rdma or sendrecv")
}

func TestDevices(t *testing.T) {
	devices := decode[[]offeredDevice](t, command(t, []string{"WEFT_RAILS=lo,lo;lo", "WEFT_PROTOCOL=sendrecv"}, "devices --json", 0))
	if len(devices) != 2 || fmt.Sprint(devices[0].Rails, devices[1].Rails) != "[lo lo] [lo]" || devices[1].Protocol != "sendrecv" {
		t.Errorf("got %+v", devices)
	}
	command(t, []string{"FI_PROVIDER=pigeon"}, "devices", statusFailed, "no usable libfabric provider")
}

func TestDoctor(t *testing.T) {
	for _, c := range []struct {
		env, flags string
		status     exitStatus
		want       string // check:status
	}{
		{"NCCL_NET_PLUGIN=none", "", 0, "transfer:ok"},
		{"NCCL_NET_PLUGIN=none", "--strict", statusFailed, "plugin:warning"},
		{"NCCL_NET_PLUGIN=/absent.so", "", statusFailed, "plugin:failed"},
		{"NCCL_TUNER_PLUGIN=/absent.so", "", 0, "tuner:warning"},
		{"WEFT_PROGRESS=sideways", "", statusFailed, "settings:failed"},
		{"FI_PROVIDER=pigeon", "", statusFailed, "provider:failed"},
		{"FI_PROVIDER=shm", "", 0, "devices:warning"},
		{"PALS_RANKID=1", "", 0, "launcher:warning"},
		{"WEFT_RAILS=absent0", "", statusFailed, "devices:failed"},
	} {
		output := command(t, []string{"NCCL_NET_PLUGIN=none", "NCCL_CONF_FILE=/dev/null", c.env}, "doctor --json "+c.flags, c.status)
		d, found := decode[diagnosis](t, output), false
		for _, f := range d.Findings {
			if found = found || f.Check+":"+f.Status == c.want; (f.Status == checkOK) != (f.Cure == "") {
				t.Errorf("%s: only a problem has a cure, and every problem: %+v", c.env, f)
			}
		}
		if !found || d.OK != (c.status == 0) {
			t.Errorf("%s: want %s in %s", c.env, c.want, output)
		}
	}
}
