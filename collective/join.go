package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/launcher"
	"github.com/weft/weft/internal/rendezvous"
)

// joinTimeout is how long Join waits for the other ranks if its context has no deadline.
const joinTimeout = 5 * time.Minute

// An Option changes how [Join] finds the other ranks, and overrides the environment.
type Option func(*options)

type options struct {
	place  launcher.Place
	placed bool
	conn   []weft.ConnOption
}

// WithRank gives this process's rank and the number of ranks, in place of a launcher.
func WithRank(rank, size int) Option {
	return func(o *options) { o.place.Rank, o.place.Size, o.placed = rank, size, true }
}

// WithRendezvous gives the host:port that rank 0 serves, as WEFT_RENDEZVOUS does.
func WithRendezvous(address string) Option {
	return func(o *options) { o.place.Rendezvous = address }
}

// WithJob names the job, as WEFT_JOB does. Ranks with another name are turned away.
func WithJob(name string) Option {
	return func(o *options) { o.place.Job = name }
}

// WithDevice connects to every rank with [weft.OnDevice].
func WithDevice(index int) Option {
	return func(o *options) { o.conn = []weft.ConnOption{weft.OnDevice(index)} }
}

// Join returns the group of all the job's ranks, once they have all called it.
// It learns this process's rank from mpirun, srun, torchrun, `weft run` or a
// Kubernetes Indexed Job; a process started by none of them is a job of one.
//
// It waits until ctx's deadline, or for five minutes if there is none, and then
// names the ranks that never came. Close the group before the runtime.
func Join(ctx context.Context, rt *weft.Runtime, opts ...Option) (*Group, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	place, err := o.locate()
	if err != nil {
		return nil, fmt.Errorf("collective: join: %w", err)
	}
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, joinTimeout)
		defer cancel()
	}
	table, listener := rendezvous.Table{Members: []rendezvous.Member{rendezvous.Self("")}}, net.Listener(nil)
	if place.Size != 1 || place.Rank != 0 {
		if table, listener, err = rendezvous.Meet(ctx, place); err != nil {
			return nil, fmt.Errorf("collective: join as rank %d of %d at %q: %w", place.Rank, place.Size, place.Rendezvous, err)
		}
	}
	return newMesh(rt, table, o.conn).start(listener, place.Rank), nil
}

func (o options) locate() (launcher.Place, error) {
	env := func(name string) string {
		switch name {
		case launcher.JobVariable:
			return cmp.Or(o.place.Job, os.Getenv(name))
		case launcher.RendezvousVariable:
			return cmp.Or(o.place.Rendezvous, os.Getenv(name))
		}
		return os.Getenv(name)
	}
	if o.placed {
		o.place.Job, o.place.Rendezvous = env(launcher.JobVariable), env(launcher.RendezvousVariable)
		return o.place, nil
	}
	place, err := launcher.Detect(env)
	if !errors.Is(err, launcher.ErrNone) {
		return place, err
	}
	// Half a setting is a mistake, and running alone would hide it.
	if env(launcher.RendezvousVariable) != "" || env(launcher.SizeVariable) != "" {
		return place, fmt.Errorf("%w: set %s and %s", err, launcher.RankVariable, launcher.SizeVariable)
	}
	return launcher.Place{Size: 1}, nil
}
