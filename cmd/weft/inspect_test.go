package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/cmd/weft/internal/hang"
	"github.com/weft/weft/collective"
	"github.com/weft/weft/internal/job/launcher"
	"github.com/weft/weft/tests/jobtest"
	"github.com/weft/weft/tests/process"
)

const roleVariable = "WEFT_TEST_ROLE"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// playRank runs until it is killed, or for as long as a test may last.
func playRank(role string) {
	ctx, cancel := context.WithTimeout(context.Background(), jobtest.Patience)
	defer cancel()
	if role == "stuck" {
		stickADomain(ctx)
		return
	}
	rt := must(weft.Open(ctx))
	fmt.Println("open")
	group := must(collective.Join(ctx, rt))
	if role != "ring" {
		goAstray(ctx, group, role)
		<-ctx.Done()
		return
	}
	// In a ring, every rank waits for the one before, but rank 1 is elsewhere.
	next, previous, token := (group.Rank()+1)%group.Size(), (group.Rank()+group.Size()-1)%group.Size(), []int32{0}
	must(0, collective.Exchange(ctx, group, next, []int32{1}, previous, token))
	if fmt.Println("ready"); group.Rank() != 1 {
		_ = collective.Recv(ctx, group, previous, token)
	}
	<-ctx.Done()
}

// goAstray has rank 2 miss the call that the others make.
func goAstray(ctx context.Context, group *collective.Group, role string) {
	other, data := must(group.Split(ctx, 0, -group.Rank())), make([]float32, 4)
	fmt.Println("ready")
	switch stray := group.Rank() == 2; {
	case role == "deadlock" && stray:
		_ = other.Barrier(ctx)
	case role == "deadlock":
		// The oldest call is the one to name, though later ones have tracks and one waits for its track.
		collective.StartAllReduce(group, data, data, collective.Sum)
		for range 4 {
			group.StartBarrier()
		}
	case role == "shrink" && !stray:
		_, _ = group.Shrink(ctx)
	}
}

// trap is a log whose next line, once it is set, holds up whoever writes it.
type trap struct{ set atomic.Bool }

func (t *trap) Write(line []byte) (int, error) {
	if t.set.Load() {
		fmt.Println("ready")
		time.Sleep(jobtest.Patience)
	}
	return len(line), nil
}

func stickADomain(ctx context.Context) {
	var log trap
	rt := must(weft.Open(ctx, weft.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))))
	listener := must(rt.Listen(ctx, "127.0.0.1:0"))
	near, far := must(rt.Dial(ctx, listener.Addr().String(), weft.OnDevice(0))), must(listener.Accept(ctx))
	log.set.Store(true)
	far.StartSend(0, make([]byte, 1<<20))
	_ = near.Close() // the domain logs that the send has failed
	<-ctx.Done()
}

// eventually repeats a command until it prints a text, since ranks say that they are ready just before they wait.
func eventually(t *testing.T, env []string, line, text string) {
	t.Helper()
	for deadline := time.Now().Add(jobtest.Patience / 4); ; {
		if output := command(t, env, line, 0); strings.Contains(output, text) {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("weft %s printed no %q:\n%s", line, text, output)
		}
	}
}

func TestInspectFindsTheHoldup(t *testing.T) {
	dir := t.TempDir()
	env := []string{"WEFT_INSPECT_DIR=" + dir, "WEFT_PEER_TIMEOUT=0"}
	command(t, env, "inspect", statusFailed, "no process runs weft")
	command(t, env, "inspect --all --json", statusFailed, `{"processes":[],"holdups":[]}`)
	ranks := jobtest.StartJob(t, 4, append(env, roleVariable+"=ring"))
	for _, rank := range ranks {
		rank.Await("ready")
	}
	host, pid := must(os.Hostname()), func(rank int) int { return ranks[rank].Process.Pid }
	culprit := fmt.Sprintf("Holdup: rank 1 (%s, process %d), with 3 others waiting", host, pid(1))

	eventually(t, env, "inspect --all --older-than 0", culprit)
	command(t, env, "inspect", statusUsage, "several processes", "rank 3")
	command(t, env, "inspect 1", statusFailed, "process 1 does not run weft")
	t.Log(command(t, env, fmt.Sprint("inspect --older-than 0 ", pid(2)), 0, "rank 2", "provider memory", "domain ", "rail memory",
		fmt.Sprintf("peer %s, process %d", host, pid(1)), "the peer has not posted its send", "No report covers it"))

	var files []string
	for rank := range ranks {
		files = append(files, filepath.Join(dir, fmt.Sprint(rank, ".json")))
		must(0, os.WriteFile(files[rank], []byte(command(t, env, fmt.Sprint("inspect --json ", pid(rank)), 0)), 0o600))
	}
	t.Log(command(t, nil, "inspect --older-than 0 "+strings.Join(append(files, files[0]), " "), 0, culprit, "has not posted its part"))

	must(0, ranks[1].Process.Signal(syscall.SIGSTOP))
	command(t, env, "inspect --all --older-than 0", statusFailed, culprit, "It does not answer")

	ranks[1].Kill()
	report := decode[hang.Report](t, command(t, env, "inspect --all --json", 0))
	if stale := must(filepath.Glob(dir + "/*/*_rank1_*")); len(report.Processes) != 3 || stale != nil {
		t.Errorf("after a rank was killed: %d processes, and its sockets %v", len(report.Processes), stale)
	}
}

