package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/internal/base/record"
)

// The conductor is rank 0, which tells every rank what to measure.
type conductor struct {
	options  MatrixOptions
	round    int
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
	matrix := &Matrix{Hosts: c.hosts}
	var rounds [][]trial
	for _, pairs := range pairings(len(ranks)) {
		for rail := range c.rails {
			var round []trial
			for _, pair := range pairs {
				round = append(round, trial{pair, rail, len(matrix.Links)})
				matrix.Links = append(matrix.Links, Link{})
			}
			rounds = append(rounds, round)
		}
	}
	done := 0
	for _, round := range rounds {
		progress(done, len(matrix.Links))
		c.play(ctx, round, func(t trial, l Link) { matrix.Links[t.index] = l })
		done += len(round)
	}
	// A host that was busy for a moment makes a sound link look slow, so those get a second try.
	matrix.judge(c.options.Tolerance)
	for _, round := range rounds {
		round = slices.DeleteFunc(round, func(t trial) bool { return matrix.Links[t.index].State != Slow })
		c.play(ctx, round, func(t trial, l Link) { matrix.Links[t.index].keepBest(l) })
	}
	matrix.judge(c.options.Tolerance)
	slices.SortFunc(matrix.Links, func(a, b Link) int { return cmp.Or(a.Rail-b.Rail, a.From-b.From, a.To-b.To) })
	return matrix, ctx.Err()
}

// A trial is a link to be measured.
type trial struct {
	pair        [2]int // indices in hosts
	rail, index int
}

// play measures links that have no host in common, all at once.
func (c *conductor) play(ctx context.Context, round []trial, keep func(trial, Link)) {
	c.round++
	var measuring sync.WaitGroup
	for _, t := range round {
		measuring.Go(func() { keep(t, c.measure(ctx, t.pair, t.rail)) })
	}
	measuring.Wait()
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

// deviceFor returns a host's device for a rail. It goes by position, unless the host has lost a NIC
// and positions have shifted.
func (c *conductor) deviceFor(host Host, rail int) int {
	if len(host.Rails) == len(c.rails) {
		return rail
	}
	return slices.Index(host.Rails, c.rails[rail])
}

func (c *conductor) measure(ctx context.Context, pair [2]int, rail int) Link {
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
		o := order{Round: c.round, Peer: c.hosts[pair[1-side]].Rank, Leads: side == 0, Device: c.deviceFor(c.hosts[i], rail), Options: c.options}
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
