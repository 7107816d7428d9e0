package main

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/weft/weft/internal/wire"
)

func captureLog(t *testing.T) *[]string {
	var lines []string
	hostLog.use(func(_ slog.Level, line string) { lines = append(lines, line) })
	t.Cleanup(func() { hostLog.use(nil) })
	return &lines
}

func TestLogLinesStayText(t *testing.T) {
	lines := captureLog(t)
	log.With("device", "eth0").WithGroup("peer").Warn("lost\n\x1b[2J%n\x00", "host", "two words", "pid", 7)
	log.Debug("too fine for NCCL's log")
	want := []string{`NET/weft: lost\n\x1b[2J%n\x00 device=eth0 peer.host="two words" peer.pid=7`}
	if !slices.Equal(*lines, want) {
		t.Errorf("got %q, want %q", *lines, want)
	}
}

func TestLongLogLinesAreSplitBetweenCharacters(t *testing.T) {
	lines := captureLog(t)
	text := strings.Repeat("€", 1000)
	log.Info(text)
	var joined string
	for _, line := range *lines {
		if len(line) > len(logPrefix)+longestLine || !utf8.ValidString(line) {
			t.Errorf("bad line of %d bytes: %q", len(line), line)
		}
		joined += strings.TrimPrefix(line, logPrefix)
	}
	if joined != text {
		t.Errorf("%d of %d bytes were logged", len(joined), len(text))
	}
}

func TestGuardGivesACodeAndOneWarning(t *testing.T) {
	lost := &wire.Error{Kind: wire.PeerLost, Cause: "silent"}
	for name, c := range map[string]struct {
		err      error
		code     result
		warnings int
	}{
		"success":        {nil, success, 0},
		"plain":          {errors.New("no provider"), systemError, 1},
		"wrapped":        {fmt.Errorf("dial: %w", lost), remoteError, 1},
		"already logged": {logged{lost}, remoteError, 0},
	} {
		lines := captureLog(t)
		if code := guard("call", func() error { return c.err }); code != c.code || len(*lines) != c.warnings {
			t.Errorf("%s: code %d and warnings %q, want %d and %d warnings", name, code, *lines, c.code, c.warnings)
		}
	}
}

func TestGuardKeepsAPanicFromTheHost(t *testing.T) {
	lines := captureLog(t)
	code := guard("listen", func() error { panic("boom") })
	if code != internalError || len(*lines) == 0 || !strings.Contains((*lines)[0], "boom") {
		t.Errorf("code %d, log %q", code, *lines)
	}
}
