package main

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	project := os.DirFS("../..")
	var source strings.Builder
	must(0, fs.WalkDir(project, ".", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && (strings.HasSuffix(path, ".go") || strings.HasSuffix(path, ".c")) && !strings.Contains(path, "test") {
			source.Write(must(fs.ReadFile(project, path)))
		}
		return err
	}))
	rows := regexp.MustCompile("(?m)^\\| `(.*?)` \\|").FindAllSubmatch(must(fs.ReadFile(project, "docs/troubleshooting.md")), -1)
	if len(rows) == 0 {
		t.Fatal("the page quotes no message")
	}
	for _, row := range rows {
		for _, part := range regexp.MustCompile(" … |`, `").Split(string(row[1]), -1) {
			if !strings.Contains(source.String(), part) {
				t.Errorf("no message holds %q", part)
			}
		}
	}
}
