package launcher

import (
	"fmt"
	"hash/fnv"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const loopback = "127.0.0.1"

// Derived ports lie below Linux's ephemeral ones, Kubernetes' node ports and torchrun's 29500.
const firstPort, ports = 20000, 9000

// portsPerJob is how many ports rank 0 may choose from.
const portsPerJob = 4

// deriveRendezvous works out where the ranks meet when the user has not said.
func (p *Place) deriveRendezvous(env Env, l launcher) error {
	var hosts []string
	if master := strings.Trim(env("MASTER_ADDR"), "[]"); master != "" {
		// torchrun listens on MASTER_PORT, and other jobs on its neighbours, so weft does not use
		// that port. The number still helps to tell jobs of one name apart: torchrun calls most of
		// them "none".
		if text := env("MASTER_PORT"); text != "" {
			port, err := strconv.ParseUint(text, 10, 16)
			if err != nil || port == 0 {
				return fmt.Errorf("MASTER_PORT=%q is not a port", text)
			}
			p.Job += ":" + strconv.FormatUint(port, 10)
		}
		hosts = append(hosts, master)
	}
	if l.hosts != nil {
		hosts = distinct(append(hosts, l.hosts(env, *p)...))
	}
	if len(hosts) > 0 {
		own := portsOf(p.Job)
		p.Rendezvous, p.OtherHosts, p.OtherPorts = net.JoinHostPort(hosts[0], own[0]), hosts[1:], own[1:]
	}
	return nil
}

// portsOf gives each job ports of its own, far enough apart that no one service has them all.
func portsOf(job string) []string {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(job)) // cannot fail
	own := make([]string, portsPerJob)
	for i := range own {
		own[i] = strconv.Itoa(firstPort + (int(hash.Sum32()%ports)+i*ports/portsPerJob)%ports)
	}
	return own
}

// distinct drops the repeats, and keeps the order.
func distinct(hosts []string) []string {
	seen := make(map[string]bool)
	return slices.DeleteFunc(hosts, func(host string) bool {
		repeat := seen[host]
		seen[host] = true
		return repeat
	})
}

// openMPIHosts are those of the allocation, or else mpirun's own, where Open MPI
// puts rank 0 by default.
func openMPIHosts(env Env, p Place) []string {
	if env("OMPI_COMM_WORLD_LOCAL_SIZE") == strconv.Itoa(p.Size) {
		return []string{loopback}
	}
	if hosts := allocatedHosts(env, p); len(hosts) > 0 {
		return hosts
	}
	// For example 1234.0;tcp://10.0.0.1,10.1.0.1:40000
	_, addresses, _ := strings.Cut(env("OMPI_MCA_orte_hnp_uri"), "tcp://")
	addresses, _, _ = strings.Cut(addresses, ":")
	return strings.FieldsFunc(addresses, func(r rune) bool { return r == ',' })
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

// pmiHosts returns where rank 0 may be under MPICH's mpirun, HPE's PALS, and srun when it speaks
// PMI.
func pmiHosts(env Env, p Place) []string {
	if local, _ := env.first("MPI_LOCALNRANKS", "PALS_LOCAL_SIZE"); local == strconv.Itoa(p.Size) {
		return []string{loopback}
	}
	return allocatedHosts(env, p)
}

// allocatedHosts are those that Slurm or PBS gave the job.
func allocatedHosts(env Env, _ Place) []string {
	if list, _ := env.first("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"); list != "" {
		return expandHosts(list)
	}
	// Without the file there is no host, and the ranks are told to set WEFT_RENDEZVOUS.
	file, _ := os.ReadFile(env("PBS_NODEFILE"))
	return strings.Fields(string(file))
}

// kubernetesJob is the name of an Indexed Job, whose pods are called JOB-INDEX.
func kubernetesJob(env Env) string {
	index := env("JOB_COMPLETION_INDEX")
	if job, ok := strings.CutSuffix(env("HOSTNAME"), "-"+index); ok && index != "" {
		return job
	}
	return ""
}

// kubernetesHosts names pod 0, under a headless Service that has the Job's name.
func kubernetesHosts(env Env, _ Place) []string {
	if job := kubernetesJob(env); job != "" {
		return []string{job + "-0." + job}
	}
	return nil
}
