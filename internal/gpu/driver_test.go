package gpu

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/fabric"
)

// standIn builds testdata/driver.c in place of one vendor's library, and
// returns a function that tells what has been done to it.
func standIn(t *testing.T, iface fabric.Iface, flags ...string) (v vendor, calls func() string) {
	t.Helper()
	dir := t.TempDir()
	file, log := filepath.Join(dir, "driver.so"), filepath.Join(dir, "log")
	args := append([]string{"-shared", "-fPIC", "-o", file, fmt.Sprintf("-DLOG=%q", log), "testdata/driver.c"}, flags...)
	if out, err := exec.Command("cc", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, v = range vendors {
		if v.iface == iface {
			break
		}
	}
	v.files = []string{filepath.Join(dir, "absent.so"), file}
	return v, func() string {
		text, _ := os.ReadFile(log) // absent until the first call
		return strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", ", ")
	}
}

func mustLoad(t *testing.T, vendors ...vendor) *Driver {
	t.Helper()
	d, err := load(vendors, ifResident, fromDisk)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestTrialKeepsToTheGPUInUse(t *testing.T) {
	for _, c := range []struct {
		iface  fabric.Iface
		flag   string
		device int
		offset uint64
		calls  string
	}{
		{fabric.CUDA, "-DCURRENT=2", 2, 0, "capture 2, alloc 2, free 2, capture 0"},
		{fabric.CUDA, "-DACTIVE=3", 3, 0, "retain 3, push 3, capture 2, alloc 3, free 3, capture 0, pop 3, release 3"},
		{fabric.CUDA, "-DIDLE", 0, 0, "retain 0, push 0, capture 2, alloc 0, free 0, capture 0, pop 0, release 0"},
		{fabric.ROCm, "-DCURRENT=1", 1, trialSize, "alloc 1, free 1"},
	} {
		t.Run(c.iface.String()+c.flag, func(t *testing.T) {
			v, calls := standIn(t, c.iface, c.flag)
			d := mustLoad(t, v)
			if calls() != "" {
				t.Errorf("loading did %q", calls())
			}
			errByAddress, fd := errors.New("no peer memory"), -1
			plain, dmabuf := d.Trial(func(m fabric.Memory) error {
				if device, err := d.Locate(m.Start); err != nil || device != c.device || m.Device != c.device || m.Iface != c.iface {
					t.Errorf("lent %+v, located on %d: %v", m, device, err)
				}
				if m.DMABuf == nil {
					return errByAddress
				}
				if fd = m.DMABuf.FD; m.DMABuf.Offset != c.offset {
					t.Errorf("offset %d, want %d", m.DMABuf.Offset, c.offset)
				}
				_, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
				return err
			})
			if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil {
				t.Error("the DMA-BUF was left open")
			}
			if !errors.Is(plain, errByAddress) || dmabuf != nil || calls() != c.calls {
				t.Errorf("got %v and %v after %q", plain, dmabuf, calls())
			}
			if _, err := d.Locate(0x1000); err == nil || !strings.Contains(err.Error(), "0x1000 is not "+c.iface.String()) {
				t.Errorf("a host address gave %v", err)
			}
		})
	}
}

func TestHeldTrialsShareOneContext(t *testing.T) {
	v, calls := standIn(t, fabric.CUDA)
	d := mustLoad(t, v)
	release := d.KeepReady()
	for range 3 {
		if err := errors.Join(d.Trial(func(fabric.Memory) error { return nil })); err != nil {
			t.Error(err)
		}
	}
	release()
	if strings.Count(calls(), "retain") != 1 || !strings.HasSuffix(calls(), "capture 0, pop 0, release 0") {
		t.Errorf("did %q", calls())
	}
}

func TestOnDeviceLendsAContextOnlyToAThreadWithout(t *testing.T) {
	for flag, want := range map[string][2]string{
		"-DACTIVE=1":  {"retain 3, push 3", "retain 3, push 3, pop 3, release 3"},
		"-DCURRENT=1": {},
	} {
		v, calls := standIn(t, fabric.CUDA, flag)
		var during string
		refused := errors.New("refused")
		err := mustLoad(t, v).OnDevice(3, func() error { during = calls(); return refused })
		if got := [2]string{during, calls()}; !errors.Is(err, refused) || got != want {
			t.Errorf("%s: %v after %q", flag, err, got)
		}
	}
}

func TestTrialFailures(t *testing.T) {
	succeed := func(fabric.Memory) error { return nil }
	for _, iface := range []fabric.Iface{fabric.CUDA, fabric.ROCm} {
		v, _ := standIn(t, iface, "-DCURRENT=0", "-DNO_EXPORT")
		if plain, dmabuf := mustLoad(t, v).Trial(succeed); plain != nil || dmabuf == nil {
			t.Errorf("%s without DMA-BUF: %v and %v", iface, plain, dmabuf)
		}
	}
	v, calls := standIn(t, fabric.CUDA, "-DALLOC_STATUS=2")
	plain, dmabuf := mustLoad(t, v).Trial(succeed)
	if fmt.Sprint(plain) != "cuMemAlloc: OUT_OF_MEMORY" || dmabuf == nil || !strings.HasSuffix(calls(), "pop 0, release 0") {
		t.Errorf("a full GPU: %v and %v after %q", plain, dmabuf, calls())
	}
}

func TestLoadSaysWhyThereIsNoDriver(t *testing.T) {
	absent := vendor{iface: fabric.ROCm, files: []string{filepath.Join(t.TempDir(), "absent.so")}}
	for flag, want := range map[string]string{
		"-DINIT_STATUS=100":    "cuInit: NO_DEVICE",
		"-DGPUS=0":             "sees no GPU",
		"-DcuDeviceGet=hidden": "lacks cuDeviceGet",
	} {
		v, _ := standIn(t, fabric.CUDA, flag)
		_, err := load([]vendor{v, absent}, ifResident, fromDisk)
		if !errors.Is(err, ErrNoDriver) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "absent.so") {
			t.Errorf("%s: %v", flag, err)
		}
	}
}

func TestLoadPrefersTheDriverInUse(t *testing.T) {
	nvidia, _ := standIn(t, fabric.CUDA)
	amd, _ := standIn(t, fabric.ROCm)
	mustLoad(t, amd)
	if got := mustLoad(t, nvidia, amd).Iface(); got != fabric.ROCm {
		t.Errorf("loaded %s into a process that uses ROCm", got)
	}
}
