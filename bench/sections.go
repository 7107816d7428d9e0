package main

import (
	"fmt"
	"slices"
	"strings"
)

// A section is one table of the performance page: its rows, on each of its platforms.
type section struct {
	name, legend string
	runsOn       func(platform) bool
	rows         []row
}

// inRound thins out the growth section, which takes longer than all the others together.
func (s section) inRound(index int) bool { return s.name != growth || index%5 == 0 }

// A row sets a figure against a baseline from the same round.
type row struct {
	label, unit     string
	figure, against source
	score           score
	limit           float64 // on the score; 0: none
}

// A source is where a figure comes from.
type source struct {
	workload
	name string
}

// A workload is a scenario in bench/host and the plugin that it runs on.
type workload struct {
	scenario string // its name, then any options
	setting  string // NAME=VALUE, or empty for the defaults
	floor    bool
}

// A score is how a figure and its baseline become the number that is judged.
type score string

const (
	ratio  score = "ratio"
	excess score = "excess"
	plain  score = "plain" // there is no baseline
)

const againstFloor = "weft ÷ floor, then weft / floor"

var sections = []section{
	{efa, againstFloor, platform.isEFA, efaRows()},
	{"tcp", againstFloor, platform.isTCP, speedRows("", limits{
		load: 1.5, latency: 1.25, tail: 1.5, latency64K: 0.8, amongIdle: 0.7, stream: 1, manySmall: 0.1, manyLarge: 1.1,
	})},
	{"shm", againstFloor + "; with +, weft − floor", platform.isShm, shmRows()},
	{"sendrecv", againstFloor, platform.isTCP, speedRows("WEFT_PROTOCOL=sendrecv", limits{
		latency: 1.3, latency64K: 1.3, amongIdle: 1.3, stream: 1.3, manySmall: 1.3, manyLarge: 1.3,
	})},
	{"thread", againstFloor, func(p platform) bool { return p.newest && p.isTCP() }, speedRows("WEFT_PROGRESS=thread", limits{})},
	{"silent", "silent ÷ calling, then silent / calling", platform.isNewest, []row{
		silentRow("8 B", "8B"), silentRow("4 KiB", "4KiB"), silentRow("512 KiB", "512KiB"),
	}},
	{growth, "the larger case ÷ the smaller, then larger / smaller; with +, weft − floor", platform.isNewest, growthRows()},
	{rates, "time for each message", func(p platform) bool { return p.newest && p.isShm() }, []row{
		{label: "256 B, in a frame", unit: "µs", figure: source{workload{scenario: rates}, "small"}, score: plain},
		{label: "16 KiB, straight into the receiver's buffer", unit: "µs", figure: source{workload{scenario: rates}, "bulk"}, score: plain},
	}},
}

const (
	efa    = "efa"
	growth = "growth"
	rates  = "rates"
)

type limits struct {
	load, latency, tail, latency64K, amongIdle, stream, manySmall, manyLarge float64
}

func speedRows(setting string, most limits) []row {
	timed := func(label, name, unit string, limit float64) row {
		return row{label, unit, source{workload{"rows", setting, false}, name}, source{workload{"rows", "", true}, name}, ratio, limit}
	}
	return []row{
		timed("latency, 8 B", "latency-8B", "µs", most.latency),
		timed("latency, 8 B, 99th percentile", "latency-8B-p99", "µs", most.tail),
		timed("latency, 4 KiB", "latency-4KiB", "µs", most.latency),
		timed("latency, 64 KiB", "latency-64KiB", "µs", most.latency64K),
		timed("latency, 64 KiB, no two in a row alike", "latency-64KiB-uneven", "µs", 0),
		timed("latency among 31 idle connections", "latency-among-idle", "µs", most.amongIdle),
		timed("stream, 512 KiB", "stream-512KiB", "µs", most.stream),
		timed("stream, 4 MiB", "stream-4MiB", "µs", most.stream),
		timed("32 streams, 256 B", "32-streams-256B", "µs", most.manySmall),
		timed("32 streams, 128 KiB", "32-streams-128KiB", "µs", most.manyLarge),
		timed("load to first message", "load", "ms", most.load),
	}
}

