// Package launcher reads a process's place in its job from the variables that cluster launchers
// set, for the Go library, the command and `weft inspect`. Read launcher.go first, which finds the
// rank and the size; address.go works out where ranks may meet.
package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/base/plain"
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

	// A rendezvous that was derived, and not given, is only the likeliest address.
	OtherHosts []string // where else the launcher may have put rank 0
	OtherPorts []string // what rank 0 serves if the first port is taken
}

// ErrNone means that no launcher's variables are set.
var ErrNone = errors.New("no launcher has set this process's rank")

type launcher struct {
	rank  string
	size  []string                        // WORLD_SIZE stands in for these
	job   []string                        // together they name the job
	hosts func(env Env, p Place) []string // where rank 0 may be, the likeliest first
}

// Launchers nest: srun starts mpirun's daemons or torchrun, and so does a
// Kubernetes Job. The innermost one started this process, so it comes first.
var launchers = []launcher{
	// torchrun's count of restarts differs between hosts, so it cannot name the job.
	{RankVariable, nil, []string{"TORCHELASTIC_RUN_ID"}, nil},
	{"OMPI_COMM_WORLD_RANK", []string{"OMPI_COMM_WORLD_SIZE"}, []string{"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}, openMPIHosts},
	{"PMI_RANK", []string{"PMI_SIZE"}, []string{"SLURM_JOB_ID", "SLURM_STEP_ID", "PALS_APID"}, pmiHosts},
	{slurmRank, []string{"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}, []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}, allocatedHosts},
	// srun sets the variables of PALS and PMIx too, and it knows the size.
	{"PALS_RANKID", []string{"PMI_SIZE"}, []string{"PALS_APID"}, pmiHosts},
	{"PMIX_RANK", []string{"PMI_SIZE"}, []string{"PMIX_NAMESPACE"}, allocatedHosts},
	{"JOB_COMPLETION_INDEX", []string{SizeVariable, "JOB_COMPLETIONS"}, nil, kubernetesHosts},
}

// signs are variables that are set only in the ranks of a job. Where one appears without a launcher
// that weft knows, that is an error: running as a job of one would have every rank train alone.
var signs = []string{
	"LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "TORCHELASTIC_RUN_ID", "HOROVOD_RANK",
	"OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK", "PMI_SIZE", "PMI_ID", "PMI_FD",
	"PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE", "PALS_APID", "ALPS_APP_PE",
	"FLUX_TASK_RANK", "JSM_NAMESPACE_RANK", "AWS_BATCH_JOB_NODE_INDEX",
}

// Detect finds the launcher that started this process.
func Detect(raw Env) (Place, error) {
	env := Env(func(name string) string { return plain.Value(raw(name)) })
	for _, l := range launchers {
		if env(l.rank) != "" && (l.rank != slurmRank || !env.inBatchScript()) {
			return l.place(env, plain.Label(raw(JobVariable)))
		}
	}
	for _, sign := range signs {
		// PyTorch's scripts use a rank of -1 for a process that runs alone.
		if value := env(sign); value != "" && value != "-1" {
			return Place{}, fmt.Errorf("%s is set, so this process is part of a job, but its rank and the number of ranks are not: set %s and %s",
				sign, RankVariable, SizeVariable)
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

func (l launcher) place(env Env, job string) (p Place, err error) {
	sizeNames := l.size
	if !slices.Contains(sizeNames, SizeVariable) {
		sizeNames = append(slices.Clone(sizeNames), SizeVariable)
	}
	size, sizeName := env.first(sizeNames...)
	if size == "" {
		return p, fmt.Errorf("%s is set but the number of ranks is not: set %s", l.rank, strings.Join(sizeNames, " or "))
	}
	if p.Size, err = strconv.Atoi(size); err != nil || p.Size < 1 {
		return p, fmt.Errorf("%s=%q is not a positive number of ranks", sizeName, size)
	}
	if p.Rank, err = strconv.Atoi(env(l.rank)); err != nil || p.Rank < 0 || p.Rank >= p.Size {
		return p, fmt.Errorf("%s=%q is not a rank from 0 to %d", l.rank, env(l.rank), p.Size-1)
	}
	if p.Job = job; p.Job == "" {
		for _, name := range l.job {
			p.Job += "." + env(name)
		}
		p.Job = cmp.Or(strings.Trim(p.Job, "."), hydraJob(env, p), kubernetesJob(env))
	}
	if p.Rendezvous = env(RendezvousVariable); p.Rendezvous == "" {
		err = p.deriveRendezvous(env, l)
	}
	return p, err
}
