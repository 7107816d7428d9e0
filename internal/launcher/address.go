package launcher

import (
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const loopback = "127.0.0.1"

// openMPIAddress is on this host when every rank is, and otherwise on the first
// host of the allocation or on mpirun's, where Open MPI puts rank 0 by default.
func openMPIAddress(env Env, p Place) string {
	if env("OMPI_COMM_WORLD_LOCAL_SIZE") == strconv.Itoa(p.Size) {
		return onHost(loopback, p.Job)
	}
	if hosts := env("SLURM_JOB_NODELIST"); hosts != "" {
		return onHost(firstHost(hosts), p.Job)
	}
	// For example 1234.0;tcp://10.0.0.1,10.1.0.1:40000
	_, addresses, _ := strings.Cut(env("OMPI_MCA_orte_hnp_uri"), "tcp://")
	if end := strings.IndexAny(addresses, ",:"); end > 0 {
		return onHost(addresses[:end], p.Job)
	}
	return ""
}

// hydraJob tells apart the jobs of MPICH's mpirun on one host, which have no name
// in the environment, by the process at the other end of the PMI socket.
func hydraJob(env Env, p Place) string {
	fd, err := strconv.Atoi(env("PMI_FD"))
	if err != nil || env("MPI_LOCALNRANKS") != strconv.Itoa(p.Size) {
		return ""
	}
	proxy, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return ""
	}
	return "hydra." + strconv.Itoa(int(proxy.Pid))
}

// hydraAddress serves MPICH's mpirun, and srun when it speaks PMI.
func hydraAddress(env Env, p Place) string {
	if env("MPI_LOCALNRANKS") == strconv.Itoa(p.Size) {
		return onHost(loopback, p.Job)
	}
	return slurmAddress(env, p)
}

func slurmAddress(env Env, p Place) string {
	hosts, _ := env.first("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST")
	return onHost(firstHost(hosts), p.Job)
}

// firstHost expands the first name of a Slurm host list, such as
// "rack[1-2]-gpu[007,010-012],login".
func firstHost(list string) string {
	var host strings.Builder
	for {
		end := strings.IndexAny(list, ",[")
		if end < 0 {
			return host.String() + list
		}
		host.WriteString(list[:end])
		if list[end] == ',' {
			return host.String()
		}
		var numbers string
		numbers, list, _ = strings.Cut(list[end+1:], "]")
		if end := strings.IndexAny(numbers, ",-"); end >= 0 {
			numbers = numbers[:end]
		}
		host.WriteString(numbers)
	}
}

// kubernetesAddress names pod 0 of an Indexed Job, whose pods are called
// JOB-INDEX, under a headless Service that has the Job's name.
func kubernetesAddress(env Env, p Place) string {
	job, ok := strings.CutSuffix(env("HOSTNAME"), "-"+strconv.Itoa(p.Rank))
	if !ok {
		return ""
	}
	return onHost(job+"-0."+job, job)
}
