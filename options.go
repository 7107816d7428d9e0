package weft

import (
	"context"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/config"
)

// An Option changes a [Runtime], and overrides the environment.
type Option func(*options)

type options struct {
	settings config.Settings
	log      *slog.Logger
}

// WithProvider names the libfabric provider, as FI_PROVIDER does. Connections
// then use that provider alone, even within one host.
func WithProvider(name string) Option {
	return func(o *options) { o.settings.Provider = name }
}

// WithPeerTimeout sets how long a peer may be silent before whatever waits on it
// fails, as WEFT_PEER_TIMEOUT does. Zero means for ever; the least is 500 ms.
func WithPeerTimeout(timeout time.Duration) Option {
	return func(o *options) { o.settings.PeerTimeout = timeout }
}

// WithLogger gives weft a logger. Without one, warnings go to [slog.Default].
func WithLogger(log *slog.Logger) Option {
	return func(o *options) { o.log = log }
}

// A ConnOption changes how this end of a connection is made.
type ConnOption func(*connOptions)

type connOptions struct {
	device int
	chosen bool
}

// OnDevice uses the device with this index in [Runtime.Devices], even within
// one host. The default is shared memory where possible, then the device that
// carries the TCP connection on which the two ends met, then the first.
func OnDevice(index int) ConnOption {
	return func(o *connOptions) { o.device, o.chosen = index, true }
}

// warningsOnly drops records below the level of a warning.
type warningsOnly struct{ slog.Handler }

func (h warningsOnly) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && h.Handler.Enabled(ctx, level)
}

func (h warningsOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningsOnly{h.Handler.WithAttrs(attrs)}
}

func (h warningsOnly) WithGroup(name string) slog.Handler {
	return warningsOnly{h.Handler.WithGroup(name)}
}
