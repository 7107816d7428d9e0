package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

const (
	plotted  = "tcp" // the section that gets a plot
	plotFile = "performance.svg"
)

// The layout, in pixels.
const (
	plotWidth  = 820
	plotLeft   = 250
	plotRight  = 760 // where the axis ends; the scores stand beyond it
	plotTop    = 76
	plotBottom = 62
	barHeight  = 14
	rowGap     = 12
)

const limitColour = "#b3261e"

var barColours = []string{"#2a6fb0", "#9cc3e4"}

type canvas struct {
	bytes.Buffer
	longest float64 // the ratio at the end of the axis
}

func (c *canvas) x(ratio float64) float64 {
	return plotLeft + min(ratio, c.longest)/c.longest*(plotRight-plotLeft)
}

func (c *canvas) text(x, y float64, anchor, words string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(words))
}

func (c *canvas) box(x, y, width, height float64, colour string) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" fill="%s"/>`+"\n", x, y, width, height, colour)
}

// plot draws the ratios as bars, with the middle half of the rounds and the limits.
func (t table) plot() []byte {
	rowHeight := float64(len(t.Platforms)*barHeight + rowGap)
	bottom := plotTop + float64(len(t.Rows))*rowHeight
	c := &canvas{longest: 1}
	for _, r := range t.Rows {
		for _, cell := range r.Cells {
			c.longest = max(c.longest, r.Limit, cell.Score)
		}
	}
	step := math.Ceil(c.longest/2) / 4
	c.longest = (math.Floor(c.longest/step) + 1) * step

	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]v" width="%[1]d" height="%[2]v" `+
		`font-family="sans-serif" font-size="12" fill="#222">`+"\n", plotWidth, bottom+plotBottom)
	c.box(0, 0, plotWidth, bottom+plotBottom, "#fff")
	c.WriteString(`<text x="16" y="26" font-size="15" font-weight="bold">Cost of weft ÷ cost of bare libfabric calls, TCP over loopback (lower is better)</text>` + "\n")
	c.legend(t.Platforms)
	for tick := 0.0; tick <= c.longest; tick += step {
		c.box(c.x(tick)-0.5, plotTop, 1, bottom-plotTop, "#e4e4e4")
		c.text(c.x(tick), bottom+16, "middle", fmt.Sprint(tick, "×"))
	}
	c.box(c.x(1)-0.5, plotTop, 1, bottom-plotTop, "#666")
	c.text(c.x(1), plotTop-5, "middle", "floor")
	for i, r := range t.Rows {
		c.row(r, plotTop+float64(i)*rowHeight, rowHeight)
	}
	c.text(16, bottom+46, "start", fmt.Sprintf("Medians of %d rounds on %s", t.Conditions.Rounds, t.Conditions))
	c.WriteString("</svg>\n")
	return c.Bytes()
}

func (c *canvas) legend(platforms []string) {
	const y, spacing = 48, 170
	x := 16.0
	entry := func(width, height float64, colour, label string) {
		c.box(x+(barHeight-width)/2, y-4-height/2, width, height, colour)
		c.text(x+barHeight+6, y, "start", label)
		x += spacing
	}
	for i, name := range platforms {
		entry(barHeight, barHeight-2, barColours[i], name)
	}
	entry(3, barHeight, limitColour, "limit")
	entry(barHeight, 1.5, "#222", "middle half of the rounds")
}

func (c *canvas) row(r result, top, height float64) {
	c.text(plotLeft-10, top+height/2+4, "end", r.Label)
	for i, cell := range r.Cells {
		y := top + rowGap/2 + float64(i*barHeight)
		c.box(plotLeft, y, c.x(cell.Score)-plotLeft, barHeight-1, barColours[i])
		low, high := c.x(quantile(cell.Scores, 0.25)), c.x(quantile(cell.Scores, 0.75))
		c.box(low, y+barHeight/2-1, high-low, 1.5, "#222")
		c.text(plotWidth-14, y+barHeight-3, "end", fmt.Sprintf("%.2f×", cell.Score))
	}
	if r.Limit != 0 {
		c.box(c.x(r.Limit)-1.5, top+rowGap/4, 3, height-rowGap/2, limitColour)
	}
}
