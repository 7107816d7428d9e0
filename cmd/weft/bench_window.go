package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/measure"
)

const windowRounds = 25

// windowReport is what `weft bench --windows --json` prints.
type windowReport struct {
	Provider string         `json:"provider"`
	Device   string         `json:"device"`
	Bytes    int            `json:"bytes"`
	Results  []windowResult `json:"results"`
}

type windowResult struct {
	Transfer string  `json:"transfer"`
	Spans    int     `json:"spans"`
	Millis   float64 `json:"time_ms"`
	Ratio    float64 `json:"ratio_to_message"`
}

func (f benchFlags) runWindows(ctx context.Context, out io.Writer, end *measure.End, device weft.Device) error {
	times, err := end.Windows(ctx, windowRounds)
	if err == nil {
		err = end.Finish(ctx)
	}
	if err != nil {
		return err
	}
	const pages = measure.WindowSize / measure.PageSize
	result := func(transfer string, spans int, took time.Duration) windowResult {
		return windowResult{transfer, spans, took.Seconds() * 1e3, float64(took) / float64(times.Message)}
	}
	report := windowReport{device.Provider, device.Name, measure.WindowSize, []windowResult{result("message", 1, times.Message),
		result("put", 1, times.Put), result("put", pages, times.ScatteredPut), result("get", pages, times.ScatteredGet)}}
	if *f.json {
		return printJSON(out, report)
	}
	sayf(out, "Device %s, provider %s, %s in each transfer", report.Device, report.Provider, formatSize(measure.WindowSize))
	rows := [][]string{{"TRANSFER", "SPANS", " TIME ms", "÷ MESSAGE"}}
	for _, x := range report.Results {
		rows = append(rows, []string{x.Transfer, fmt.Sprintf("%5d", x.Spans), fmt.Sprintf("%8.2f", x.Millis), fmt.Sprintf("%9.2f", x.Ratio)})
	}
	return printTable(out, rows)
}
