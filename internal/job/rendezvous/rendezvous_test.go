package rendezvous

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/job/launcher"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type outcome struct {
	table Table
	own   string
	err   error
}

type job struct {
	name, address string
	size          int
}

func newJob(t *testing.T, size int) job {
	address, err := launcher.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	return job{"ours", address, size}
}

func (j job) start(ctx context.Context, rank int) <-chan outcome {
	return start(ctx, launcher.Place{Rank: rank, Size: j.size, Job: j.name, Rendezvous: j.address})
}

func start(ctx context.Context, place launcher.Place) <-chan outcome {
	done := make(chan outcome, 1)
	go func() {
		table, l, err := Meet(ctx, place)
		if err != nil {
			done <- outcome{err: err}
			return
		}
		done <- outcome{table, l.Addr().String(), l.Close()}
	}()
	return done
}

func wantError(t *testing.T, done <-chan outcome, text string) error {
	t.Helper()
	err := (<-done).err
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
	return err
}

func wantMet(t *testing.T, ranks ...<-chan outcome) {
	t.Helper()
	for rank, done := range ranks {
		if o := <-done; o.err != nil || string(o.table.Members[rank].Address) != o.own || o.table.Secret == "" {
			t.Errorf("rank %d: %+v", rank, o)
		}
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestRankZeroMayComeLast(t *testing.T) {
	j, ctx := newJob(t, 3), within(t, time.Minute)
	two, one := j.start(ctx, 2), j.start(ctx, 1)
	time.Sleep(50 * time.Millisecond)
	wantMet(t, j.start(ctx, 0), one, two)
}

func TestStrangersDoNotStopTheMeeting(t *testing.T) {
	j, ctx := newJob(t, 2), within(t, time.Minute)
	zero := j.start(ctx, 0)
	_ = wantError(t, job{"theirs", j.address, 2}.start(ctx, 1), `is of another job, "theirs" and not "ours"`)
	_ = wantError(t, job{"ours", j.address, 5}.start(ctx, 1), "with 5 ranks and not 2")
	_ = wantError(t, job{"theirs", j.address, 2}.start(ctx, 0), "is of another job")
	for _, says := range []string{"", "GET / HTTP/1.1\r\n\r\n"} {
		conn, err := net.Dial("tcp", j.address)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if _, err := io.WriteString(conn, says); err != nil {
			t.Fatal(err)
		}
	}
	wantMet(t, zero, j.start(ctx, 1))
}

func TestDuplicateRankIsNamedToAll(t *testing.T) {
	j, ctx := newJob(t, 3), within(t, time.Minute)
	for _, done := range []<-chan outcome{j.start(ctx, 0), j.start(ctx, 1), j.start(ctx, 1)} {
		_ = wantError(t, done, "duplicate rank 1")
	}
	for _, done := range []<-chan outcome{j.start(ctx, 0), j.start(ctx, 0)} {
		_ = wantError(t, done, "duplicate rank 0")
	}
}

func TestMissingRanksAreNamedWhoeverGivesUp(t *testing.T) {
	j := newJob(t, 4)
	_ = wantError(t, j.start(within(t, 20*time.Millisecond), 1), "rank 0 never came")

	ctx, giveUp := context.WithCancel(t.Context())
	zero, one := j.start(ctx, 0), j.start(t.Context(), 1)
	if err := wantError(t, j.start(within(t, time.Second), 2), "rank 3 never came"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("%v is not the context's error", err)
	}
	giveUp()
	_ = wantError(t, zero, "rank 3 never came")
	_ = wantError(t, one, "rank 3 never came")
}

func TestRankMayRestartWhileWaiting(t *testing.T) {
	j, ctx := newJob(t, 3), within(t, time.Minute)
	zero := j.start(ctx, 0)
	_ = wantError(t, j.start(within(t, 200*time.Millisecond), 1), "never came")
	time.Sleep(200 * time.Millisecond)
	wantMet(t, zero, j.start(ctx, 1), j.start(ctx, 2))
}

func TestBadPlaces(t *testing.T) {
	_ = wantError(t, job{"", "", 2}.start(t.Context(), 0), "set WEFT_RENDEZVOUS")
	_ = wantError(t, job{"", "localhost", 2}.start(t.Context(), 1), "is not host:port")
	_ = wantError(t, job{"", "localhost:1,localhost", 2}.start(t.Context(), 1), "is not host:port")
	_ = wantError(t, job{"", "localhost:0", 2}.start(t.Context(), 1), "is not host:port")
	_ = wantError(t, job{"", "localhost:1", 2}.start(t.Context(), 2), "there is no rank 2 of 2")
}

// run keeps a running job's door open until the test ends.
func (j job) run(t *testing.T) *Desk {
	t.Helper()
	d, err := NewDesk(launcher.Place{Size: j.size, Job: j.name, Rendezvous: j.address}, Self("member", 0))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Close)
	d.Keep()
	for ctx := within(t, time.Minute); ctx.Err() == nil; time.Sleep(firstRetry) {
		if l, err := d.call(ctx, j.address, patience); err == nil {
			_ = l.Close()
			break
		}
	}
	return d
}

func TestOnlyAMemberCallsANewMeeting(t *testing.T) {
	t.Parallel() // it mostly waits
	j := newJob(t, 2)
	d, ctx := j.run(t), within(t, 2*time.Second)
	for _, done := range []<-chan outcome{j.start(ctx, 0), j.start(ctx, 1)} {
		_ = wantError(t, done, "no Grow of the running job")
	}
	d.NoteJoined()
	j.size, ctx = 3, within(t, time.Minute)
	wantMet(t, j.start(ctx, 0), j.start(ctx, 1), j.start(ctx, 2))
}

func TestAnotherJobWaitsAtARunningJobsDoor(t *testing.T) {
	t.Parallel() // it mostly waits
	j, ctx := newJob(t, 2), within(t, time.Minute)
	j.run(t)
	theirs := job{"theirs", j.address, 2}
	one := theirs.start(ctx, 1)
	_ = wantError(t, job{"typo", j.address, 2}.start(within(t, 6*time.Second), 1),
		`rank 0 never came; the rendezvous is of another job, "ours" and not "typo"`)
	wantMet(t, theirs.start(ctx, 0), one)
}

func TestAJobsNameIsTakenAsItWasMeant(t *testing.T) {
	j, ctx := newJob(t, 2), within(t, time.Minute)
	wantMet(t, j.start(ctx, 0), job{"\ufeff\"ours\" # a remark\r", j.address, 2}.start(ctx, 1))
}
