package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/base/plain"
)

// jsonFlag gives a command that reports its --json.
func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}

// printJSON indents only for a terminal: a report of one line stays whole among
// other ranks' output. It escapes the controls that JSON allows and terminals obey.
func printJSON[T any](out io.Writer, report T) error {
	encoded, err := json.Marshal(report)
	if isTerminal(out) {
		encoded, err = json.MarshalIndent(report, "", "  ")
	}
	if err != nil {
		return err
	}
	var safe strings.Builder
	for _, r := range string(encoded) {
		if 0x7f <= r && r <= 0x9f {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	_, err = fmt.Fprintln(out, safe.String())
	return err
}

// printTable aligns rows, whatever text their cells hold.
func printTable(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = plain.Text(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// printEither prints a report as JSON or as a table.
func printEither[T any](out io.Writer, asJSON bool, report T, rows [][]string) error {
	if asJSON {
		return printJSON(out, report)
	}
	return printTable(out, rows)
}

func orDash(text string) string { return cmp.Or(text, "-") }

// sayf prints one line, whatever text its arguments hold.
func sayf(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, plain.Text(fmt.Sprintf(format, args...)))
}

// formatSize is exact: 4 KiB, but 4097 B.
func formatSize(bytes uint64) string {
	units := []string{"B", "KiB", "MiB", "GiB"}
	for len(units) > 1 && bytes >= 1024 && bytes%1024 == 0 {
		bytes, units = bytes/1024, units[1:]
	}
	return fmt.Sprint(bytes, " ", units[0])
}

// progressLine tells of a long run on standard error: in place on a terminal,
// and now and then in a log.
type progressLine struct {
	terminal bool
	last     time.Time
}

func newProgressLine() *progressLine {
	return &progressLine{terminal: isTerminal(os.Stderr), last: time.Now()}
}

func (p *progressLine) showf(format string, args ...any) {
	const logInterval = 5 * time.Second
	switch {
	case p.terminal:
		fmt.Fprint(os.Stderr, "\r\x1b[K", plain.Text(fmt.Sprintf(format, args...)))
	case time.Since(p.last) > logInterval:
		sayf(os.Stderr, format, args...)
		p.last = time.Now()
	}
}

func (p *progressLine) clear() {
	if p.terminal {
		p.showf("")
	}
}

func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}
