package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/cmd/weft/internal/measure"
	"github.com/weft/weft/tests/jobtest"
	"github.com/weft/weft/tests/process"
)

func startRanks(t *testing.T, script string, flags ...string) *process.Process {
	return jobtest.Start(t, nil, append(append([]string{"run"}, flags...), "--", "sh", "-c", script)...)
}

// sleeper is a rank with a child of its own, whose number it prints.
const sleeper = `sleep 100 & echo "child $!"; wait`

func awaitChildren(p *process.Process, count int) (pids []string) {
	for range count {
		pids = append(pids, strings.TrimPrefix(p.Await("child "), "child "))
	}
	return pids
}

func wantGone(t *testing.T, pids []string) {
	t.Helper()
	for _, pid := range pids {
		for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(10 * time.Millisecond) {
			if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err != nil || strings.Contains(string(stat), ") Z ") {
				break
			} else if time.Now().After(deadline) {
				t.Fatalf("process %s is still running", pid)
			}
		}
	}
}

func TestRunNumbersItsRanks(t *testing.T) {
	p := startRanks(t, `echo "$RANK of $WORLD_SIZE"`, "-n", "3")
	p.Exits(0)
	for rank := range 3 {
		if !strings.Contains(p.Output(), fmt.Sprint(rank, " of 3")) {
			t.Errorf("rank %d is missing from:\n%s", rank, p.Output())
		}
	}
}

func TestRunStopsAllWhenOneFails(t *testing.T) {
	flag := t.TempDir() + "/fail"
	p := startRanks(t, `[ $RANK != 1 ] || { until [ -e `+flag+` ]; do sleep 0.01; done; exit 7; }
		[ $RANK != 2 ] || trap "" TERM; `+sleeper, "-n", "3")
	children := awaitChildren(p, 2)
	if err := os.WriteFile(flag, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	p.Await("rank 1 (process")
	p.Exits(7)
	wantGone(t, children)
}

func TestRunRestartsARankAndKeepsTheOthers(t *testing.T) {
	// Rank 1 fails twice, and rank 0 runs until it has been tried a given number of times.
	run := func(restarts, tries string) *process.Process {
		log := t.TempDir() + "/tries"
		return startRanks(t, `touch `+log+`; tried() { [ $(wc -l <`+log+`) -ge $1 ]; }
			[ $RANK = 0 ] || { echo >>`+log+`; tried 3 || exit 7; }
			until tried `+tries+`; do sleep 0.01; done; sleep 0.1; echo "rank $RANK is done"`, "-n", "2", "--restart", restarts)
	}
	enough, short := run("2", "3"), run("1", "2")
	enough.Await("starting rank 1 again (restart 2 of 2)")
	enough.Await("rank 1 is done")
	enough.Exits(0)
	short.Await("rank 0 is done")
	short.Exits(7)
	command(t, nil, "run --restart -1 true", 2, "--restart is -1")
}

func TestRunDoesNotWaitForARankThatCameBackTooLate(t *testing.T) {
	// Rank 1 fails and comes back to wait in Join. Rank 0 ends without admitting it.
	flag := t.TempDir() + "/again"
	p := startRanks(t, `[ $RANK = 1 ] || { until [ -e `+flag+`2 ]; do sleep 0.01; done; exit; }
		[ -e `+flag+` ] || { touch `+flag+`; exit 7; }
		touch `+flag+`2; exec `+os.Args[0]+` bench barrier`, "-n", "2", "--restart", "1")
	p.Await("the job has ended without the ranks that were started again")
	p.Exits(0)
}

func TestRunStopsAllOnInterrupt(t *testing.T) {
	p := startRanks(t, sleeper, "-n", "2")
	children := awaitChildren(p, 2)
	if err := p.Process.Signal(syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	p.Exits(130)
	wantGone(t, children)
}

func TestRunLetsAWrappedProgramCleanUp(t *testing.T) {
	p := startRanks(t, `sh -c 'trap "sleep 0.2; echo saved; exit" TERM; sleep 100 & echo ready; wait' & wait`)
	p.Await("ready")
	if err := p.Process.Signal(syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
	p.Await("saved")
	p.Exits(130)
}

func TestRunLeavesNothingAfterAHangupOrASecondInterrupt(t *testing.T) {
	// A signal that is caught here is not ignored there, even under nohup.
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGHUP)
	defer signal.Stop(caught)

	p := startRanks(t, `trap "" TERM; `+sleeper, "-n", "2")
	children := awaitChildren(p, 2)
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGINT} {
		if err := p.Process.Signal(s); err != nil {
			t.Fatal(err)
		}
		time.Sleep(100 * time.Millisecond) // or the signals merge
	}
	p.Exits(130)
	wantGone(t, children)
}

func TestRunKeepGoing(t *testing.T) {
	p := startRanks(t, `[ $RANK = 1 ] || kill -KILL $$; sleep 0.3; echo survived`, "-n", "2", "--keep-going")
	p.Await("survived")
	p.Exits(128 + int(syscall.SIGKILL))
}

func TestRunAndCollectiveBenchRefuseBadArguments(t *testing.T) {
	for args, status := range map[string]int{
		"run": 2, "run -n 0 true": 2, "run -n 2 ./no-such-program": 1,
		"bench allreduce --sizes 4X": 2, "bench allreduce --type string": 2, "bench allreduce -n 0": 2,
	} {
		jobtest.Start(t, nil, strings.Fields(args)...).Exits(status)
	}
}

func TestBenchEveryCollective(t *testing.T) {
	for i, name := range measure.Collectives() {
		variant := [][]string{{"--type=float32"}, {"--type=bfloat16", "--in-place"}, {"--type=int64", "--registered"}}[i%3]
		p := jobtest.Start(t, nil, append([]string{"bench", name, "-n", "3", "--sizes", "1M", "--samples", "1", "--json"}, variant...)...)
		p.Exits(0)
		var report collectiveReport
		if err := json.Unmarshal([]byte(p.Output()), &report); err != nil || report.Ranks != 3 || len(report.Rows) != 1 {
			t.Fatalf("%v:\n%s", err, p.Output())
		}
		row := report.Rows[0]
		if row.Wrong != 0 || row.Microseconds <= 0 || name != "barrier" && (row.Bytes < 1<<20-24 || row.BusGBps <= 0) {
			t.Errorf("%s: %+v", name, row)
		}
	}
}
