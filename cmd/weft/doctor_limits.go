package main

/*
#include <sys/resource.h>

// Go raises this limit as it starts, and the plugin's host keeps the one that it was given.
static struct rlimit files_at_start;
__attribute__((constructor)) static void note_file_limit(void) { getrlimit(RLIMIT_NOFILE, &files_at_start); }
static unsigned long long file_limit(void) { return files_at_start.rlim_cur; }
*/
import "C"

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// What the doctor asks for, so that a host of 8 ranks has room for weft and for NCCL.
const (
	amplyManyThreads = 256
	amplyManyFiles   = 1024
	ampleAddresses   = 8 << 30
	ampleData        = 1 << 30
)

// checkLimits reads the limits and does not try them, which would take the room from a running job.
func (d *diagnosis) checkLimits() {
	const check = "limits"
	before := len(d.Findings)
	if files := uint64(C.file_limit()); files < amplyManyFiles {
		d.add(finding{check, checkWarning, fmt.Sprintf("a process may open only %d files, and over TCP each peer and rail takes some", files), "raise ulimit -n"})
	}
	if spare := spareThreadsOfUser(); spare < amplyManyThreads {
		d.add(finding{check, checkWarning, fmt.Sprintf("this user may start only %d more threads, and weft takes 15 or more in each rank", spare), "raise ulimit -u"})
	}
	if spare := spareThreadsOfCgroup("/sys/fs/cgroup", readText("/proc/self/cgroup")); spare < amplyManyThreads {
		d.add(finding{check, checkWarning, fmt.Sprintf("this container or service may start only %d more threads, and weft takes 15 or more in each rank", spare),
			"raise docker run --pids-limit, the kubelet's podPidsLimit or systemd's TasksMax"})
	}
	if limit := softLimit(unix.RLIMIT_AS); limit < ampleAddresses {
		d.add(finding{check, checkWarning, "a process's address space is limited to " + formatSize(limit) + ", of which weft reserves 2.5 GiB", "ulimit -v unlimited"})
	}
	if limit := softLimit(unix.RLIMIT_DATA); limit < ampleData {
		d.add(finding{check, checkWarning, "a process's data is limited to " + formatSize(limit) + ", of which weft maps 256 MiB", "ulimit -d unlimited"})
	}
	if len(d.Findings) == before {
		d.passf(check, "there is room for threads, descriptors and memory")
	}
}

func (d *diagnosis) checkMounts() {
	for _, m := range []struct{ sign, loss string }{
		{"/proc/self", "/proc is not mounted, so weft cannot correct NCCL's topology, and the doctor cannot run its trials"},
		{"/sys/class", "/sys is not mounted, so weft can see neither RDMA NICs nor which NIC is near which GPU"},
	} {
		if _, err := os.Stat(m.sign); err != nil {
			d.add(finding{"mounts", checkWarning, m.loss, "mount it in the container"})
		}
	}
}

func softLimit(resource int) uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(resource, &limit) // fails only for an unknown resource
	return limit.Cur
}

// readText returns "" for a file that cannot be read.
func readText(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// spareThreadsOfUser counts the threads that /proc shows. Root is exempt from the limit.
func spareThreadsOfUser() int {
	limit := softLimit(unix.RLIMIT_NPROC)
	if os.Getuid() == 0 || limit > math.MaxInt32 {
		return math.MaxInt
	}
	spare := int(limit)
	threads, _ := filepath.Glob("/proc/[0-9]*/task/*") // the pattern is well formed
	for _, thread := range threads {
		var status syscall.Stat_t
		if syscall.Stat(thread, &status) == nil && int(status.Uid) == os.Getuid() {
			spare--
		}
	}
	return max(spare, 0)
}

// spareThreadsOfCgroup takes the text of /proc/self/cgroup. The tightest group above the process counts.
func spareThreadsOfCgroup(root, membership string) int {
	spare := math.MaxInt
	// Version 2 has one tree, and names no controller. Version 1 has a tree for each.
	for _, tree := range regexp.MustCompile(`(?m)^\d+:(|pids):(/.*)$`).FindAllStringSubmatch(membership, -1) {
		for group, last := tree[2], false; !last; group = filepath.Dir(group) {
			folder := filepath.Join(root, tree[1], group)
			if limit, err := strconv.Atoi(readText(folder + "/pids.max")); err == nil {
				used, _ := strconv.Atoi(readText(folder + "/pids.current"))
				spare = min(spare, max(limit-used, 0))
			}
			last = group == "/"
		}
	}
	return spare
}
