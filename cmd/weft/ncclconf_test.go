package main

import (
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func confFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "nccl.conf")
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return "NCCL_CONF_FILE=" + path
}

func TestEveryCommandReadsNCCLConf(t *testing.T) {
	conf := confFile(t, "# two rails\r\nWEFT_RAILS=\"lo,lo\"  # one device\r\nWEFT_PROTOCOL=rdma\r\nexport WEFT_PROGRESS=thread")
	env := []string{conf, "WEFT_PROTOCOL=sendrecv"}
	const ignored = "in nccl.conf, write WEFT_PROGRESS=value"
	command(t, env, "devices --json", 0, `"rails":["lo","lo"]`, `"protocol":"sendrecv"`, ignored)
	command(t, env, "env --json", 0, `"name":"WEFT_RAILS","value":"lo,lo"`, ignored)
	command(t, env, "run -n 1 printenv WEFT_RAILS", 0, "lo,lo")
	command(t, []string{confFile(t, "WEFT_PROTOCOL=pigeon")}, "bench", statusFailed, `WEFT_PROTOCOL="pigeon"`)
}

func TestUnusableNCCLConfIsNamed(t *testing.T) {
	command(t, []string{confFile(t, "\xff\xfeW\x00E\x00")}, "env", 0, "save it as UTF-8")
	command(t, []string{"NCCL_CONF_FILE=" + t.TempDir() + "/absent"}, "env", 0, "absent: no such file")
}

// libfabric reads these itself, and would find no provider or interface of such a name.
func TestPastedValuesReachLibfabricClean(t *testing.T) {
	command(t, []string{`FI_PROVIDER="tcp"`, "FI_TCP_IFACE='lo'\r", "FI_NET_IFACE=lo\u00a0"}, "devices --json", 0, `"name":"lo"`)
}

func TestWindowsLineEndsSpoilOnlyWhatNCCLReads(t *testing.T) {
	t.Setenv("NCCL_NET_PLUGIN", "") // for its restoration
	must(0, os.Unsetenv("NCCL_NET_PLUGIN"))
	conf := confFile(t, "WEFT_PROTOCOL=sendrecv\r\nNCCL_NET_PLUGIN=weft\r\n")
	command(t, []string{conf}, "doctor --json", statusFailed,
		"part of the value of NCCL_NET_PLUGIN: convert it with dos2unix", "WEFT_PROTOCOL=sendrecv", `"check":"plugin","status":"failed"`, `weft\r`)
}

func TestTheUsersNCCLConfIsNotFoundByHOME(t *testing.T) {
	want := []string{"/etc/nccl.conf"}
	if account, err := user.Current(); err == nil {
		want = slices.Insert(want, 0, filepath.Join(account.HomeDir, ".nccl.conf"))
	}
	for _, home := range []string{"", t.TempDir()} {
		t.Setenv("HOME", home)
		if got := ncclFilePaths(""); !slices.Equal(got, want) {
			t.Errorf("with HOME=%q the files are %s, want %s", home, strings.Join(got, " "), want)
		}
	}
}

func TestACommentMayBeginWithADigit(t *testing.T) {
	command(t, []string{confFile(t, "WEFT_PEER_TIMEOUT=31 #31 s\nWEFT_JOB=run #3\n")}, "env --json", 0, `"value":"31s"`, `"value":"run #3"`)
}
