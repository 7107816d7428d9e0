package hang

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/internal/monitor/inspect"
	"github.com/weft/weft/internal/stats"
)

// group makes a process for each word. A name is a long call on the group, "name." a short
// one and "name'" one on another group; "-" is in no call, and "?" in no report.
func group(description string) (processes []inspect.Process) {
	words := strings.Fields(description)
	for rank, word := range words {
		own := stats.Group{ID: "all", Rank: len(words) - 1 - rank, JobRank: rank, Size: len(words)}
		other := stats.Group{ID: fmt.Sprint("with ", rank), JobRank: rank, Size: 2}
		switch call := (&stats.Call{Name: strings.TrimRight(word, ".'"), Seconds: 9}); word[len(word)-1] {
		case '?':
			continue
		case '-':
		case '\'':
			other.Oldest = call
		case '.':
			own.Oldest, call.Seconds = call, 0.1
		default:
			own.Oldest = call
		}
		processes = append(processes, inspect.Process{Host: fmt.Sprint(rank), Collectives: stats.Collectives{Groups: []stats.Group{own, other}}})
	}
	return processes
}

func summaries(processes []inspect.Process) string {
	var all []string
	for _, h := range FindHoldups(processes, time.Second) {
		all = append(all, fmt.Sprintf("%s: %s (%d for %d)", h.Cause, h.Summary, h.Waiting, len(h.Processes)))
	}
	return strings.Join(all, "\n")
}

func TestRanksInDifferentCollectives(t *testing.T) {
	for description, want := range map[string]string{
		"- - -":    "",
		"A A A":    "",
		"A. A. -":  "",
		"A A ?":    "",
		"A A B A":  "rank 2 is in B while the rest are in A (3 for 1)",
		"A A B' A": "rank 2 is in B on another group while the rest are in A (3 for 1)",
		"- - A -":  "ranks 0-1, 3 are in no collective while rank 2 is in A (1 for 3)",
		"A. A B -": "rank 2 is in B and rank 3 is in no collective while the rest are in A (2 for 2)",
		"A ? A -":  "rank 3 is in no collective while ranks 0, 2 are in A; no report has the other 1 of 4 (2 for 1)",

		"A A B C D E F":            "rank 2 is in B and rank 3 is in C and rank 4 is in D and rank 5 is in E and others are elsewhere while the rest are in A (2 for 5)",
		strings.Repeat("A - ", 10): "ranks 1, 3, 5, 7, 9, 11, 13, 15 and 2 more are in no collective while the rest are in A (10 for 10)",
	} {
		if want != "" {
			want = "collective: " + want
		}
		if got := summaries(group(description)); got != want {
			t.Errorf("%s: got %q, want %q", description, got, want)
		}
	}
}

func TestJoinsOfSeveralJobs(t *testing.T) {
	var processes []inspect.Process
	for _, j := range []stats.Join{
		{Job: "a", Rank: 0, Seconds: 9, Reason: "rank 2 has not joined"},
		{Job: "b", Rank: 0, Seconds: 9, Reason: "rank 2 has not joined"},
		{Job: "b", Rank: 1, Seconds: 0.1, Reason: "rank 2 has not joined"},
		{Job: "c", Rank: 0, Seconds: 0.1, Reason: "rank 1 has not joined"},
	} {
		processes = append(processes, inspect.Process{Collectives: stats.Collectives{Joins: []stats.Join{j}}})
	}
	if got, want := summaries(processes), "join: rank 2 has not joined (2 for 0)\njoin: rank 2 has not joined (1 for 0)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
