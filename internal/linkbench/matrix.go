package linkbench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/launcher"
	"github.com/weft/weft/internal/record"
	"github.com/weft/weft/internal/rendezvous"
)

// Rank 0 conducts the matrix over TCP, as the fabric is what is in doubt. In each
// round it pairs the hosts off, and each pair measures one rail.

// MatrixOptions say how each link is measured. Rank 0's count.
type MatrixOptions struct {
	Size     int           // of a stream's messages
	Duration time.Duration // of each measurement
	Timeout  time.Duration // for a link to answer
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
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	ranks := oneForEachHost(table.Members)
	if !slices.Contains(ranks, place.Rank) {
		return nil, nil
	}
	m := member{rt, table, listener}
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

type conductor struct {
	options  MatrixOptions
	hosts    []Host
	rails    []string   // of the host that has most
	controls []net.Conn // by index in hosts; nil once lost
}

func (c *conductor) conduct(ctx context.Context, self member, ranks []int, progress func(done, total int)) (*Matrix, error) {
	for i, rank := range ranks {
		host, err := c.enlist(ctx, self, i, rank)
		if err != nil {
			return nil, fmt.Errorf("reach rank %d (%s) over TCP: %w", rank, self.table.Members[rank], err)
		}
		if c.hosts = append(c.hosts, host); len(host.Rails) > len(c.rails) {
			c.rails = host.Rails
		}
	}
	matrix, serial := &Matrix{Hosts: c.hosts}, controlRound
	for _, pairs := range pairings(len(ranks)) {
		for rail := range c.rails {
			progress(len(matrix.Links), len(ranks)*(len(ranks)-1)/2*len(c.rails))
			serial++
			links := make([]Link, len(pairs))
			var measuring sync.WaitGroup
			for i, pair := range pairs {
				measuring.Go(func() { links[i] = c.measure(ctx, serial, pair, rail) })
			}
			if measuring.Wait(); ctx.Err() != nil {
				return nil, ctx.Err()
			}
			matrix.Links = append(matrix.Links, links...)
		}
	}
	slices.SortFunc(matrix.Links, func(a, b Link) int { return cmp.Or(a.Rail-b.Rail, a.From-b.From, a.To-b.To) })
	return matrix, nil
}

func (c *conductor) enlist(ctx context.Context, self member, i, rank int) (Host, error) {
	ctx, cancel := context.WithTimeout(ctx, c.options.limit())
	defer cancel()
	if rank != 0 {
		control, err := self.dial(ctx, rank, controlRound)
		if err != nil {
			return Host{}, err
		}
		c.controls = append(c.controls, control)
	}
	defer record.Bind(ctx, c.controls[i])()
	rails, err := record.Read[[]string](c.controls[i], record.Small)
	return Host{rank, string(self.table.Members[rank].Host), rails}, err
}

// deviceFor goes by position, unless a host has lost a NIC and positions have shifted.
func (c *conductor) deviceFor(host Host, rail int) int {
	if len(host.Rails) == len(c.rails) {
		return rail
	}
	return slices.Index(host.Rails, c.rails[rail])
}

func (c *conductor) measure(ctx context.Context, round int, pair [2]int, rail int) Link {
	link := Link{From: c.hosts[pair[0]].Rank, To: c.hosts[pair[1]].Rank, Rail: rail, State: Dead}
	for _, i := range pair {
		if host := c.hosts[i]; c.controls[i] == nil {
			link.Error = fmt.Sprintf("rank %d has left", host.Rank)
		} else if c.deviceFor(host, rail) < 0 {
			link.Error = fmt.Sprintf("rank %d has no NIC %s", host.Rank, c.rails[rail])
		}
	}
	if link.Error != "" {
		return link
	}
	var outcomes [2]outcome
	var both sync.WaitGroup
	for side, i := range pair {
		o := order{Round: round, Peer: c.hosts[pair[1-side]].Rank, Leads: side == 0, Device: c.deviceFor(c.hosts[i], rail), Options: c.options}
		both.Go(func() { outcomes[side] = c.command(ctx, i, o) })
	}
	both.Wait()
	if link.Error = cmp.Or(outcomes[0].Error, outcomes[1].Error); link.Error == "" {
		link.State, link.LatencyMicros = Sound, outcomes[0].Latency.Seconds()*1e6
		link.Forward, link.Backward = outcomes[0].Forward, outcomes[0].Backward
	}
	return link
}

func (c *conductor) command(ctx context.Context, i int, o order) (result outcome) {
	ctx, cancel := context.WithTimeout(ctx, 2*c.options.limit())
	defer cancel()
	unbind := record.Bind(ctx, c.controls[i])
	err := record.Write(c.controls[i], o)
	if err == nil {
		result, err = record.Read[outcome](c.controls[i], record.Small)
	}
	if !unbind() || err != nil {
		err = errors.Join(record.Cause(ctx, cmp.Or(err, ctx.Err())), c.controls[i].Close())
		c.controls[i], result.Error = nil, fmt.Sprintf("rank %d has left: %v", c.hosts[i].Rank, err)
	}
	return result
}

func (c *conductor) dismiss() {
	for _, control := range c.controls {
		if control != nil {
			_ = control.SetDeadline(time.Now().Add(c.options.Timeout))
			_ = record.Write(control, order{Dismissed: true}) // a rank that misses this says so itself
			_ = control.Close()
		}
	}
}
