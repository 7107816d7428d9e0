package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weft/weft/internal/base/plain"
)

const (
	ownPrefix    = "WEFT_"
	testPrefix   = "WEFT_TEST_"
	compatPrefix = "OFI_NCCL_"
)

// unknownNames warns about variables that look like settings and are not.
// Those of aws-ofi-nccl share one warning, as job scripts carry many.
func unknownNames(env map[string]string) []string {
	var warnings, foreign []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if meant := bareName(name); meant != name && (isSetting(meant) || strings.HasPrefix(meant, "NCCL_")) {
			warnings = append(warnings, fmt.Sprintf("%.100q is ignored: in nccl.conf, write %.100s=value with no export, space or byte order mark", name, plain.Text(meant)))
			continue
		}
		upper := strings.ToUpper(name)
		own, compat := strings.HasPrefix(upper, ownPrefix), strings.HasPrefix(upper, compatPrefix)
		if !own && !compat || strings.HasPrefix(name, testPrefix) || isSetting(name) || strings.TrimSpace(env[name]) == "" {
			continue
		}
		shown, meant := plain.Text(fmt.Sprintf("%.100s", name)), suggest(upper)
		switch {
		case meant != "":
			warnings = append(warnings, fmt.Sprintf("%s is not a setting and is ignored; did you mean %s?", shown, meant))
		case own:
			warnings = append(warnings, shown+" is not a setting and is ignored; `weft env` lists the settings")
		default:
			foreign = append(foreign, shown)
		}
	}
	if len(foreign) > 0 {
		warnings = append(warnings, "ignored, as weft has no such setting: "+strings.Join(foreign, ", "))
	}
	return warnings
}

// bareName drops what NCCL takes to be part of a name, in a line of nccl.conf
// that was written for a shell.
func bareName(name string) string {
	return strings.TrimSpace(strings.TrimPrefix(plain.Value(name), "export "))
}

func isSetting(name string) bool {
	return slices.ContainsFunc(table, func(row setting) bool { return row.name == name })
}

// suggest returns the setting that name is a slip for, or "". A name of our
// own may also have a word missing (WEFT_TIMEOUT) or the wrong prefix
// (WEFT_PROVIDER).
func suggest(name string) string {
	const mostEdits, shortestWord = 2, 4
	best, fewest := "", mostEdits+1
	for _, row := range table {
		if edits := distance(name, row.name); edits < fewest {
			best, fewest = row.name, edits
		}
	}
	if stem, own := strings.CutPrefix(name, ownPrefix); best == "" && own && len(stem) >= shortestWord {
		for _, row := range table {
			if strings.Contains(row.name, "_"+stem) {
				return row.name
			}
		}
	}
	return best
}

// distance counts the insertions, deletions and substitutions from a to b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			substitute := diagonal
			if a[i] != b[j] {
				substitute++
			}
			diagonal = row[j+1]
			row[j+1] = min(substitute, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
