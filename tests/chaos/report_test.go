package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weft/weft/tests/harness"
)

// The rows of a report.
const (
	hangs       = "Hangs"
	wrongBytes  = "Processes that saw a wrong or late byte"
	leaks       = "Processes that leaked"
	falseAlarms = "Connections that failed without cause"
	messages    = "Messages checked"
	connections = "Connections"
	puts        = "Signalled puts checked"

	detectProved = "Time to detect a death that can be proved: killed"
	detectSilent = "Time to detect one that cannot: frozen, cut off, or killed behind a cut"
	stallCut     = "Longest stall after a cut"
	stallReset   = "Longest stall after a reset"
	stallSlow    = "Longest stall on slow links"
	stallOthers  = "Longest stall of a connection between ranks with no fault"
)

var (
	kinds = []faultKind{cutRail, resetRail, slowLinks, pauseRank, abortRank, killRank, freezeRank, cutOffRank}

	// What the C host says before it exits.
	complaints = map[string]*regexp.Regexp{
		wrongBytes: regexp.MustCompile(`FAILED.*(wrong near byte|was written|size gave|added twice)`),
		leaks:      regexp.MustCompile(`FAILED.*(leaked|ledger|are left)`),
	}
)

// A report sums up the jobs of one protocol.
type report struct {
	mu     sync.Mutex
	counts map[string]int
	times  map[string][]time.Duration
}

func newReport() *report {
	return &report{counts: make(map[string]int), times: make(map[string][]time.Duration)}
}

func (r *report) count(row string, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[row] += n
}

func (r *report) time(row string, d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.times[row] = append(r.times[row], d)
}

// add takes in a job that has ended.
func (r *report) add(j *job) {
	for _, it := range j.history {
		r.count(string(it.kind), 1)
	}
	for _, l := range j.lives {
		for row, complaint := range complaints {
			r.count(row, len(complaint.FindAllString(l.transcript(), 1)))
		}
	}
	stalls := make(map[*incident]time.Duration)
	for _, s := range j.spells {
		r.count(connections, 1)
		if s.isOneSided() {
			r.count(puts, s.receiver.moved())
		} else {
			r.count(messages, s.receiver.moved())
		}
		r.addDetection(j, s)
		var undisturbed time.Duration
		for _, g := range s.receiver.gaps(s.period, 0) {
			switch it := j.blame(s, g); {
			case it == nil:
				undisturbed = max(undisturbed, g.length())
			case it.kind != pauseRank:
				stalls[it] = max(stalls[it], g.length())
				if g.length() >= longestStall && it.kind != slowLinks {
					j.t.Logf("%.3f %s stalled for %.2f s, with %.2f s spent waiting for a core, after %s", g.from.Seconds(), s.link,
						g.length().Seconds(), starved(g, s.from.puppet, s.to.puppet).Seconds(), it.fault)
				}
			}
		}
		r.time(stallOthers, undisturbed)
	}
	for it, stall := range stalls {
		r.time(map[faultKind]string{cutRail: stallCut, resetRail: stallReset, slowLinks: stallSlow}[it.kind], stall)
	}
}

// addDetection leaves out the time for which the rank that had to notice was paused.
func (r *report) addDetection(j *job, s spell) {
	if s.told == nil || s.cause.kind == abortRank {
		return
	}
	wait := gap{s.cause.from, s.toldAt}
	took := wait.length()
	for _, it := range j.history {
		if it.kind == pauseRank && it.rank == s.told.rank {
			took -= max(0, overlap(it.gap, wait))
		}
	}
	limit := peerTimeout
	if j.provable(s) {
		limit = reportedWithin
		r.time(detectProved, took)
	} else {
		r.time(detectSilent, took)
	}
	if took > limit+j.excused(s, wait)+starved(wait, s.told.puppet) {
		j.t.Errorf("%.3f %s failed only after %v", s.toldAt.Seconds(), s.link, took)
	}
}

