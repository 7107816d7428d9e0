package actors

import (
	"context"
	"log/slog"
	"slices"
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
// milliseconds, so make few.
func NewSystem(log *slog.Logger) *actor.ActorSystem {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	system := actor.NewActorSystem(
		actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(warningsOnly{log.Handler()}) }),
		// A dead letter starts a goroutine that lasts this long.
		actor.WithDeadLetterThrottleInterval(time.Millisecond),
	)
	shrinkRegistry(system.ProcessRegistry.LocalPIDs)
	return system
}

// shrinkRegistry keeps one of protoactor's 1,024 sharded maps. Each shard
// allocates at its first use, so with all of them memory would creep up by
// 10 MB over the first hundred thousand actors.
func shrinkRegistry(registry *actor.SliceMap) {
	kept := registry.LocalPIDs[0]
	for _, dropped := range registry.LocalPIDs[1:] {
		if !dropped.IsEmpty() {
			kept.MSet(dropped.Items())
		}
	}
	registry.LocalPIDs = slices.Clone(registry.LocalPIDs[:1])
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
