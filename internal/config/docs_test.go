package config

import (
	flags "flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flags.Bool("update", false, "rewrite the table in docs/settings.md")

// The page is prose around a table, which is every line that begins with a bar.
func TestSettingsPageIsCurrent(t *testing.T) {
	const page = "../../docs/settings.md"
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	before, _, found := strings.Cut(string(text), "\n|")
	if !found {
		t.Fatalf("%s has no table", page)
	}
	after := string(text)[strings.LastIndex(string(text), "|\n")+2:]
	want := before + "\n" + markdownTable() + after
	if *update {
		if err := os.WriteFile(page, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(text) != want {
		t.Errorf("%s is out of date: run go test ./internal/config -update", page)
	}
}

func markdownTable() string {
	var out strings.Builder
	out.WriteString("| Name | Default | Values | Meaning |\n|---|---|---|---|\n")
	for _, row := range table {
		fallback := "unset"
		if row.fallback != "" {
			fallback = "`" + row.fallback + "`"
		}
		fmt.Fprintf(&out, "| `%s` | %s | %s | %s |\n", row.name, fallback, row.accepts, row.meaning)
	}
	return out.String()
}
