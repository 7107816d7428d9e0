// Package launcher reads a process's place in its job from the variables that
// cluster launchers set.
package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"net"
	"strconv"
	"strings"
)

// The variables that `weft run` sets. The first two are torchrun's too.
const (
	RankVariable       = "RANK"
	SizeVariable       = "WORLD_SIZE"
	RendezvousVariable = "WEFT_RENDEZVOUS"
	JobVariable        = "WEFT_JOB"
)

// Env looks up a variable, and returns "" for one that is not set.
type Env func(name string) string

// first returns the value of the first of names that is set, and that name.
func (env Env) first(names ...string) (value, name string) {
	for _, name := range names {
		if value := env(name); value != "" {
			return value, name
		}
	}
	return "", ""
}

// Place is where a process stands in its job.
type Place struct {
	Rank, Size int
	Job        string // the same for all ranks of one job; may be empty
	Rendezvous string // host:port; empty when nothing says where rank 0 is
}

// ErrNone means that no launcher's variables are set.
var ErrNone = errors.New("no launcher has set this process's rank")

type launcher struct {
	rank    string
	size    []string
	job     []string
	address func(env Env, p Place) string
}

// Launchers nest: srun starts mpirun's daemons or torchrun, and so does a
// Kubernetes Job. The innermost one started this process, so it comes first.
var launchers = []launcher{
	// torchrun's count of restarts differs between hosts, so it cannot name the job.
	{RankVariable, []string{SizeVariable}, []string{"TORCHELASTIC_RUN_ID"}, nil},
	{"OMPI_COMM_WORLD_RANK", []string{"OMPI_COMM_WORLD_SIZE"}, []string{"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}, openMPIAddress},
	{"PMI_RANK", []string{"PMI_SIZE"}, []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}, hydraAddress},
	{slurmRank, []string{"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}, []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}, slurmAddress},
	{"JOB_COMPLETION_INDEX", []string{SizeVariable, "JOB_COMPLETIONS"}, nil, kubernetesAddress},
}

// Detect finds the launcher that started this process.
func Detect(env Env) (Place, error) {
	for _, l := range launchers {
		if env(l.rank) != "" && (l.rank != slurmRank || !env.inBatchScript()) {
			return l.place(env)
		}
	}
	return Place{}, ErrNone
}

const slurmRank = "SLURM_PROCID"

// inBatchScript tells whether sbatch started this process, without srun. It
// then looks like rank 0 of a job whose other ranks never start.
func (env Env) inBatchScript() bool {
	return env("ENVIRONMENT") == "BATCH" && env("SLURM_STEP_ID") == ""
}

func (l launcher) place(env Env) (p Place, err error) {
	size, sizeName := env.first(l.size...)
	if size == "" {
		return p, fmt.Errorf("%s is set but the number of ranks is not: set %s", l.rank, strings.Join(l.size, " or "))
	}
	if p.Size, err = strconv.Atoi(size); err != nil || p.Size < 1 {
		return p, fmt.Errorf("%s=%q is not a positive number of ranks", sizeName, size)
	}
	if p.Rank, err = strconv.Atoi(env(l.rank)); err != nil || p.Rank < 0 || p.Rank >= p.Size {
		return p, fmt.Errorf("%s=%q is not a rank from 0 to %d", l.rank, env(l.rank), p.Size-1)
	}
	if p.Job = env(JobVariable); p.Job == "" {
		for _, name := range l.job {
			p.Job += "." + env(name)
		}
		p.Job = cmp.Or(strings.Trim(p.Job, "."), hydraJob(env, p))
	}
	if p.Rendezvous = env(RendezvousVariable); p.Rendezvous == "" {
		p.Rendezvous, err = masterAddress(env, p)
	}
	if p.Rendezvous == "" && l.address != nil {
		p.Rendezvous = l.address(env, p)
	}
	return p, err
}

// masterAddress is next to torchrun's own, since torchrun listens on MASTER_PORT.
func masterAddress(env Env, p Place) (string, error) {
	host, text := env("MASTER_ADDR"), env("MASTER_PORT")
	if host == "" || text == "" {
		return onHost(host, p.Job), nil
	}
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return "", fmt.Errorf("MASTER_PORT=%q is not a port", text)
	}
	if port++; port > 65535 {
		port -= 2
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

// These ports lie below Linux's ephemeral ones and Kubernetes' node ports.
const firstPort, ports = 20000, 9000

// onHost gives each job a port of its own.
func onHost(host, job string) string {
	if host == "" {
		return ""
	}
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(job)) // cannot fail
	return net.JoinHostPort(host, strconv.Itoa(firstPort+int(hash.Sum32()%ports)))
}
