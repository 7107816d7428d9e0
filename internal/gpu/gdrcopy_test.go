package gpu

import (
	"encoding/binary"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/fabric"
)

// gdrCopyStandIn builds the strict fabric's GDRCopy, which aborts the test on a misuse.
func gdrCopyStandIn(t *testing.T, flags ...string) []string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "gdrcopy.so")
	args := append([]string{"-D_GNU_SOURCE", "-shared", "-fPIC", "-o", file, "../../tests/strict/gdrcopy/gdrcopy.c", "-ldl"}, flags...)
	if out, err := exec.Command("cc", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return []string{file}
}

// Two mappings that start within a GPU page share a word, as one window does among several NICs.
func TestAdditionsThroughSeveralMappingsAllCount(t *testing.T) {
	const additions, word = 2000, gpuPage + 24
	v, _ := standIn(t, fabric.CUDA)
	for name, c := range map[string]struct{ flag, fails string }{
		"2.5": {"-O2", ""}, "2.5 without a coherent link": {"-O2", "pcie"}, "2.4": {"-DBEFORE_2_5", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("STRICT_GDRCOPY_FAILS", c.fails)
			mapper, err := mustLoad(t, v).loadMapper(gdrCopyStandIn(t, c.flag))
			if err != nil {
				t.Fatal(err)
			}
			memory, err := unix.Mmap(-1, 0, 2*gpuPage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = unix.Munmap(memory) }()

			var adders sync.WaitGroup
			for _, start := range []int{8, gpuPage} {
				mapping, err := mapper.Map(uintptr(unsafe.Pointer(&memory[start])), uintptr(word+wordSize-start))
				if err != nil {
					t.Fatal(err)
				}
				adders.Go(func() {
					for range additions {
						if err := mapping.Add(uint64(word-start), 3); err != nil {
							t.Error(err)
						}
					}
					for _, offset := range []uint64{4, uint64(word-start) + wordSize, ^uint64(7)} {
						if mapping.Add(offset, 1) == nil {
							t.Errorf("offset %d was accepted", offset)
						}
					}
					if err := errors.Join(mapping.Close(), mapping.Close()); err != nil || mapping.Add(0, 1) == nil {
						t.Errorf("closing gave %v, or left the mapping usable", err)
					}
				})
			}
			adders.Wait()
			if sum := binary.NativeEndian.Uint64(memory[word:]); sum != 2*additions*3 || mapper.mappings != 0 {
				t.Errorf("the sum is %d, and %d mappings are left", sum, mapper.mappings)
			}
		})
	}
}

func TestLoadMapperSaysWhatIsMissing(t *testing.T) {
	nvidia, calls := standIn(t, fabric.CUDA)
	amd, _ := standIn(t, fabric.ROCm)
	working := gdrCopyStandIn(t)
	for _, c := range []struct {
		driver      vendor
		files       []string
		fails, want string
	}{
		{amd, working, "", "cannot map " + fabric.ROCm.String()},
		{nvidia, []string{filepath.Join(t.TempDir(), "absent.so")}, "", "cannot load GDRCopy"},
		{nvidia, gdrCopyStandIn(t, "-Dgdr_map=hidden"), "", "lacks gdr_map"},
		{nvidia, working, "open", "gdrdrv"},
		{nvidia, working, "pin", "gdr_pin_buffer: cannot allocate memory"},
		{nvidia, working, "map", "gdr_map: "},
	} {
		t.Setenv("STRICT_GDRCOPY_FAILS", c.fails)
		if _, err := mustLoad(t, c.driver).loadMapper(c.files); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error about %q", err, c.want)
		}
	}
	if allocated := strings.Count(calls(), "alloc"); allocated != 3 || strings.Count(calls(), "free") != allocated {
		t.Errorf("the trials did %q", calls())
	}
}
