package install

import (
	"debug/elf"
	"flag"
	"go/version"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

var dist = flag.Bool("dist", false, "build the archives, which takes minutes and compilers from conda-forge")

func TestDist(t *testing.T) {
	if !*dist {
		t.Skip("make test-dist runs this")
	}
	sh := newShell(t)
	sh.checkOut()
	sh.run(`for arch in amd64 arm64; do
			make -C checkout dist ARCH=$arch VERSION=1.2.3
			tar -xzf checkout/dist/weft-1.2.3-linux-$arch.tar.gz
		done
		make -C checkout host
		mv checkout/build/nccl-host .
		rm -r checkout`)
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		for _, file := range []string{"bin/weft", "lib/" + pluginFile, "lib/" + coreFile} {
			checkPortable(t, filepath.Join(sh.dir, "weft-1.2.3-linux-"+arch, file), machine)
		}
	}

	sh.run("mv weft-1.2.3-linux-" + runtime.GOARCH + " site")
	testSite(sh)
	for _, variable := range []string{"WEFT_TEST_LIBFABRIC_1_22", "WEFT_TEST_LIBFABRIC_2_6"} {
		if prefix := os.Getenv(variable); prefix != "" {
			other := sh.with("LD_LIBRARY_PATH=" + prefix + "/lib")
			other.run("site/bin/weft doctor", "from "+prefix)
			testSite(other)
		}
	}
}

func checkPortable(t *testing.T, path string, machine elf.Machine) {
	file, err := elf.Open(path)
	check(t, err)
	defer file.Close()
	if file.Machine != machine {
		t.Errorf("%s is for %v", path, file.Machine)
	}
	symbols, err := file.ImportedSymbols()
	check(t, err)
	for _, symbol := range symbols {
		// Go's version numbers are ordered as glibc's are.
		if needed, ok := strings.CutPrefix(symbol.Version, "GLIBC_"); ok && version.Compare("go"+needed, "go2.28.0") > 0 {
			t.Errorf("%s needs %s of %s", path, symbol.Name, symbol.Version)
		}
	}
}
