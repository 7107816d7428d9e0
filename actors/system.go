package actors

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
)

// live counts the actors of every system in the process.
var live atomic.Int64

// Live returns the number of actors in the process that have not yet been
// released. An idle actor has no goroutine, so only this shows it leaking.
func Live() int { return int(live.Load()) }

// NewSystem returns an actor system that logs only warnings and errors, and
// has no goroutines while idle. It needs no shutdown. A system costs
// milliseconds and megabytes, so make few.
func NewSystem(log *slog.Logger) *actor.ActorSystem {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	return actor.NewActorSystem(
		actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(warningsOnly{log.Handler()}) }),
		// A dead letter starts a goroutine that lasts this long.
		actor.WithDeadLetterThrottleInterval(time.Millisecond),
	)
}

type warningsOnly struct{ slog.Handler }

func (w warningsOnly) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && w.Handler.Enabled(ctx, level)
}

// Spawn starts an actor that has no parent.
func Spawn(system *actor.ActorSystem, name string, a Actor) *Ref {
	c := newContext(system, name, a, SpawnOptions{})
	c.self.pid.Store(system.Root.Spawn(c.props()))
	return c.self
}
