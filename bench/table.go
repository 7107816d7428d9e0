package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
)

// A table is the results of a section, as they are saved.
type table struct {
	Section    string     `json:"section"`
	Legend     string     `json:"legend"`
	Conditions conditions `json:"conditions"`
	Platforms  []string   `json:"platforms"`
	Rows       []result   `json:"rows"`
}

type result struct {
	Label string  `json:"label"`
	Unit  string  `json:"unit"`
	Score score   `json:"score"`
	Limit float64 `json:"limit,omitempty"`
	Cells []cell  `json:"cells"` // one for each platform
}

// A cell holds medians over the rounds. Scores are taken within a round, where the machine's drift cancels.
type cell struct {
	Figure   float64   `json:"figure"`
	Baseline float64   `json:"baseline,omitempty"`
	Score    float64   `json:"score"`
	Scores   []float64 `json:"scores"` // of each round
}

func tabulate(s section, platforms []platform, rounds []round) (table, error) {
	t := table{Section: s.name, Legend: s.legend}
	platforms = slices.DeleteFunc(slices.Clone(platforms), func(p platform) bool { return !s.runsOn(p) })
	for _, p := range platforms {
		t.Platforms = append(t.Platforms, p.String())
	}
	for _, r := range s.rows {
		line := result{Label: r.label, Unit: r.unit, Score: r.score, Limit: r.limit}
		for _, p := range platforms {
			c, err := r.summarise(p, rounds)
			if err != nil {
				return t, err
			}
			line.Cells = append(line.Cells, c)
		}
		t.Rows = append(t.Rows, line)
	}
	return t, nil
}

func (r row) summarise(p platform, rounds []round) (cell, error) {
	values, err := r.figure.samples(p, rounds)
	if err != nil {
		return cell{}, err
	}
	c := cell{Figure: quantile(values, 0.5), Scores: values}
	if r.score != plain {
		baselines, err := r.against.samples(p, rounds)
		if err != nil {
			return cell{}, err
		}
		c.Baseline = quantile(baselines, 0.5)
		for i, baseline := range baselines {
			if r.score == ratio {
				c.Scores[i] /= baseline
			} else {
				c.Scores[i] -= baseline
			}
		}
	}
	c.Score = quantile(c.Scores, 0.5)
	return c, nil
}

func (s source) samples(p platform, rounds []round) ([]float64, error) {
	j := job{p, s.workload}
	var values []float64
	for _, r := range rounds {
		value, ok := r[j][s.name]
		if !ok {
			return nil, fmt.Errorf("%s did not report %s", j, s.name)
		}
		values = append(values, value)
	}
	return values, nil
}

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	place := q * float64(len(sorted)-1)
	below := int(place)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (place-float64(below))*(sorted[above]-sorted[below])
}

func (r result) missedBy(c cell) bool { return r.Limit > 0 && c.Score > r.Limit }

func (t table) misses() int {
	count := 0
	for _, r := range t.Rows {
		for _, c := range r.Cells {
			if r.missedBy(c) {
				count++
			}
		}
	}
	return count
}

func (t table) save(o options) error {
	text, err := json.MarshalIndent(t, "", "  ")
	if err != nil {
		return fmt.Errorf("encode the results of %s: %w", t.Section, err)
	}
	if err := os.WriteFile(o.file(t.Section+".json"), append(text, '\n'), 0o644); err != nil {
		return err
	}
	if t.Section == plotted {
		return os.WriteFile(o.file(plotFile), t.plot(), 0o644)
	}
	return nil
}

func loadTable(o options, name string) (table, error) {
	var t table
	path := o.file(name + ".json")
	text, err := os.ReadFile(path)
	if err != nil {
		return t, err
	}
	if err := json.Unmarshal(text, &t); err != nil {
		return t, fmt.Errorf("read %s: %w", path, err)
	}
	return t, nil
}
