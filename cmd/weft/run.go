package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/job/launcher"
)

const (
	maxLocalRanks = 4096
	// stopPatience is how long a rank has between SIGTERM and SIGKILL.
	stopPatience = 3 * time.Second
)

func newRunCommand() *cobra.Command {
	var job localJob
	cmd := &cobra.Command{
		Use:   "run -n RANKS -- PROGRAM [ARGUMENT...]",
		Short: "Start the ranks of a job on this host",
		Long: `Start the ranks of a job on this host, each with RANK, WORLD_SIZE, LOCAL_RANK,
WEFT_JOB and WEFT_RENDEZVOUS set. Rank 0 gets standard input.

When a rank fails, or on Ctrl-C, all ranks and whatever they started get SIGTERM,
and SIGKILL three seconds later. The exit status is that of the first rank to fail,
or 128 plus the number of the signal that killed it.

With --restart, a rank that fails is started again with its old RANK, and the others
run on; a Go program takes it back with Group.Grow. Only a failure that comes after
the restarts are used up then counts for the exit status.`,
		Example: `  weft run -n 4 -- ./train --epochs 3
  weft run -n 4 --keep-going -- ./train   # for a program that survives lost ranks
  weft run -n 4 --restart 10 -- ./train   # and for one that takes them back`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			job.command = args
			return job.run(cmd.Context())
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().IntVarP(&job.size, "ranks", "n", 1, "how many ranks to start")
	cmd.Flags().BoolVar(&job.keepGoing, "keep-going", false, "let the other ranks run on when one fails")
	cmd.Flags().IntVar(&job.restarts, "restart", 0, "start failed ranks again, this many times in all; implies --keep-going")
	return cmd
}

type localJob struct {
	size      int
	command   []string
	keepGoing bool
	restarts  int

	running map[int]*exec.Cmd // by rank
	exited  chan int
}

func (j *localJob) run(ctx context.Context) error {
	if j.size < 1 || j.size > maxLocalRanks {
		return usagef("--ranks is %d, but must be from 1 to %d", j.size, maxLocalRanks)
	}
	if j.restarts < 0 {
		return usagef("--restart is %d, but must be 0 or more", j.restarts)
	}
	address, err := launcher.FreeAddress()
	if err != nil {
		return err
	}
	// The ranks die with the thread that started them, and so with this process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The ranks' own children would outlive this process, so neither a hangup nor a second Ctrl-C
	// may end it before it has stopped them.
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) {
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, release := signal.NotifyContext(ctx, signals...)
	defer release()

	j.running, j.exited = map[int]*exec.Cmd{}, make(chan int, j.size)
	defer j.stop()
	place := launcher.Place{Size: j.size, Job: rand.Text(), Rendezvous: address}
	again, err := newRestarter(place, j.restarts)
	if err != nil {
		return err
	}
	defer again.close()
	for ; place.Rank < j.size && ctx.Err() == nil; place.Rank++ {
		if err := j.start(place); err != nil {
			return fmt.Errorf("start rank %d: %w", place.Rank, err)
		}
	}
	var failure error
	for len(j.running) > 0 && (failure == nil || j.keepGoing || j.restarts > 0) {
		select {
		case <-ctx.Done():
			sayf(os.Stderr, "weft run: %v; stopping all ranks", context.Cause(ctx))
			return exitStatus(128 + syscall.SIGINT)
		case <-again.nextLook(len(j.running)):
			if stranded, late := again.stranded(slices.Collect(maps.Keys(j.running))); stranded {
				sayf(os.Stderr, "weft run: the job has ended without the ranks that were started again; stopping them")
				return cmp.Or(failure, late)
			}
		case place.Rank = <-j.exited:
			state := j.reap(place.Rank)
			if state.Success() {
				again.finished = true
				continue
			}
			sayf(os.Stderr, "weft run: rank %d (process %d) failed: %v", place.Rank, state.Pid(), state)
			if !again.spend(place.Rank, statusOf(state)) {
				failure = cmp.Or[error](failure, statusOf(state))
				continue
			}
			sayf(os.Stderr, "weft run: starting rank %d again (restart %d of %d)", place.Rank, j.restarts-again.left, j.restarts)
			if err := j.start(place); err != nil {
				sayf(os.Stderr, "weft run: start rank %d: %v", place.Rank, err)
				failure = cmp.Or[error](failure, statusOf(state))
			}
		}
	}
	return failure
}

func (j *localJob) start(place launcher.Place) error {
	rank := exec.Command(j.command[0], j.command[1:]...)
	rank.Env = append(append(os.Environ(), place.Environment()...), fmt.Sprint("LOCAL_RANK=", place.Rank))
	if rank.Stdout, rank.Stderr = os.Stdout, os.Stderr; place.Rank == 0 {
		rank.Stdin = os.Stdin
	}
	// A session makes a rank and its descendants one group, which can still read the terminal.
	rank.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if err := rank.Start(); err != nil {
		return err
	}
	j.running[place.Rank] = rank
	go func() {
		// This waits without reaping the rank. Until then its number cannot go to another process,
		// so signalling it is safe.
		for unix.Waitid(unix.P_PID, rank.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
		}
		j.exited <- place.Rank
	}()
	return nil
}

// reap collects a rank that has exited, and kills what it left behind.
func (j *localJob) reap(rank int) *os.ProcessState {
	process := j.running[rank]
	delete(j.running, rank)
	_ = syscall.Kill(-process.Process.Pid, syscall.SIGKILL)
	_ = process.Wait() // its state says the same
	return process.ProcessState
}

func (j *localJob) stop() {
	j.signal(syscall.SIGTERM)
	// A wrapper script dies at once, and the program under it must still have its time.
	for deadline := time.Now().Add(stopPatience); j.busy() && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	j.signal(syscall.SIGKILL)
	for len(j.running) > 0 {
		j.reap(<-j.exited)
	}
}

// busy tells whether a rank, or anything that one started, has yet to exit.
func (j *localJob) busy() bool {
	if len(j.exited) < len(j.running) {
		return true
	}
	groups := map[int]bool{}
	for _, rank := range j.running {
		groups[rank.Process.Pid] = true
	}
	processes, _ := os.ReadDir("/proc") // without it, only the ranks are waited for
	return slices.ContainsFunc(processes, func(entry os.DirEntry) bool {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || groups[pid] {
			return false
		}
		group, err := unix.Getpgid(pid)
		return err == nil && groups[group]
	})
}

func (j *localJob) signal(s syscall.Signal) {
	for _, rank := range j.running {
		_ = syscall.Kill(-rank.Process.Pid, s) // it may have exited already
	}
}

func statusOf(state *os.ProcessState) exitStatus {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return exitStatus(128 + status.Signal())
	}
	return exitStatus(state.ExitCode())
}
