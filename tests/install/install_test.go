// Package install tests weft as an operator gets it: installed, with the checkout gone.
package install

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/tests/process"
)

const (
	module     = "github.com/weft/weft"
	pluginFile = "libnccl-net-weft.so"
	coreFile   = "libweft-core.so"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A shell runs scripts in a folder of its own, on loopback, with none of the caller's NCCL settings.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func newShell(t *testing.T) shell {
	dir := t.TempDir()
	s := shell{t: t, dir: dir}
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "NCCL_") && !strings.HasPrefix(variable, "MAKE") {
			s.env = append(s.env, variable)
		}
	}
	return s.with("FI_TCP_IFACE=lo", "FI_NET_IFACE=lo", "WEFT_INSPECT_DIR="+dir, "NCCL_CONF_FILE=/dev/null")
}

func (s shell) with(env ...string) shell {
	s.env = append(s.env[:len(s.env):len(s.env)], env...)
	return s
}

func (s shell) in(t *testing.T) shell {
	s.t = t
	return s
}

func (s shell) command(script string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = s.dir, s.env
	return cmd
}

// exits fails the test unless the script ends with a status, having printed all the texts.
func (s shell) exits(status int, script string, texts ...string) string {
	s.t.Helper()
	cmd := s.command(script)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		s.t.Fatalf("%s\ngot %v, want status %d:\n%s", script, err, status, out)
	}
	for _, text := range texts {
		if !strings.Contains(string(out), text) {
			s.t.Errorf("%s\nprinted no %q:\n%s", script, text, out)
		}
	}
	return strings.TrimSpace(string(out))
}

func (s shell) run(script string, texts ...string) string {
	s.t.Helper()
	return s.exits(0, script, texts...)
}

// checkOut copies the sources, as they are now, to the folder checkout.
func (s shell) checkOut() {
	source, err := filepath.Abs("../..")
	if err != nil {
		s.t.Fatal(err)
	}
	s.with("SOURCE=" + source).run(`mkdir checkout
		tar -C "$SOURCE" -c --exclude ./.git --exclude ./build --exclude ./dist . | tar -C checkout -x`)
}

func TestInstall(t *testing.T) {
	sh := newShell(t)
	sh.checkOut()
	sh.run(`make -C checkout install host VERSION=1.2.3 DESTDIR="$PWD/staging area" PREFIX=/opt/weft
		mv "staging area/opt/weft" site
		mv checkout/build/nccl-host .`)
	t.Run("over aws-ofi-nccl", func(t *testing.T) { testReplacing(sh.in(t)) })
	sh.run("rm -r checkout")

	sh.run("site/bin/weft --version", "1.2.3")
	sh.run("ls site/lib", "libnccl-net-weft.so\nlibnccl-net.so\nlibrccl-net-weft.so\nlibrccl-net.so\nlibweft-core.so")
	t.Run("by every name", func(t *testing.T) { testSite(sh.in(t)) })
	t.Run("doctor", func(t *testing.T) { testDoctor(sh.in(t)) })
	t.Run("inspect and metrics", func(t *testing.T) { testLookingIn(sh.in(t)) })
}

// testSite runs the command and the plugin that the folder site holds.
func testSite(sh shell) {
	sh.run(`./nccl-host "$PWD/site/lib/` + pluginFile + `" sizes shrink=16`)
	sh.run(`export LD_LIBRARY_PATH="$PWD/site/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
		for name in libnccl-net-weft.so libnccl-net.so librccl-net.so librccl-net-weft.so; do ./nccl-host $name to_self; done
		NCCL_NET_PLUGIN=weft site/bin/weft doctor --strict`, "site/lib/"+pluginFile, "arrived intact")
}

// otherPlugin compiles a library that is a plugin and a tuner by its symbols.
func otherPlugin(path string) string {
	return `echo 'char ncclNetPlugin_v6[256], ncclTunerPlugin_v3[256];' | cc -shared -fPIC -x c -o ` + path + " -\n"
}

