package layout

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheLibraryLinksNothingOfTheCommandOrTheTests(t *testing.T) {
	unwanted := regexp.MustCompile(`^(testing|github\.com/spf13|github\.com/stretchr|go\.uber\.org/goleak|` +
		regexp.QuoteMeta(module) + `/(cmd|cabi|tests|bench|examples))(/|$)`)
	for pkg := range strings.FieldsSeq(goCommand(t, nil, "list", "-deps", ".", "./collective", "./actors")) {
		if unwanted.MatchString(pkg) {
			t.Errorf("a program that imports weft or collective links %s; `go mod why %[1]s` may say through what", pkg)
		}
	}
}

// The example is any program that imports both packages. Their API is the same
// with cgo and without, since no file that declares some of it may be left out.
func TestWithoutCgoAProgramBuildsAndOpenSaysWhatIsMissing(t *testing.T) {
	noCgo := []string{"CGO_ENABLED=0"}
	const files = "{{join .GoFiles \" \"}} {{join .CgoFiles \" \"}}"
	with := strings.Fields(goCommand(t, []string{"CGO_ENABLED=1"}, "list", "-f", files, ".", "./collective"))
	without := strings.Fields(goCommand(t, noCgo, "list", "-f", files, ".", "./collective"))
	if left := slices.DeleteFunc(with, func(file string) bool { return slices.Contains(without, file) }); !slices.Equal(left, []string{"tree_cgo.go"}) {
		t.Errorf("%v are built only with cgo; keep what needs it in tree_cgo.go", left)
	}

	program := filepath.Join(t.TempDir(), "prefixsum")
	// With the Makefile's flags, most packages have been compiled already.
	goCommand(t, noCgo, "build", "-trimpath", "-buildmode=pie", "-o", program, "./examples/prefixsum")
	out, err := exec.Command(program).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "built without cgo") || !strings.Contains(string(out), "CGO_ENABLED=1") {
		t.Errorf("the program ended with %v:\n%s", err, out)
	}
}
