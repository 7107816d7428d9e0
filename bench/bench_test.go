package main

import (
	"bytes"
	"encoding/xml"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one about %q", err, part)
	}
}

// One tiny round goes all the way to the page. Its timings mean nothing.
func TestOneRound(t *testing.T) {
	o := options{build: t.TempDir(), scripts: "../scripts", rounds: 1, shrink: 200}
	if out, err := exec.Command("make", "-C", "..", "BUILD="+o.build, "bench-programs").CombinedOutput(); err != nil {
		t.Fatalf("build: %v\n%s", err, out)
	}
	must(t, run(t.Context(), o, io.Discard, t.Output()))

	page, err := os.ReadFile("../docs/performance.md")
	must(t, err)
	o.page = filepath.Join(o.build, "performance.md")
	must(t, os.WriteFile(o.page, page, 0o644))
	wantError(t, run(t.Context(), o, io.Discard, io.Discard), "shrunken")

	var blocks []string
	for _, s := range sections {
		if _, err := os.Stat(filepath.Join(o.build, "efa-nic")); err != nil && s.name == efa {
			continue // this machine cannot run the stand-in
		}
		saved, err := loadTable(o, s.name)
		must(t, err)
		if len(saved.Rows) != len(s.rows) || len(saved.Platforms) == 0 {
			t.Fatalf("%s has %d of %d rows, on %v", s.name, len(saved.Rows), len(s.rows), saved.Platforms)
		}
		saved.Conditions.Shrink = 1
		must(t, saved.save(o))
		blocks = append(blocks, saved.markdown())
	}
	must(t, run(t.Context(), o, io.Discard, io.Discard))
	page, err = os.ReadFile(o.page)
	must(t, err)
	for _, block := range blocks {
		if !bytes.Contains(page, []byte(block)) {
			t.Errorf("the page lacks\n%s", block)
		}
	}

	plot, err := os.ReadFile(filepath.Join(o.build, plotFile))
	must(t, err)
	var picture struct {
		Labels []string `xml:"text"`
	}
	must(t, xml.Unmarshal(plot, &picture))
	if !slices.Contains(picture.Labels, "latency, 8 B") {
		t.Errorf("the plot's labels are %q", picture.Labels)
	}
}

func TestScoresAreTakenWithinRounds(t *testing.T) {
	p, weft, floor := platform{}, workload{scenario: "rows"}, workload{scenario: "rows", floor: true}
	var rounds []round
	for _, pair := range [][2]float64{{2, 1}, {3, 6}, {12, 4}} {
		rounds = append(rounds, round{{p, weft}: {"x": pair[0]}, {p, floor}: {"x": pair[1]}})
	}
	// The medians, 3 and 4, would give a ratio of 0.75 and an excess of -1.
	for kind, want := range map[score]float64{ratio: 2, excess: 1, plain: 3} {
		c, err := row{figure: source{weft, "x"}, against: source{floor, "x"}, score: kind}.summarise(p, rounds)
		must(t, err)
		if c.Score != want || c.Figure != 3 {
			t.Errorf("%s: got %+v, want a score of %v", kind, c, want)
		}
		if (result{Limit: want}).missedBy(c) || !(result{Limit: want - 0.01}).missedBy(c) || (result{}).missedBy(c) {
			t.Errorf("%s: %v is misjudged", kind, c.Score)
		}
	}
	_, err := row{figure: source{weft, "y"}, score: plain}.summarise(p, rounds)
	wantError(t, err, "did not report y")
}

func TestProjection(t *testing.T) {
	text := projection(0.5, 2)
	for _, want := range []string{
		"| 64 KiB | 1.31 µs | 2.00 µs | 262 Gbit/s | 100% |",
		"| 512 KiB | 10.5 µs | 2.00 µs | 400 Gbit/s | 19% |",
		"wire time of 98 KiB",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in\n%s", want, text)
		}
	}
}

func TestReplaceBlock(t *testing.T) {
	const page = "a\n<!-- begin x -->\nold\n<!-- end x -->\nb\n"
	got, err := replaceBlock(page, "x", "new\n")
	if want := strings.Replace(page, "old", "new", 1); err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	_, err = replaceBlock(page, "y", "new\n")
	wantError(t, err, "markers")
}

func TestBadOptions(t *testing.T) {
	for part, o := range map[string]options{
		`no section "tpc"`:            {sections: "shm,tpc"},
		"at least 1":                  {shrink: 1},
		"second libfabric is missing": {rounds: 1, shrink: 1, newer: t.TempDir()},
		"run make bench first":        {build: t.TempDir(), page: "../docs/performance.md"},
	} {
		wantError(t, run(t.Context(), o, io.Discard, io.Discard), part)
	}
}