func testReplacing(sh shell) {
	const listing = "find aws -type f -exec cksum {} + | sort; find aws -type l -printf '%p %l\n' | sort"
	sh.run("mkdir -p aws/lib\n" + otherPlugin("aws/lib/libnccl-net-ofi.so") + `cd aws/lib
		cp libnccl-net-ofi.so libnccl-tuner-ofi.so
		ln -s libnccl-net-ofi.so libnccl-net.so
		ln -s libnccl-net-ofi.so libnccl-ofi-tuner.so`)
	before := sh.run(listing)

	for range 2 { // the second must not take weft's own links for another plugin's
		sh.run(`make -C checkout -o build install PREFIX="$PWD/aws" REPLACE_OFI=1`)
	}
	sh = sh.with("LD_LIBRARY_PATH=" + sh.dir + "/aws/lib")
	sh.run("for name in libnccl-net-ofi.so libnccl-net-aws-ofi.so librccl-net-ofi.so; do ./nccl-host $name to_self; done")
	for _, tuner := range []string{"ofi", "libnccl-ofi-tuner.so"} {
		sh.run("NCCL_NET='AWS Libfabric' NCCL_NET_PLUGIN=ofi NCCL_TUNER_PLUGIN="+tuner+" aws/bin/weft doctor --strict", "under the name AWS Libfabric")
	}

	sh.run(`make -C checkout uninstall PREFIX="$PWD/aws"`)
	if after := sh.run(listing); after != before {
		sh.t.Errorf("before:\n%s\nafter uninstalling:\n%s", before, after)
	}
}

func testDoctor(sh shell) {
	sh.run("mkdir alone other; cp site/lib/" + pluginFile + " alone; echo NCCL_NET=IB >nccl.conf\n" + otherPlugin("other/libnccl-net.so"))
	cure := `LD_LIBRARY_PATH="` + sh.dir + "/site/lib"
	for _, c := range []struct {
		env    string
		status int
		texts  []string
	}{
		{"NCCL_NET_PLUGIN=$PWD/site/lib/" + pluginFile, 0, []string{"Warnings: 0"}},
		{"LD_LIBRARY_PATH=site/lib NCCL_NET_PLUGIN=absent,weft", 0, []string{"Warnings: 0"}},
		{"LD_LIBRARY_PATH=site/lib NCCL_TUNER_PLUGIN=libnccl-net.so", 0, []string{"holds no tuner"}},
		{"LD_LIBRARY_PATH=other", 0, []string{"which is not weft", cure}},
		{"NCCL_NET_PLUGIN=$PWD/absent.so", 1, []string{"would not find weft", cure}},
		{"LD_LIBRARY_PATH=alone NCCL_NET_PLUGIN=weft", 1, []string{"does not start", "keep " + coreFile + " beside"}},
		{"LD_LIBRARY_PATH=site/lib NCCL_CONF_FILE=nccl.conf", 1, []string{"pass it over, as NCCL_NET=IB"}},
	} {
		sh.exits(c.status, c.env+" site/bin/weft doctor", c.texts...)
	}
}

func testLookingIn(sh shell) {
	t := sh.t
	address, err := launcher.FreeAddress()
	check(t, err)
	job := sh.with("WEFT_METRICS="+address, "RANK=5", "WORLD_SIZE=8").command("exec ./nccl-host site/lib/" + pluginFile + " left_waiting rank=0")
	input, err := job.StdinPipe()
	check(t, err)
	host := process.Start(t, job, process.Hooks{})
	host.Await("waiting")

	sh.run(fmt.Sprint("site/bin/weft inspect ", job.Process.Pid), "rank 5", "receive of 4 KiB", "the peer has not posted its send")
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + address + "/metrics")
	check(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if want := `weft_received_messages_total{device="lo",rank="5",runtime="0"} 1`; err != nil || !strings.Contains(string(page), want) {
		t.Errorf("no %s in:\n%s%v", want, page, err)
	}

	check(t, input.Close())
	host.Exits(0)
	if left := sh.run("find . -type s"); left != "" {
		t.Errorf("exit has left %s", left)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The other modules come from the cache that built this test, so nothing is downloaded,
// and the flags are the Makefile's, so little is compiled again.
func TestGoInstall(t *testing.T) {
	sh := newShell(t)
	sh.checkOut()
	sh.run(`cd checkout
		go mod download
		git init -q
		git add .
		git -c user.name=test -c user.email=test@example.invalid -c commit.gpgSign=false commit -qm Test
		git -c tag.gpgSign=false tag v0.9.8`)
	sh.with("GOPROXY=file://"+sh.run("go env GOMODCACHE")+"/cache/download", "GOMODCACHE="+sh.dir+"/modules", "GOBIN="+sh.dir+"/bin",
		"GOPRIVATE="+module, "GOSUMDB=off", "GOFLAGS=-trimpath -buildmode=pie -modcacherw", "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://"+sh.dir+"/checkout.insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
	).run("go install " + module + "/cmd/weft@v0.9.8")
	sh.run("rm -rf checkout modules; bin/weft --version; bin/weft bench --sizes 1M --time 1ms", "weft version 0.9.8", "1 MiB")
}