func TestInspectSeesAJobStuckInJoin(t *testing.T) {
	env, address := []string{"WEFT_INSPECT_DIR=" + t.TempDir()}, jobtest.Address(t)
	start := func(rank int) *process.Process {
		place := launcher.Place{Rank: rank, Size: 4, Job: t.Name(), Rendezvous: address}
		p := jobtest.Start(t, slices.Concat(place.Environment(), env, []string{roleVariable + "=idle"}))
		p.Await("open")
		return p
	}
	first := start(1)
	eventually(t, env, "inspect --older-than 0", "Holdup: rank 0 has not joined, or cannot be reached (dial tcp "+address)
	start(0)
	eventually(t, env, "inspect --all --older-than 0", "Holdup: rank 2, rank 3 have not joined, with 2 ranks waiting")
	start(2)
	eventually(t, env, "inspect --all --older-than 0", "Holdup: rank 3 has not joined, with 3 ranks waiting")
	command(t, env, fmt.Sprint("inspect --older-than 1h ", first.Process.Pid), 0, "Join as rank 1 of 4 at "+address, "No wait")

	start(3).Await("ready")
	first.Await("ready")
	if output := command(t, env, "inspect --all --verbose", 0, "rank 3 of 4, 1 collective so far"); strings.Contains(output, "Join") {
		t.Errorf("a Join that has ended is still shown:\n%s", output)
	}
	start(3)
	eventually(t, env, "inspect --all --older-than 0", "Holdup: no Grow of the running job has admitted")
}

func TestInspectNamesRanksInDifferentCollectives(t *testing.T) {
	for role, texts := range map[string][]string{
		"deadlock": {"Holdup: rank 2 is in Barrier on another group while the rest are in AllReduce, with 3 ranks waiting",
			"Holdup: ranks 0-1, 3 are in AllReduce on another group while rank 2 is in Barrier", "AllReduce of 4 float32 with Sum on group "},
		"shrink": {"Holdup: rank 2 is in no collective while the rest are in Shrink"},
	} {
		t.Run(role, func(t *testing.T) {
			dir := t.TempDir()
			env := []string{"WEFT_INSPECT_DIR=" + dir}
			for _, rank := range jobtest.StartJob(t, 4, append(env, roleVariable+"="+role)) {
				rank.Await("ready")
			}
			eventually(t, env, "inspect --all --older-than 0", texts[0])
			saved := filepath.Join(dir, "report.json")
			must(0, os.WriteFile(saved, []byte(command(t, env, "inspect --all --json", 0)), 0o600))
			t.Log(command(t, nil, "inspect --older-than 0 "+saved, 0, texts...))
		})
	}
}

func TestInspectAnswersWhenADomainIsStuck(t *testing.T) {
	env := []string{"WEFT_INSPECT_DIR=" + t.TempDir()}
	jobtest.Start(t, append(env, roleVariable+"=stuck")).Await("ready")
	t.Log(command(t, env, "inspect", 0, "STUCK", "rail lo", "One of its domains is stuck"))
}

func TestInspectTellsContainersApart(t *testing.T) {
	env := []string{"WEFT_INSPECT_DIR=" + t.TempDir()}
	// Both are process 1, and the second has the folder to itself.
	for _, prepare := range []string{"", `mount -t tmpfs none "$WEFT_INSPECT_DIR";`} {
		jobtest.StartCommand(t, env, "unshare", "--map-current-user", "--keep-caps", "--mount", "--pid", "--fork", "--kill-child",
			"sh", "-ec", prepare+`exec "$0" bench --listen 127.0.0.1:0`, os.Args[0]).Await("Listening")
	}
	all := decode[hang.Report](t, command(t, env, "inspect --all --json", 0)).Processes
	if len(all) != 2 || all[0].PID != 1 || all[1].PID != 1 || all[0].OuterPID == all[1].OuterPID {
		t.Fatalf("got %+v", all)
	}
	for _, p := range all {
		command(t, env, fmt.Sprint("inspect --json ", p.OuterPID), 0, p.Instance)
	}
}

func TestInspectKeepsReportsText(t *testing.T) {
	const hostile = `\u001b]0;x\u0007\n%s\t`
	file := filepath.Join(t.TempDir(), "report.json")
	must(0, os.WriteFile(file, []byte(strings.ReplaceAll(`{"processes": [{"instance": "a", "host": "X", "error": "X"},
		{"instance": "c", "joins": [{"rendezvous": "X", "reason": "X", "seconds": 5}], "groups": [{"id": "X", "error": "X"}]},
		{"instance": "d", "groups": [{"id": "X", "oldest": {"name": "X", "arguments": "X", "seconds": 5}}]},
		{"instance": "b", "host": "X", "runtimes": [{"provider": "X", "devices": [{"name": "X", "domains": [{"rails": [{"nic": "X"}],
		"peers": [{"host": "X"}], "connections": [{"error": "X", "oldest": {"reason": "X", "seconds": 5}}], "events": [{"text": "X"}]}]}]}]}]}`,
		"X", hostile)), 0o600))
	for _, flags := range []string{"", "--verbose", "--json"} {
		if output := command(t, nil, "inspect "+flags+" "+file, 0, `\n%s\t`); strings.ContainsAny(output, "\x1b\a\t") {
			t.Errorf("a control character got through: %q", output)
		}
	}
}

func TestARuntimeStartsThoughItCannotListen(t *testing.T) {
	t.Setenv("WEFT_INSPECT_DIR", filepath.Join(t.TempDir(), "absent"))
	t.Setenv("WEFT_METRICS", "192.0.2.1:9400") // no host has this address, so binding fails
	var log strings.Builder
	must(0, must(weft.Open(t.Context(), weft.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))).Close())
	for _, text := range []string{"will not see this process", "no metrics are served"} {
		if !strings.Contains(log.String(), text) {
			t.Errorf("no %q in:\n%s", text, &log)
		}
	}
}
