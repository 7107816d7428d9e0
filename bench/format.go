package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// digits gives three significant digits, and never an exponent.
func digits(value float64) string {
	decimals := 0
	for size := math.Abs(value); size < 99.95 && decimals < 3; size *= 10 {
		decimals++
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// withUnit writes a score or a limit.
func (r result) withUnit(number string) string {
	switch {
	case r.Score == ratio:
		return number + "×"
	case r.Score == excess && !strings.HasPrefix(number, "-"):
		number = "+" + number
	}
	return number + " " + r.Unit
}

func (r result) describe(c cell, missed string) string {
	text := r.withUnit(digits(c.Score))
	if r.Score != plain {
		text += fmt.Sprintf(" (%s / %s %s)", digits(c.Figure), digits(c.Baseline), r.Unit)
	}
	if r.missedBy(c) {
		text += " " + missed
	}
	return text
}

// grid lays the table out as text, headings first. Limits get a column if there are any.
func (t table) grid(missed string) [][]string {
	lines := [][]string{append([]string{"Row", "Limit"}, t.Platforms...)}
	for _, r := range t.Rows {
		line := []string{r.Label, ""}
		if r.Limit > 0 {
			line[1] = r.withUnit(fmt.Sprint(r.Limit))
		}
		for _, c := range r.Cells {
			line = append(line, r.describe(c, missed))
		}
		lines = append(lines, line)
	}
	if !slices.ContainsFunc(t.Rows, func(r result) bool { return r.Limit > 0 }) {
		for i := range lines {
			lines[i] = slices.Delete(lines[i], 1, 2)
		}
	}
	return lines
}

func (t table) print(out io.Writer) {
	fmt.Fprintf(out, "%s: %s\n", t.Section, t.Legend)
	columns := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	for _, line := range t.grid("MISSED") {
		fmt.Fprintln(columns, "  "+strings.Join(line, "\t"))
	}
	columns.Flush()
	fmt.Fprintln(out)
}

func markdownTable(lines [][]string) string {
	var text strings.Builder
	for i, line := range lines {
		fmt.Fprintf(&text, "| %s |\n", strings.Join(line, " | "))
		if i == 0 {
			fmt.Fprintf(&text, "|---|%s\n", strings.Repeat("--:|", len(line)-1))
		}
	}
	return text.String()
}

func (t table) markdown() string {
	return fmt.Sprintf("%s\nCells: %s. Medians of %d rounds of `make bench SECTIONS=%s` on %s.\n",
		markdownTable(t.grid("**missed**")), t.Legend, t.Conditions.Rounds, t.Section, t.Conditions)
}
