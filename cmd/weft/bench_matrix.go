package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/measure"
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/job/launcher"
)

// mostGridHosts is how many columns fit a terminal.
const mostGridHosts = 12

func (f benchFlags) runMatrix(ctx context.Context, out io.Writer, sizes []int) error {
	place, err := launcher.Detect(os.Getenv)
	if errors.Is(err, launcher.ErrNone) || err == nil && place.Size == 1 {
		return usagef("--matrix needs two ranks or more: start it with srun, mpirun, torchrun or weft run")
	} else if err != nil {
		return err
	}
	rt, err := f.openByRail(ctx)
	if err != nil {
		return err
	}
	defer rt.Close()

	options := measure.MatrixOptions{Size: 1 << 20, Duration: cmp.Or(f.duration, 50*time.Millisecond), Timeout: f.timeout, Tolerance: f.tolerance}
	if len(sizes) > 0 {
		options.Size = sizes[0]
	}
	progress := newProgressLine()
	matrix, err := measure.RunMatrix(ctx, rt, place, options, func(done, total int) {
		progress.showf("measured %d of %d links", done, total)
	})
	if matrix == nil {
		return err
	}
	progress.clear()
	if *f.json {
		err = printJSON(out, matrix)
	} else {
		err = printMatrix(out, matrix)
	}
	if err == nil && slices.ContainsFunc(matrix.Links, func(l measure.Link) bool { return l.State != measure.Sound }) {
		return statusFailed
	}
	return err
}

// openByRail makes each NIC that weft would use a device of its own, so that no
// rail can stand in for another.
func (f benchFlags) openByRail(ctx context.Context) (*weft.Runtime, error) {
	rt, err := f.open(ctx)
	if err != nil {
		return nil, err
	}
	var nics []string
	for _, device := range rt.Devices() {
		for _, nic := range device.Rails {
			if !slices.Contains(nics, nic) {
				nics = append(nics, nic)
			}
		}
	}
	provider := rt.Devices()[0].Provider
	if err := rt.Close(); err != nil {
		return nil, err
	}
	config.Publish("WEFT_RAILS", strings.Join(nics, ";"))
	config.Publish("OFI_NCCL_FORCE_NUM_RAILS", "0")
	return weft.Open(ctx, weft.WithProvider(provider), weft.WithPeerTimeout(f.timeout), weft.WithLogger(slog.New(slog.DiscardHandler)))
}

func printMatrix(out io.Writer, m *measure.Matrix) error {
	hosts := make(map[int]string)
	var rails []string
	for _, host := range m.Hosts {
		if hosts[host.Rank] = fmt.Sprintf("rank %d (%s)", host.Rank, host.Name); len(host.Rails) > len(rails) {
			rails = host.Rails
		}
	}
	for rail := 0; rail < len(rails) && len(m.Hosts) <= mostGridHosts; rail++ {
		sayf(out, "Rail %d (%s), in MB/s from row to column:", rail, rails[rail])
		if err := printTable(out, grid(m, rail)); err != nil {
			return err
		}
		sayf(out, "")
	}

	states := make(map[string]int)
	for _, l := range m.Links {
		link := fmt.Sprintf("%s to %s on rail %d (%s)", hosts[l.From], hosts[l.To], l.Rail, rails[l.Rail])
		switch states[l.State]++; l.State {
		case measure.Dead:
			sayf(out, "DEAD  %s: %s", link, l.Error)
		case measure.Slow:
			sayf(out, "SLOW  %s: %.0f MB/s there, %.0f MB/s back, %.1f µs", link, l.Forward/1e6, l.Backward/1e6, l.LatencyMicros)
		}
	}
	bandwidth, latency := m.Typical()
	sayf(out, "Links: %d ok, %d slow, %d dead. A typical one does %.0f MB/s and %.1f µs.",
		states[measure.Sound], states[measure.Slow], states[measure.Dead], bandwidth/1e6, latency)
	for _, nic := range m.Suspects {
		sayf(out, "Every link of %s on rail %d (%s) is slow or dead: check that NIC and its cable.", hosts[nic.Rank], nic.Rail, rails[nic.Rail])
	}
	return nil
}

func grid(m *measure.Matrix, rail int) [][]string {
	cells := make(map[[2]int]string)
	for _, l := range m.Links {
		if l.Rail == rail {
			cells[[2]int{l.From, l.To}], cells[[2]int{l.To, l.From}] = cell(l.State, l.Forward), cell(l.State, l.Backward)
		}
	}
	rows := [][]string{{"RANK", "HOST"}}
	for _, from := range m.Hosts {
		row := []string{fmt.Sprint(from.Rank), from.Name}
		for _, to := range m.Hosts {
			row = append(row, fmt.Sprintf("%6s", cmp.Or(cells[[2]int{from.Rank, to.Rank}], "-")))
		}
		rows[0] = append(rows[0], fmt.Sprintf("%6d", from.Rank))
		rows = append(rows, row)
	}
	return rows
}

func cell(state string, bytesPerSecond float64) string {
	switch state {
	case measure.Dead:
		return state
	case measure.Slow:
		return fmt.Sprintf("*%.0f", bytesPerSecond/1e6)
	}
	return fmt.Sprintf("%.0f", bytesPerSecond/1e6)
}