// provable tells whether the victim's kernel or NIC could say, on every rail, that it had gone.
// The refusal of a first dial proves nothing, since a firewall gives the same.
func (j *job) provable(s spell) bool {
	if s.sender.said("open", s.sender.id) == nil && s.receiver.said("open", s.receiver.id) == nil {
		return false
	}
	asking := gap{s.cause.from, min(s.toldAt, s.cause.from+time.Second)}
	return s.cause.kind == killRank && !slices.ContainsFunc(j.history, func(it *incident) bool {
		return it.kind == cutRail && (it.rank == s.from.rank || it.rank == s.to.rank) && overlap(it.gap, asking) > 0
	})
}

// excused returns the time by which other faults can rightly put off the report of a loss.
func (j *job) excused(s spell, wait gap) time.Duration {
	const longestFence, bitsInFlight = time.Second, 4 * 256 << 10 * 8
	var closing, aborting, draining time.Duration
	for _, it := range j.history {
		efa, onEFA := j.network.(*harness.EFA)
		switch {
		case overlap(it.gap, wait) < 0:
		case onEFA && (it.kind == cutRail || it.kind == cutOffRank):
			closing = efa.SlowClose() // a request cannot end while its endpoint closes, which a cut at any peer holds up
		case it.kind == abortRank && it.rank == s.told.rank:
			aborting = longestFence // the rank tests nothing meanwhile
		case it.kind == slowLinks && it.from < wait.from && (it.rank == s.from.rank || it.rank == s.to.rank):
			// The victim's kernel or NIC goes on with what every rank had in flight, which shows life.
			draining = time.Duration(*ranks*bitsInFlight/it.megabits) * time.Microsecond
		}
	}
	return closing + aborting + draining
}

func overlap(a, b gap) time.Duration { return min(a.to, b.to) - max(a.from, b.from) }

// blame returns the fault at either end that explains a gap: any pause, or else
// any slow links, or else the latest cut or reset.
func (j *job) blame(s spell, g gap) (latest *incident) {
	// A broken connection shows only when the next large message needs it.
	const aftermath = 500 * time.Millisecond
	var slow *incident
	for _, it := range j.history {
		if it.rank != s.from.rank && it.rank != s.to.rank || overlap(gap{it.from, it.to + aftermath}, g) < 0 {
			continue
		}
		if it.kind == pauseRank {
			return it
		}
		if it.kind == slowLinks {
			slow = it
		}
		if (it.kind == cutRail || it.kind == resetRail) && (latest == nil || it.from > latest.from) {
			latest = it
		}
	}
	return cmp.Or(slow, latest)
}

// tabulate writes a Markdown table.
func tabulate(rdma, sendrecv *report) string {
	var table strings.Builder
	table.WriteString("| | `rdma` | `sendrecv` |\n|---|--:|--:|\n")
	for _, kind := range kinds {
		fmt.Fprintf(&table, "| Faults: %s | %d | %d |\n", kind, rdma.counts[string(kind)], sendrecv.counts[string(kind)])
	}
	for _, row := range slices.Concat([]string{connections, messages, puts, hangs, falseAlarms}, slices.Sorted(maps.Keys(complaints))) {
		fmt.Fprintf(&table, "| %s | %d | %d |\n", row, rdma.counts[row], sendrecv.counts[row])
	}
	for _, row := range []string{detectProved, detectSilent, stallCut, stallReset, stallSlow, stallOthers} {
		fmt.Fprintf(&table, "| %s | %s | %s |\n", row, spread(rdma.times[row]), spread(sendrecv.times[row]))
	}
	return table.String() + "\nTimes are in seconds: median / 95th percentile / maximum."
}

func spread(times []time.Duration) string {
	if len(times) == 0 {
		return "none"
	}
	slices.Sort(times)
	at := func(percent int) float64 { return times[(len(times)*percent+99)/100-1].Seconds() }
	return fmt.Sprintf("%.2f / %.2f / %.2f", at(50), at(95), at(100))
}
