package hang

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/weft/weft/internal/monitor/inspect"
	"github.com/weft/weft/internal/stats"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// job makes processes from a description. "a>b" is a long wait of a for b, "a.b" a
// short one and "a?b" a silence; "a!" is stuck, "a_" does not answer and "a-" is in no report.
func job(description string) (processes []inspect.Process) {
	var names []string
	domains, marks := make(map[string]*stats.Domain), make(map[string]string)
	domain := func(name string) *stats.Domain {
		if domains[name] == nil {
			names, domains[name] = append(names, name), &stats.Domain{Incarnation: name}
		}
		return domains[name]
	}
	for _, word := range strings.Fields(description) {
		at := strings.IndexAny(word, ">.?!_-")
		from, mark, to := domain(word[:at]), word[at:at+1], word[at+1:]
		if to == "" {
			marks[from.Incarnation], from.Stuck = mark, mark == "!"
			continue
		}
		peer := stats.Peer{Incarnation: domain(to).Incarnation, Host: to, Process: 1}
		if mark == "?" {
			peer.SilentSeconds = 5
		} else {
			from.Connections = append(from.Connections, stats.Connection{Peer: to, Oldest: &stats.Wait{Seconds: map[string]float64{">": 9, ".": 0.1}[mark]}})
		}
		from.Peers = append(from.Peers, peer)
	}
	for _, name := range names {
		p := inspect.Process{Instance: name, Host: name, PID: 1}
		if marks[name] == "_" {
			p.Error = "no answer"
		} else {
			p.Runtimes = []stats.Runtime{{Devices: []stats.Device{{Domains: []stats.Domain{*domains[name]}}}}}
		}
		if marks[name] != "-" {
			processes = append(processes, p)
		}
	}
	return processes
}

func verdict(processes []inspect.Process) string {
	var parts []string
	for _, h := range FindHoldups(processes, time.Second) {
		var hosts []string
		for _, p := range h.Processes {
			hosts = append(hosts, p.Host)
		}
		slices.Sort(hosts)
		parts = append(parts, fmt.Sprint(h.Cause, " ", strings.Join(hosts, ""), " ", h.Waiting))
	}
	return strings.Join(parts, ", ")
}

func TestHoldups(t *testing.T) {
	for description, want := range map[string]string{
		"a.b b.a":             "",
		"a>a":                 "",
		"a>b b>c c>d":         "idle d 3",
		"a>b a>c b>d c>d":     "idle d 3",
		"a>b b>c c.a":         "idle c 2",
		"a>b c>d e>d":         "idle d 2, idle b 1",
		"a>b b>a b>c":         "idle c 2",
		"a>b b>c c>a d>a":     "cycle abc 1",
		"a>b b>a b>c c>d d>c": "cycle cd 2",
		"a?b b?a c>a":         "link ab 1",
		"a>b b>c c>a b!":      "stuck b 2",
		"a!":                  "stuck a 0",
		"a>b c>b b_":          "silent b 2",
		"a>b c?b b-":          "unreported b 2",
	} {
		if got := verdict(job(description)); got != want {
			t.Errorf("%s: got %q, want %q", description, got, want)
		}
	}
}

func TestALongRing(t *testing.T) {
	var ring strings.Builder
	for rank := range 19_999 {
		fmt.Fprintf(&ring, "r%d>r%d ", rank, rank+1)
	}
	if got := verdict(job(ring.String())); got != "idle r19999 19999" {
		t.Errorf("got %q", got)
	}
}

func TestParse(t *testing.T) {
	processes := job("a>b b>c")
	first, err := json.Marshal(Report{Processes: processes[:1]})
	check(t, err)
	rest, err := json.MarshalIndent(Report{Processes: processes[1:]}, "", "  ")
	check(t, err)
	both := string(first) + "\n" + string(rest) + "\n"
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + both)) {
		wide = binary.LittleEndian.AppendUint16(wide, unit)
	}
	for name, text := range map[string]string{
		"plain": both, "twice": both + both, "Windows": "\ufeff" + strings.ReplaceAll(both, "\n", "\r\n"), "UTF-16": string(wide),
		"labelled": "node-1: " + strings.ReplaceAll(strings.TrimSpace(both), "\n", "\n 7: "), "an empty host": both + `{"processes":[]}`,
	} {
		if parsed, err := Parse([]byte(text)); err != nil || len(Distinct(parsed)) != 3 || verdict(Distinct(parsed)) != "idle c 2" {
			t.Errorf("%s: got %+v, %v", name, parsed, err)
		}
	}
	for text, want := range map[string]string{
		" \n": "empty", "RANK  HOST": "line 1: invalid character", `{"hosts":[]}`: `"processes" is missing`, `{"processes":[{}]}`: `no "instance"`,
		string(first[:40]): "unexpected EOF", string(first) + "\n\n{\n oops": "line 4", "[]": "cannot unmarshal array",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
