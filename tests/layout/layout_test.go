// Package layout checks the shape of the source: which package may import which,
// and what a program that embeds weft is made to link.
package layout

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"
)

const (
	module = "github.com/weft/weft"
	root   = "../.."
)

// goCommand runs the go command at the root of the module, and returns what it prints.
func goCommand(t *testing.T, env []string, args ...string) string {
	t.Helper()
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Env, cmd.Stderr = root, append(os.Environ(), env...), t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// rows gives each package that the architecture's table names the number of its row.
type rows map[string]int

func readRows(t *testing.T) rows {
	page, err := os.ReadFile(root + "/docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(page), "\n## Packages\n")
	section, _, _ = strings.Cut(section, "\n## ")
	table := rows{}
	for row, cell := range regexp.MustCompile("(?m)^\\| `[^|]*").FindAllString(section, -1) {
		for _, name := range regexp.MustCompile("`(.+?)`").FindAllStringSubmatch(cell, -1) {
			if name[1] == "weft" {
				table[module] = row
			} else {
				table[path.Join(module, name[1])] = row
			}
		}
	}
	return table
}

// of returns the row of a package, or of the nearest folder above it. The root
// package's row is its own, or else every new package would belong to it.
func (r rows) of(pkg string) (row int, found bool) {
	for row, found = r[pkg]; !found && strings.HasPrefix(path.Dir(pkg), module+"/"); row, found = r[pkg] {
		pkg = path.Dir(pkg)
	}
	return row, found
}

func TestImportsPointDownTheTable(t *testing.T) {
	table := readRows(t)
	used := map[int]bool{}
	for line := range strings.Lines(goCommand(t, nil, "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...")) {
		words := strings.Fields(line)
		row, found := table.of(words[0])
		if used[row] = true; !found {
			t.Errorf("%s has no row in the table of packages in docs/architecture.md", words[0])
		}
		for _, imported := range words[1:] {
			if other, ours := table.of(imported); ours && other < row {
				t.Errorf("%s imports %s, which is above it in docs/architecture.md", words[0], imported)
			}
		}
	}
	for pkg, row := range table {
		if !used[row] {
			t.Errorf("docs/architecture.md lists %s, which does not exist", pkg)
		}
	}
}

// Tests may import upwards to get a rig, but not so far that the engine's depend on a face.
func TestInternalTestsImportNoFace(t *testing.T) {
	for line := range strings.Lines(goCommand(t, nil, "list", "-f", `{{.ImportPath}} {{join .TestImports " "}} {{join .XTestImports " "}}`, "./internal/...")) {
		words := strings.Fields(line)
		for _, imported := range words[1:] {
			if imported == module || imported == module+"/collective" {
				t.Errorf("the tests of %s import %s", words[0], imported)
			}
		}
	}
}
