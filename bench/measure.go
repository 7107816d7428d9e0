package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// jobTimeout ends a workload that hangs. Each takes a few seconds at most.
const jobTimeout = 2 * time.Minute

// A platform is a provider of one libfabric.
type platform struct {
	provider string
	version  string
	prefix   string // empty: the system's libfabric
	newest   bool
}

func (p platform) String() string { return p.provider + ", libfabric " + p.version }
func (p platform) isShm() bool    { return p.provider == "shm" }
func (p platform) isEFA() bool    { return p.provider == efa }
func (p platform) isTCP() bool    { return !p.isShm() && !p.isEFA() }
func (p platform) isNewest() bool { return p.newest }

// A job is one run of the host.
type job struct {
	platform platform
	workload workload
}

func (j job) String() string {
	plugin := strings.TrimSpace("weft " + j.workload.setting)
	if j.workload.floor {
		plugin = "the floor"
	}
	return fmt.Sprintf("%s with %s on %s", j.workload.scenario, plugin, j.platform)
}

type (
	figures map[string]float64
	round   map[job]figures
)

// jobsFor lists the jobs of a round, each once, so that sections share a baseline. Those of
// a platform stand together, so that a figure is taken close to its baseline. Every other
// round runs backwards, so that no job always follows the same one.
func jobsFor(chosen []section, platforms []platform, index int) []job {
	var jobs []job
	for _, p := range platforms {
		for _, s := range chosen {
			if !s.runsOn(p) || !s.inRound(index) {
				continue
			}
			for _, r := range s.rows {
				for _, from := range []source{r.figure, r.against} {
					if j := (job{p, from.workload}); from != (source{}) && !slices.Contains(jobs, j) {
						jobs = append(jobs, j)
					}
				}
			}
		}
	}
	if index%2 == 1 {
		slices.Reverse(jobs)
	}
	return jobs
}

type runner struct {
	options
	progress io.Writer
}

func (r *runner) findPlatforms(ctx context.Context) ([]platform, error) {
	prefixes := []string{r.newer, ""}
	if r.newer == "" {
		fmt.Fprintln(r.progress, "No second libfabric is named, so only the system's is measured.")
		prefixes = prefixes[1:]
	} else if _, err := os.Stat(filepath.Join(r.newer, "lib", "libfabric.so.1")); err != nil {
		return nil, fmt.Errorf("the second libfabric is missing: %w", err)
	}
	var platforms []platform
	for i, prefix := range prefixes {
		found, err := r.runJob(ctx, job{platform{prefix: prefix}, workload{scenario: "libfabric"}})
		if err != nil {
			return nil, err
		}
		version, tcp := fmt.Sprintf("%v.%v", found["major"], found["minor"]), "tcp"
		if version == "1.17" {
			tcp = "net" // what later versions call tcp
		}
		platforms = append(platforms, platform{tcp, version, prefix, i == 0}, platform{"shm", version, prefix, i == 0})
	}
	// make builds the stand-in wherever it can run.
	if _, err := os.Stat(filepath.Join(r.build, "efa-nic")); err == nil {
		platforms = append(platforms, platform{provider: efa, version: "2.6"})
	}
	return platforms, nil
}

// measure returns the rounds that it completed.
func (r *runner) measure(ctx context.Context, chosen []section, platforms []platform) ([]round, error) {
	var rounds []round
	for len(rounds) < r.rounds {
		start, this := time.Now(), round{}
		for _, j := range jobsFor(chosen, platforms, len(rounds)) {
			found, err := r.runJob(ctx, j)
			if err != nil {
				return rounds, err
			}
			this[j] = found
		}
		rounds = append(rounds, this)
		fmt.Fprintf(r.progress, "Round %d of %d took %.1f s.\n", len(rounds), r.rounds, time.Since(start).Seconds())
	}
	return rounds, nil
}

// runJob runs the host in a new network namespace, which has only a loopback.
func (r *runner) runJob(ctx context.Context, j job) (figures, error) {
	ctx, cancel := context.WithTimeout(ctx, jobTimeout)
	defer cancel()
	const loopbackUp = `PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; exec "$@"`
	host := exec.CommandContext(ctx, "sh", append([]string{"-ec", loopbackUp, "sh"}, r.command(j)...)...)
	host.Env = append(j.environment(), "BUILD="+r.build)
	host.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if j.platform.isEFA() {
		// The NIC spins, so it must not outlive a job that is killed.
		host.SysProcAttr.Cloneflags |= syscall.CLONE_NEWPID
	}
	out, err := host.CombinedOutput()
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w\n%s", j, err, bytes.TrimSpace(out))
	}
	found := figures{}
	for line := range strings.Lines(string(out)) {
		var name string
		var value float64
		if _, err := fmt.Sscanf(line, "figure %s %g", &name, &value); err == nil {
			found[name] = value
		} else if !strings.HasPrefix(line, "{") { // which starts the stand-in NIC's own counts
			fmt.Fprintf(r.progress, "%s: %s", j, line)
		}
	}
	return found, nil
}

func (r *runner) command(j job) []string {
	plugin, floor := filepath.Join(r.build, "libnccl-net-weft.so"), r.file("floor.so")
	var standIn []string
	if j.platform.isEFA() {
		standIn, floor = []string{filepath.Join(r.scripts, "with-efa"), "--libfabric", j.platform.version}, r.file("rdma.so")
	}
	if j.workload.floor {
		plugin = floor
	}
	return slices.Concat(standIn, []string{r.file("host"), plugin}, strings.Fields(j.workload.scenario),
		[]string{"abi=11", fmt.Sprint("shrink=", r.shrink)})
}

// environment leaves out the caller's settings: the figures are for the defaults.
func (j job) environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return slices.ContainsFunc([]string{"WEFT_", "FI_", "OFI_NCCL_", "NCCL_", "EFA_STANDIN"}, func(prefix string) bool {
			return strings.HasPrefix(variable, prefix)
		})
	})
	env = append(env, "FI_TCP_IFACE=lo", "FI_NET_IFACE=lo", "FI_PROVIDER="+j.platform.provider)
	if j.platform.prefix != "" {
		env = append(env, "LD_LIBRARY_PATH="+filepath.Join(j.platform.prefix, "lib"))
	}
	if j.platform.isEFA() {
		// As with GPU memory, nothing is copied or sent ahead of its receive.
		env = append(env, "EFA_STANDIN_SPIN=1", "OFI_NCCL_EAGER_MAX_SIZE=-1")
	}
	if j.workload.setting != "" {
		env = append(env, j.workload.setting)
	}
	return env
}
