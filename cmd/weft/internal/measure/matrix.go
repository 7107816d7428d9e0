package measure

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/internal/job/rendezvous"
)

// Rank 0 conducts the matrix over TCP, as the fabric is what is in doubt. In each
// round it pairs the hosts off, and each pair measures one rail.

// MatrixOptions say how each link is measured. Only rank 0's options count.
type MatrixOptions struct {
	Size      int           // of a stream's messages
	Duration  time.Duration // of each measurement
	Timeout   time.Duration // for a link to answer
	Tolerance float64       // the factor by which a slow link is worse than a typical one
}

// limit bounds all that is done with one link.
func (o MatrixOptions) limit() time.Duration {
	const slowestRate = 1 << 20 // bytes per second
	return 5*o.Timeout + 20*o.Duration + 10*time.Duration(o.Size/slowestRate)*time.Second
}

// Matrix is every link of a job. Its JSON form is kept for good.
type Matrix struct {
	Hosts    []Host    `json:"hosts"`
	Links    []Link    `json:"links"`
	Suspects []Suspect `json:"suspects"`
}

// Host is a rank that took part.
type Host struct {
	Rank  int      `json:"rank"`
	Name  string   `json:"name"`
	Rails []string `json:"rails"`
}

// Link is one rail between two ranks.
type Link struct {
	From          int     `json:"from"`
	To            int     `json:"to"`
	Rail          int     `json:"rail"`
	State         string  `json:"state"`
	LatencyMicros float64 `json:"latency_us"`
	Forward       float64 `json:"forward_bytes_per_second"`
	Backward      float64 `json:"backward_bytes_per_second"`
	Error         string  `json:"error,omitempty"`
}

// RunMatrix plays one rank's part, with one device of rt for each rail. Only
// rank 0 gets the matrix, and is told of the progress.
func RunMatrix(ctx context.Context, rt *weft.Runtime, place launcher.Place, o MatrixOptions, progress func(done, total int)) (*Matrix, error) {
	const joinPatience = 5 * time.Minute
	joining, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	table, listener, err := rendezvous.Meet(joining, place)
	if err != nil {
		return nil, err
	}
	m := member{rt, table, make(chan call)}
	defer m.answer(listener)()
	ranks := oneForEachHost(table.Members)
	if !slices.Contains(ranks, place.Rank) {
		return nil, nil
	}
	if place.Rank != 0 {
		control, err := m.accept(joining, controlRound)
		if err != nil {
			return nil, fmt.Errorf("wait for rank 0: %w", err)
		}
		return nil, m.obey(ctx, control)
	}

	own, control := net.Pipe()
	obeyed := make(chan error, 1)
	go func() { obeyed <- m.obey(ctx, control) }()
	c := conductor{options: o, controls: []net.Conn{own}}
	matrix, err := c.conduct(ctx, m, ranks, progress)
	c.dismiss()
	if own := <-obeyed; err != nil || own != nil {
		return nil, cmp.Or(err, own)
	}
	return matrix, nil
}

// oneForEachHost picks each host's first rank. A job on one host is measured between all its ranks.
func oneForEachHost(members []rendezvous.Member) []int {
	var all, first []int
	seen := make(map[record.Text]bool)
	for rank, m := range members {
		if all = append(all, rank); !seen[m.Host] {
			seen[m.Host], first = true, append(first, rank)
		}
	}
	if len(first) == 1 {
		return all
	}
	return first
}

// pairings returns rounds in which no one of n plays twice, and each meets every other.
func pairings(n int) [][][2]int {
	circle := n - 1 + n%2 // the last stands still, or is a bye
	rounds := make([][][2]int, circle)
	for a := range n {
		for b := a + 1; b < n; b++ {
			round := (a + b) % circle
			if b == circle {
				round = 2 * a % circle
			}
			rounds[round] = append(rounds[round], [2]int{a, b})
		}
	}
	return rounds
}
