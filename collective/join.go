package collective

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/internal/job/rendezvous"
	"github.com/weft/weft/internal/monitor/inspect"
)

// joinTimeout is how long Join waits for the other ranks if its context has no deadline.
const joinTimeout = 5 * time.Minute

// An Option changes how [Join] finds the other ranks, or how its groups behave.
// It overrides the environment.
type Option func(*options)

type options struct {
	place     launcher.Place
	placed    bool
	conn      []weft.ConnOption
	quorum    int
	hostOrder bool
}

// WithRank gives this process's rank and the number of ranks, in place of a launcher.
func WithRank(rank, size int) Option {
	return func(o *options) { o.place.Rank, o.place.Size, o.placed = rank, size, true }
}

// WithRendezvous gives the host:port where ranks meet, or several with commas
// between them, as WEFT_RENDEZVOUS does.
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

// WithQuorum makes [Group.Shrink] and [Group.Grow] fail where fewer than n of a
// group's ranks are left. If n is more than half of the most ranks that the job
// ever has, only one side of a split network goes on. A job may start with fewer
// than n, and grow while it loses none. The quorum does not bind a group that
// [Group.Split] made smaller than n.
func WithQuorum(n int) Option {
	return func(o *options) { o.quorum = n }
}

// WithHostOrder lets sums, products, averages and custom reductions of floats
// combine the ranks of each host first, as all others do unasked. Far less then
// crosses the network, but the last bits of a result depend on which ranks share a
// host. Every rank must give it, or none.
func WithHostOrder() Option {
	return func(o *options) { o.hostOrder = true }
}

// Join returns the group of all the job's ranks, once they have all called it.
// It learns this process's rank from mpirun, srun, torchrun, `weft run` or a
// Kubernetes Indexed Job; a process started by none of them is a job of one.
//
// If the job is running already, Join waits to be admitted by [Group.Grow], and
// returns the group that Grow does. If all ranks call Join again, they meet anew.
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
	g, err := o.join(ctx, rt, place)
	if err != nil {
		return nil, fmt.Errorf("collective: join as rank %d of %d at %q: %w", place.Rank, place.Size, place.Rendezvous, err)
	}
	return g, nil
}

// process is a random name that tells this process from any that had its rank before.
var process = rand.Text()

var errNoVeteran = errors.New("no member of the running job is left in the group")

func (o options) join(ctx context.Context, rt *weft.Runtime, place launcher.Place) (*Group, error) {
	if o.quorum < 0 {
		return nil, invalid("the quorum is %d, but must not be negative", o.quorum)
	}
	// A member that calls Join again has the same ID, and so is not taken for a newcomer.
	self := rendezvous.Self(digest(fmt.Sprintf("%s %p %d", process, rt, place.Rank)), place.Rank)
	alone := place.Size == 1 && place.Rank == 0
	if alone && (place.Rendezvous == "" || len(place.OtherPorts) > 0) {
		return newMesh(rt, nil, o).start(rendezvous.Table{Members: []rendezvous.Member{self}}, nil, 0), nil
	}
	for {
		desk, err := rendezvous.NewDesk(place, self)
		if err != nil {
			return nil, err
		}
		meet := desk.Meet
		if alone {
			meet = desk.Found
		}
		hide := inspect.Register(describeJoin(place, desk))
		table, listener, err := meet(ctx)
		hide()
		if err != nil {
			desk.Close()
			return nil, err
		}
		rank := slices.IndexFunc(table.Members, func(m rendezvous.Member) bool { return m.ID == self.ID })
		g := newMesh(rt, desk, o).start(table, listener, rank)
		if g.takeNewcomers(); table.Newcomers > 0 {
			g, err = g.conveneAsNewcomer(ctx, table.Newcomers)
		}
		if err == nil {
			desk.NoteJoined()
		}
		// If deaths have undone its admission, this process goes back to wait for the next Grow.
		if !errors.Is(err, errNoVeteran) && !errors.Is(err, errLeftOut) && !errors.Is(err, errNoQuorum) {
			return g, err
		}
	}
}

// conveneAsNewcomer refuses a group of newcomers alone, which would be a second job.
func (g *Group) conveneAsNewcomer(ctx context.Context, newcomers int) (*Group, error) {
	veterans := idsOf(g.members[:g.Size()-newcomers])
	g.onTrial = newcomers
	next, err := g.convene(ctx, fruitlessTries)
	if err == nil && !veterans[next.members[0].ID] {
		_ = next.Close()
		return nil, errNoVeteran
	}
	return next, err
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
	// Some of the variables are set and others are not. That is a mistake, which running as a job
	// of one would hide.
	if env(launcher.RendezvousVariable) != "" || env(launcher.SizeVariable) != "" {
		return place, fmt.Errorf("%w: set %s and %s", err, launcher.RankVariable, launcher.SizeVariable)
	}
	return launcher.Place{Size: 1}, nil
}
