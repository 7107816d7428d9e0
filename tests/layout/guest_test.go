package layout

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// The scenarios cannot see this part of being a good guest. Their host prints to
// stdout itself, and a call on a rare error path would never run.
func TestNothingInTheHostsProcessPrintsToStdoutOrExits(t *testing.T) {
	inGo := regexp.MustCompile(`\b(os\.Stdout|os\.Exit|fmt\.Print(f|ln)?|log\.Fatal(f|ln)?|signal\.(Notify|NotifyContext|Ignore))\b`)
	inC := regexp.MustCompile(`\b(stdout|STDOUT_FILENO)\b|\b(v?printf|puts|putchar|_?exit|abort|assert)\(`)
	folders := goCommand(t, nil, "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", "./cabi", "./collective")
	for folder := range strings.Lines(folders + root + "/cabi/shim") {
		folder = strings.TrimSpace(folder)
		files, err := os.ReadDir(folder)
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range files {
			forbidden := map[string]*regexp.Regexp{".go": inGo, ".c": inC, ".h": inC}[filepath.Ext(file.Name())]
			if forbidden == nil || strings.HasSuffix(file.Name(), "_test.go") {
				continue
			}
			path := filepath.Join(folder, file.Name())
			source, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			for line := range strings.Lines(string(source)) {
				if code, _, _ := strings.Cut(line, "//"); forbidden.MatchString(code) {
					t.Errorf("%s has %s", path, strings.TrimSpace(code))
				}
			}
		}
	}
}
