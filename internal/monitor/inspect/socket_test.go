package inspect

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/stats"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, parent, provider string) (stop func()) {
	t.Helper()
	stop, err := Serve(parent, 3, func() stats.Runtime { return stats.Runtime{Host: "node7", Provider: provider} })
	check(t, err)
	t.Cleanup(stop)
	return stop
}

func list(dir string) []string {
	paths, _ := filepath.Glob(dir + "/*")
	return paths
}

func TestRuntimesOfOneProcess(t *testing.T) {
	// Too long for a socket's address.
	parent := filepath.Join(t.TempDir(), strings.Repeat("deep", 30))
	check(t, os.Mkdir(parent, 0o700))
	stop := serve(t, parent, "efa")
	serve(t, parent, "shm")
	for _, want := range [][]string{{"efa", "shm"}, {"shm"}} {
		processes, err := Gather(t.Context(), parent, os.Getpid())
		if err != nil || len(processes) != 1 || !strings.HasPrefix(processes[0].String(), "rank 3 (node7") ||
			!slices.EqualFunc(processes[0].Runtimes, want, func(r stats.Runtime, provider string) bool { return r.Provider == provider }) {
			t.Errorf("got %+v, %v; want %v", processes, err, want)
		}
		stop()
	}
}

func TestOnlyTheOwnerCanOpenIt(t *testing.T) {
	parent := t.TempDir()
	serve(t, parent, "")
	for path, want := range map[string]fs.FileMode{ownFolderIn(parent): 0o700, list(ownFolderIn(parent))[0]: 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestPreparedFoldersAreRefused(t *testing.T) {
	for name, prepare := range map[string]func(path string) error{
		"open to all": func(path string) error { _ = os.Mkdir(path, 0o700); return os.Chmod(path, 0o777) },
		"a link":      func(path string) error { return os.Symlink(t.TempDir(), path) },
		"a file":      func(path string) error { return os.WriteFile(path, nil, 0o600) },
	} {
		parent := t.TempDir()
		check(t, prepare(ownFolderIn(parent)))
		if stop, err := Serve(parent, 0, nil); err == nil {
			stop()
			t.Errorf("served from %s", name)
		}
	}
}

func TestStartSweepsOnlyWhatIsStale(t *testing.T) {
	parent := t.TempDir()
	serve(t, parent, "")
	dir := ownFolderIn(parent)
	check(t, os.WriteFile(dir+"/notes", nil, 0o600))
	want := list(dir)
	// It has a live process's number, as one from another container may.
	check(t, os.WriteFile(filepath.Join(dir, socketName{os.Getpid(), 0, 1, 1}.String()), nil, 0o600))
	serve(t, parent, "")()
	if got := list(dir); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestStopLeavesNothingDespiteSilentClients(t *testing.T) {
	parent := t.TempDir()
	serve(t, parent, "")() // Go opens its poller once
	before := len(list("/proc/self/fd"))
	stop := serve(t, parent, "")
	const clients = 2 * mostClients
	for range clients {
		client, err := net.Dial("unix", list(ownFolderIn(parent))[0])
		check(t, err)
		defer client.Close()
	}
	stop()
	goleak.VerifyNone(t)
	if after, files := len(list("/proc/self/fd"))-clients, list(ownFolderIn(parent)); after != before || files != nil {
		t.Errorf("%d descriptors became %d, and %v are left", before, after, files)
	}
}
