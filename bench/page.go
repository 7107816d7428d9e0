package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// publish writes the saved results of the chosen sections into the page, and the plot
// beside it. A section without saved results keeps what the page says.
func publish(o options, chosen []section, out io.Writer) error {
	text, err := os.ReadFile(o.page)
	if err != nil {
		return err
	}
	page := string(text)
	var published []string
	var plot []byte
	for _, s := range chosen {
		t, err := loadTable(o, s.name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if t.Conditions.Shrink != 1 {
			return fmt.Errorf("the results of %s come from a shrunken run; measure it again", s.name)
		}
		block := t.markdown()
		switch s.name {
		case plotted:
			plot = t.plot()
			block = fmt.Sprintf("![The ratios of the table below, as bars](%s)\n\n%s", plotFile, block)
		case rates:
			block += "\n" + projection(t.Rows[0].Cells[0].Figure, t.Rows[1].Cells[0].Figure)
		}
		if page, err = replaceBlock(page, s.name, block); err != nil {
			return fmt.Errorf("%s: %w", o.page, err)
		}
		published = append(published, s.name)
	}
	if published == nil {
		return fmt.Errorf("there are no results in %s; run make bench first", o.file(""))
	}
	if plot != nil {
		if err := os.WriteFile(filepath.Join(filepath.Dir(o.page), plotFile), plot, 0o644); err != nil {
			return err
		}
	}
	if err := os.WriteFile(o.page, []byte(page), 0o644); err != nil {
		return err
	}
	fmt.Fprintf(out, "Rewrote %s in %s.\n", strings.Join(published, ", "), o.page)
	return nil
}

func replaceBlock(page, name, block string) (string, error) {
	begin, end := "<!-- begin "+name+" -->\n", "<!-- end "+name+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("the markers %q and %q are missing", strings.TrimSpace(begin), end)
	}
	return before + begin + block + end + after, nil
}

// projection works out what one domain can drive on a fast NIC, from the microseconds that it
// spends on a small and on a bulk message.
func projection(small, bulk float64) string {
	const (
		gigabits      = 400
		bitsPerMicro  = gigabits * 1e3
		kib           = 1024
		bytesPerMicro = bitsPerMicro / 8
	)
	lines := [][]string{{"Message", "Time on the wire", "Time in weft", "One domain drives", "Share of a core at that rate"}}
	for _, m := range []struct {
		name       string
		size, cost float64
	}{
		{"256 B", 256, small}, {"16 KiB", 16 * kib, bulk}, {"64 KiB", 64 * kib, bulk},
		{"128 KiB", 128 * kib, bulk}, {"512 KiB", 512 * kib, bulk}, {"4 MiB", 4096 * kib, bulk},
	} {
		wire := m.size / bytesPerMicro
		each := max(wire, m.cost)
		lines = append(lines, []string{
			m.name, digits(wire) + " µs", digits(m.cost) + " µs",
			digits(gigabits*wire/each) + " Gbit/s", fmt.Sprintf("%.0f%%", 100*m.cost/each),
		})
	}
	return fmt.Sprintf("So one domain moves %s million small messages a second, or %s million large ones. "+
		"At %d Gbit/s, %s µs is the wire time of %.0f KiB: by this arithmetic, larger messages fill the NIC.\n\n%s",
		digits(1/small), digits(1/bulk), gigabits, digits(bulk), bulk*bytesPerMicro/kib, markdownTable(lines))
}