func efaRows() []row {
	const (
		small   = "proxy bytes=64 batch=200"
		large   = "proxy bytes=524288 batch=30"
		streams = "proxy bytes=16384 batch=40 connections=8 depth=8"
		put     = "puts bytes=64 batch=200"
		puts    = "puts bytes=16384 batch=320 depth=32"
	)
	on := func(label, scenario string, rails int, name, unit string, limit float64) row {
		setting := fmt.Sprint("OFI_NCCL_FORCE_NUM_RAILS=", rails)
		return row{label, unit, source{workload{scenario, setting, false}, name}, source{workload{scenario, setting, true}, name}, ratio, limit}
	}
	return []row{
		on("NIC operations, 64 B", small, 1, "operations", "operations", 1.05),
		on("NIC operations, 512 KiB, 4 rails", large, 4, "operations", "operations", 1.05),
		on("sweeps until done, 64 B", small, 1, "sweeps", "sweeps", 1.1),
		on("sweeps until done, 512 KiB, 4 rails", large, 4, "sweeps", "sweeps", 1.1),
		on("empty test", small, 1, "empty-test", "ns", 2.5),
		on("empty test, 4 rails", small, 4, "empty-test", "ns", 1.6),
		on("64 B", small, 1, "message", "ns", 2),
		on("64 B, 4 rails", small, 4, "message", "ns", 1.8),
		on("512 KiB, 4 rails", large, 4, "message", "ns", 1.5),
		on("8 streams, 16 KiB", streams, 1, "message", "ns", 2),
		on("8 streams, 16 KiB, 4 rails", streams, 4, "message", "ns", 1.8),
		on("put, 64 B", put, 1, "put", "ns", 2),
		on("32 puts at once, 16 KiB", puts, 1, "put", "ns", 2),
	}
}

// The floor's latency on shm is so small that a difference says more than a ratio.
func shmRows() []row {
	rows := speedRows("", limits{stream: 1.1, manySmall: 1.1, manyLarge: 1.1})
	rows[0].score, rows[0].limit = excess, 0.7
	return rows
}

// same is the largest ratio that still counts as no change.
const same = 1.1

// linear is how much dearer an item may be among ten times as many. It leaves room for
// caches and a tree's depth; work that grew with the number of items would show as 10.
const linear = 2

func silentRow(size, name string) row {
	w := workload{scenario: "silent_sender"}
	return row{"delivery of " + size, "µs", source{w, "silent-" + name}, source{w, "calling-" + name}, ratio, same}
}

func growthRows() []row {
	idle, setUp := workload{scenario: "idle_connections"}, workload{scenario: "set_up"}
	within := func(w workload, label, larger, smaller string, limit float64) row {
		return row{label, "µs", source{w, larger}, source{w, smaller}, ratio, limit}
	}
	return []row{
		within(idle, "latency, 8 B: 10,000 idle connections against 10", "latency-many-idle", "latency-few-idle", same),
		within(idle, "stream, 256 B: 10,000 idle connections against 10", "stream-many-idle", "stream-few-idle", same),
		within(idle, "latency, 8 B: 10,000 with a receive posted against 10", "latency-many-waiting", "latency-few-waiting", same),
		within(idle, "stream, 256 B: 10,000 with a receive posted against 10", "stream-many-waiting", "stream-few-waiting", same),
		within(setUp, "making a connection: one of 3,000 against 1,000", "connect-3000", "connect-1000", linear),
		within(setUp, "making a connection: one of 10,000 against 1,000", "connect-10000", "connect-1000", linear),
		within(setUp, "closing a connection: one of 3,000 against 1,000", "close-3000", "close-1000", linear),
		within(setUp, "closing a connection: one of 10,000 against 1,000", "close-10000", "close-1000", linear),
		within(setUp, "registering: one of 30,000 against 10,000", "register-30000", "register-10000", linear),
		within(setUp, "registering: one of 100,000 against 10,000", "register-100000", "register-10000", linear),
		within(setUp, "deregistering: one of 30,000 against 10,000", "deregister-30000", "deregister-10000", linear),
		within(setUp, "deregistering: one of 100,000 against 10,000", "deregister-100000", "deregister-10000", linear),
		{"70,000 registrations made and released", "s", source{setUp, "70000-registrations"}, source{}, plain, 5},
		{"resident memory for an idle connection", "KiB", source{idle, "memory"}, source{}, plain, 8},
		{
			"resident memory of a rank with one device", "MiB",
			source{workload{scenario: "footprint"}, "after-traffic"}, source{workload{scenario: "footprint", floor: true}, "at-first"},
			excess, 48,
		},
	}
}

func sectionNames() string {
	var names []string
	for _, s := range sections {
		names = append(names, s.name)
	}
	return strings.Join(names, ", ")
}

// chooseSections takes names between commas or spaces. None means all.
func chooseSections(list string) ([]section, error) {
	var chosen []section
	for _, name := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
		at := slices.IndexFunc(sections, func(s section) bool { return s.name == name })
		if at < 0 {
			return nil, fmt.Errorf("there is no section %q; choose from %s", name, sectionNames())
		}
		chosen = append(chosen, sections[at])
	}
	if chosen == nil {
		return sections, nil
	}
	return chosen, nil
}
