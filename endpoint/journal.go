package endpoint

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/base/queue"
	"github.com/weft/weft/internal/stats"
)

const (
	keptEvents = 32
	// At most linesPerPeriod lines of each level are logged in a period.
	linesPerPeriod = 100
	logPeriod      = 10 * time.Second
)

// journal logs a domain's events at a bounded rate, and remembers the latest. After a warning
// it also logs the events that led up to it.
type journal struct {
	log    *slog.Logger
	events queue.Deque[stats.Event]
	untold int // how many of the latest events no warning has logged yet

	periodStart time.Time
	lines       [2]int // lines logged in this period: those below the level of a warning, and the rest
}

func (j *journal) record(level slog.Level, text string) {
	now := time.Now()
	if j.emit(now, level, text) && level >= slog.LevelWarn {
		for i := j.events.Len() - j.untold; i < j.events.Len(); i++ {
			event := j.events.At(i)
			j.emit(now, slog.LevelInfo, fmt.Sprintf("%.3f s earlier: %s", now.Sub(event.Time).Seconds(), event.Text))
		}
		j.untold = -1
	}
	if j.events.Len() == keptEvents {
		j.events.Pop()
	}
	j.events.Push(stats.Event{Time: now, Text: text})
	j.untold = min(j.untold+1, keptEvents)
}

// emit logs a line unless there have been too many, and tells whether it did.
func (j *journal) emit(now time.Time, level slog.Level, text string) bool {
	if now.Sub(j.periodStart) >= logPeriod {
		j.periodStart, j.lines = now, [2]int{}
	}
	lines := &j.lines[0]
	if level >= slog.LevelWarn {
		lines = &j.lines[1]
	}
	if *lines++; *lines > linesPerPeriod {
		return false
	}
	if *lines == linesPerPeriod {
		text += fmt.Sprintf(" (more such lines are left out for up to %v)", logPeriod)
	}
	j.log.Log(context.Background(), level, text)
	return true
}

func (j *journal) latest() []stats.Event {
	events := make([]stats.Event, j.events.Len())
	for i := range events {
		events[i] = *j.events.At(i)
	}
	return events
}
