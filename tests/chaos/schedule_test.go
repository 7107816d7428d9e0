package chaos

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weft/weft/tests/harness"
)

type faultKind string

const (
	cutRail    faultKind = "cut"
	resetRail  faultKind = "reset"
	slowLinks  faultKind = "slow links"
	pauseRank  faultKind = "pause"
	abortRank  faultKind = "abort"
	killRank   faultKind = "kill"
	freezeRank faultKind = "freeze"
	cutOffRank faultKind = "cut off"
)

// deck holds each kind of fault as often as it is dealt in a round.
var deck = []faultKind{
	cutRail, cutRail, cutRail, cutRail, cutRail, cutRail, cutRail,
	slowLinks, slowLinks, resetRail, resetRail, resetRail, abortRank, abortRank, pauseRank, pauseRank, killRank, freezeRank, cutOffRank,
}

type fault struct {
	kind       faultKind
	at, length time.Duration
	rank, rail int
	how        harness.Cut
	megabits   int
}

func (f fault) String() string {
	switch f.kind {
	case cutRail:
		return fmt.Sprintf("node%d: rail %d %s for %.1f s", f.rank, f.rail, f.how, f.length.Seconds())
	case resetRail:
		return fmt.Sprintf("node%d: reset on rail %d", f.rank, f.rail)
	case slowLinks:
		return fmt.Sprintf("node%d: %d Mbit/s on each rail for %.1f s", f.rank, f.megabits, f.length.Seconds())
	case pauseRank:
		return fmt.Sprintf("node%d: pause for %.1f s", f.rank, f.length.Seconds())
	default:
		return fmt.Sprintf("node%d: %s", f.rank, f.kind)
	}
}

// A planner deals faults that overlap, but only in ways that a job must survive.
type planner struct {
	random     *rand.Rand
	rail, cuts int           // only one rail fails at a time, and has so often
	mendedAt   time.Duration // all cuts so far
	cutsFrom   time.Duration
	pausesFrom time.Duration
	// When each rank is next free of a cut, has a process that runs, and has fast links.
	wholeAt, runsAt, fastAt []time.Duration
}

// plan returns a schedule that depends only on its arguments.
func plan(deck []faultKind, seed, stream uint64, count, ranks int, interval time.Duration) (schedule []fault) {
	p := planner{
		random:  rand.New(rand.NewPCG(seed, stream)),
		wholeAt: make([]time.Duration, ranks), runsAt: make([]time.Duration, ranks), fastAt: make([]time.Duration, ranks),
	}
	p.rail = p.random.IntN(railsEach)
	var hand []faultKind
	for at := time.Duration(0); len(schedule) < count; at += p.between(0, 2*interval) {
		if len(hand) == 0 {
			hand = append(hand, deck...)
		}
		// If the faults in hand do not fit at this moment, they wait for a later one.
		for range 16 {
			card := p.random.IntN(len(hand))
			f := fault{kind: hand[card], at: at, rank: p.random.IntN(ranks)}
			if p.fit(&f) {
				schedule, hand = append(schedule, f), append(hand[:card], hand[card+1:]...)
				break
			}
		}
	}
	return schedule
}

func (p *planner) between(least, most time.Duration) time.Duration {
	return least + time.Duration(p.random.Int64N(int64(most-least)))
}

// fit completes a fault, and tells whether it can happen now.
func (p *planner) fit(f *fault) bool {
	const rest, cutsPerRail = 2 * time.Second, 10
	switch f.kind {
	case cutRail:
		if f.at < max(p.cutsFrom, p.wholeAt[f.rank]) {
			return false
		}
		f.rail, f.how = p.rail, harness.Cuts[p.random.IntN(len(harness.Cuts))]
		f.length = p.between(100*time.Millisecond, 6*time.Second)
		p.wholeAt[f.rank] = f.at + f.length + rest
		p.mendedAt = max(p.mendedAt, f.at+f.length)
		if p.cuts++; p.cuts == cutsPerRail {
			p.rail, p.cuts, p.cutsFrom = 1-p.rail, 0, p.mendedAt+shareWithin
		}
	case resetRail:
		f.rail = p.random.IntN(railsEach)
	case slowLinks:
		if f.at < p.fastAt[f.rank] {
			return false
		}
		// Both rails together carry 10 to 20 Mbit/s, and with 4 ranks about 18 are on their way to each.
		// Some spells outlast the peer timeout.
		f.megabits, f.length = 5+p.random.IntN(6), p.between(time.Second, peerTimeout+2*time.Second)
		p.fastAt[f.rank] = f.at + f.length + rest
	case pauseRank:
		// One pause on the heels of another would keep two ranks apart for longer than the timeout.
		if f.at < max(p.pausesFrom, p.runsAt[f.rank]) {
			return false
		}
		f.length = p.between(200*time.Millisecond, 4*time.Second)
		p.pausesFrom, p.runsAt[f.rank] = f.at+f.length+rest, f.at+f.length
	case killRank, freezeRank, cutOffRank:
		// Rank 0 lives through everything, so that a leak has time to show.
		if f.rank == 0 || f.at < max(p.runsAt[f.rank], p.wholeAt[f.rank]) {
			return false
		}
		back := f.at + rest
		if f.kind == cutOffRank {
			back += peerTimeout
		}
		p.runsAt[f.rank], p.wholeAt[f.rank] = back, back
	case abortRank:
		return f.at >= p.runsAt[f.rank]
	}
	return true
}
