package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/weft/weft/internal/base/plain"
)

const (
	logPrefix = "NET/weft: "
	// NCCL cuts a line near 1,024 bytes, and its own prefix counts.
	longestLine = 800
)

var (
	hostLog logSink
	log     = slog.New(logHandler{sink: &hostLog})
)

// lineWriter writes one line of printable text.
type lineWriter func(level slog.Level, line string)

// logSink passes lines to the host's logger. The logger can be taken away, because it must not be
// called once the host has unloaded the shim.
type logSink struct {
	mu    sync.Mutex // held during a write, so that use waits for it
	write lineWriter // nil drops lines
}

func (s *logSink) use(write lineWriter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.write = write
}

func (s *logSink) print(level slog.Level, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.write != nil && text != "" {
		n := min(len(text), longestLine)
		for n < len(text) && !utf8.RuneStart(text[n]) {
			n--
		}
		s.write(level, logPrefix+text[:n])
		text = text[n:]
	}
}

// toStderr serves the releases of NCCL that reload a plugin without giving it a logger again.
func toStderr(level slog.Level, line string) {
	if level >= slog.LevelWarn {
		fmt.Fprintln(os.Stderr, line)
	}
}

// logHandler renders a record as its message and key=value pairs.
type logHandler struct {
	sink  *logSink
	attrs string // rendered by WithAttrs
	group string // what keys start with
}

func (logHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h logHandler) Handle(_ context.Context, record slog.Record) error {
	text := record.Message + h.attrs
	for attr := range record.Attrs {
		text += render(h.group, attr)
	}
	h.sink.print(record.Level, plain.Text(text))
	return nil
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		h.attrs += render(h.group, attr)
	}
	return h
}

func (h logHandler) WithGroup(name string) slog.Handler {
	h.group += name + "."
	return h
}

func render(group string, attr slog.Attr) string {
	value := attr.Value.Resolve().String()
	if value == "" || strings.ContainsAny(value, ` "=`) {
		value = strconv.Quote(value)
	}
	return " " + group + attr.Key + "=" + value
}
