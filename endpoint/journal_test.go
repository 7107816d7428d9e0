package endpoint

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

func TestAWarningBringsTheLatestEventsOnce(t *testing.T) {
	var log strings.Builder
	j := journal{log: slog.New(slog.NewTextHandler(&log, nil))}
	for i := range keptEvents + 8 {
		j.record(slog.LevelDebug, fmt.Sprintf("event %d.", i))
	}
	j.record(slog.LevelWarn, "one failure")
	j.record(slog.LevelWarn, "another")
	text := log.String()
	if strings.Count(text, "s earlier: ") != keptEvents || strings.Contains(text, "event 7.") || !strings.Contains(text, "earlier: event 8.") {
		t.Errorf("want the last %d events, got:\n%s", keptEvents, text)
	}
}
