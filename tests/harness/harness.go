// Package harness runs scenarios of the C host in tests/host: it builds the
// plugin, makes network namespaces, and starts one process for each rank.
//
// A test binary that uses it calls [Main] from TestMain.
package harness

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"
)

var (
	built    = flag.String("built", "", "use what 'make BUILD=`DIR` test-programs' has built, instead of building it")
	confined = flag.Bool("confined", false, "this process already has a network of its own, and may change it")
)

// rankCounts says how many ranks each scenario has.
var rankCounts = make(map[string]int)

// Main builds what the tests need, then runs them in a copy of this process
// that has a network of its own, where it may make more.
func Main(m *testing.M) {
	flag.Parse()
	if !*confined {
		os.Exit(exitStatus(runConfined()))
	}
	if err := listScenarios(); err != nil {
		os.Exit(exitStatus(err))
	}
	goleak.VerifyTestMain(m)
}

// Built returns the path of a file that was built for the tests.
func Built(name string) string { return filepath.Join(*built, name) }

// Source returns the path of a file in the project.
func Source(name string) string {
	dir, _ := os.Getwd() // go test runs in the package's folder
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, name)
}

func runConfined() error {
	if *built == "" {
		dir, err := os.MkdirTemp("", "weft-test")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		build := exec.Command("make", "-C", Source("."), "BUILD="+dir, "test-programs")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %s\n%s", build, err.Error(), out)
		}
		*built = dir
	}

	runtime.LockOSThread() // the copy is killed when this thread ends
	self := exec.Command(os.Args[0], append(os.Args[1:], "-confined", "-built", *built)...)
	self.Stdout, self.Stderr = os.Stdout, os.Stderr
	self.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := self.Start(); err != nil {
		return fmt.Errorf("these tests need user and network namespaces: %w", err)
	}
	return self.Wait()
}

func exitStatus(err error) int {
	if err == nil {
		return 0
	}
	if _, reported := errors.AsType[*exec.ExitError](err); !reported {
		fmt.Fprintln(os.Stderr, err)
	}
	return 1
}

func listScenarios() error {
	out, err := exec.Command(Built("nccl-host"), "--list").Output()
	if err != nil {
		return fmt.Errorf("list the host's scenarios: %s", err.Error())
	}
	for line := range strings.Lines(string(out)) {
		name, count, _ := strings.Cut(strings.TrimSpace(line), " ")
		if rankCounts[name], err = strconv.Atoi(count); err != nil {
			return err
		}
	}
	return nil
}
